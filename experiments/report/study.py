"""Reads `study.json`: what a study planned, against which the report holds what it finds."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from experiments.files import find_files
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
    evaluation: dict[str, Any]  # its `eval` settings that differ from the defaults


@dataclass(frozen=True)
class Study:
    name: str
    varies: list[str]
    arms: list[Arm]
    pairs: list[tuple[str, str]] | None  # an arm and its reference; None for all pairs

    def compared(self) -> list[tuple[str, str]]:
        every = [
            (a.name, b.name) for a, b in combinations(self.arms, 2) if a.benchmark == b.benchmark
        ]
        return every if self.pairs is None else self.pairs


def read_study(folder: Path) -> Study | None:
    """The folder's own, or those under it as one, each with its own pairs."""
    if (folder / STUDY_FILE).is_file():
        return read_file(folder / STUDY_FILE)
    # Other programs write files of that name too.
    files = [file for file in find_files(folder, STUDY_FILE) if b'"arms"' in file.read_bytes()]
    varies, arms, pairs = set(), [], []
    for file in files:
        study, place = read_file(file), file.parent.relative_to(folder).as_posix()
        varies.update(study.varies)
        pairs += [(f"{place}: {a}", f"{place}: {b}") for a, b in study.compared()]
        arms += [
            replace(arm, name=f"{place}: {arm.name}", runs=[f"{place}/{run}" for run in arm.runs])
            for arm in study.arms
        ]
    return Study(folder.resolve().name, sorted(varies), arms, pairs) if files else None


def read_file(path: Path) -> Study:
    stored = read_versioned(path, FORMAT_VERSION)
    with naming(f"{path} is damaged", (KeyError, TypeError, ValueError)):
        arms = [
            Arm(
                str(arm["name"]),
                str(arm["benchmark"]),
                dict(arm["settings"]),
                None if arm["splits"] is None else list(map(str, arm["splits"])),
                list(map(str, arm["runs"])),
                dict(arm["evaluation"]),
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
