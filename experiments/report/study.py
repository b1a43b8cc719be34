"""Reads `study.json`: what a study planned, against which the report holds what it finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from octap.errors import naming, require
from octap.formats import read_versioned

FORMAT_VERSION = 1
STUDY_FILE = "study.json"


@dataclass(frozen=True)
class Arm:
    name: str
    benchmark: str
    settings: dict[str, Any]  # the varied keys' values
    splits: list[str] | None  # None for all of the benchmark's
    runs: list[str]  # folders, one for each seed
    evaluation: dict[str, Any] | None  # its `eval` settings that differ from the defaults


@dataclass(frozen=True)
class Study:
    name: str
    varies: list[str]
    arms: list[Arm]
    pairs: list[tuple[str, str]] | None  # an arm and its reference; None for all pairs


def read_study(folder: Path) -> Study | None:
    path = folder / STUDY_FILE
    if not path.is_file():
        return None
    stored = read_versioned(path, FORMAT_VERSION)
    with naming(f"{path} is damaged", (KeyError, TypeError, ValueError)):
        arms = [
            Arm(
                str(arm["name"]),
                str(arm["benchmark"]),
                dict(arm["settings"]),
                None if arm["splits"] is None else list(map(str, arm["splits"])),
                list(map(str, arm["runs"])),
                None if arm.get("evaluation") is None else dict(arm["evaluation"]),
            )
            for arm in stored["arms"]
        ]
        pairs = None if stored["pairs"] is None else [(a, b) for a, b in stored["pairs"]]
        benchmarks = {arm.name: arm.benchmark for arm in arms}
        require(len(benchmarks) == len(arms), "two arms have one name")
        for a, b in pairs or ():
            require(
                a != b and a in benchmarks and benchmarks[a] == benchmarks.get(b),
                f"'{a}' and '{b}' are not two arms on one benchmark",
            )
        return Study(str(stored["name"]), list(map(str, stored["varies"])), arms, pairs)
