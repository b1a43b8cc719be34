"""Reads `study.json`: what a study planned, against which the report holds what it finds."""

from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from experiments.runtime.files import find_files
from octap.errors import naming, require
from octap.formats import read_versioned, write_json

FORMAT_VERSION = 1
STUDY_FILE = "study.json"


@dataclass(frozen=True)
class PlannedCondition:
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
    conditions: list[PlannedCondition]
    pairs: list[tuple[str, str]] | None  # a condition and its reference; None for all pairs

    def compared(self) -> list[tuple[str, str]]:
        every = [
            (a.name, b.name)
            for a, b in combinations(self.conditions, 2)
            if a.benchmark == b.benchmark
        ]
        return every if self.pairs is None else self.pairs


def read_study(folder: Path) -> Study | None:
    """The folder's own, or those under it as one, each with its own pairs."""
    if (folder / STUDY_FILE).is_file():
        return read_file(folder / STUDY_FILE)
    # Other programs write files of that name too.
    files = [file for file in find_files(folder, STUDY_FILE) if b'"arms"' in file.read_bytes()]
    varies, conditions, pairs = set(), [], []
    for file in files:
        study, place = read_file(file), file.parent.relative_to(folder).as_posix()
        varies.update(study.varies)
        pairs += [(f"{place}: {a}", f"{place}: {b}") for a, b in study.compared()]
        conditions += [
            replace(
                each, name=f"{place}: {each.name}", runs=[f"{place}/{run}" for run in each.runs]
            )
            for each in study.conditions
        ]
    return Study(folder.resolve().name, sorted(varies), conditions, pairs) if files else None


def read_file(path: Path) -> Study:
    stored = read_versioned(path, FORMAT_VERSION)
    with naming(f"{path} is damaged", (KeyError, TypeError, ValueError)):
        conditions = [
            PlannedCondition(
                str(each["name"]),
                str(each["benchmark"]),
                dict(each["settings"]),
                None if each["splits"] is None else list(map(str, each["splits"])),
                list(map(str, each["runs"])),
                dict(each["evaluation"]),
            )
            for each in stored["arms"]
        ]
        pairs = None if stored["pairs"] is None else [(a, b) for a, b in stored["pairs"]]
        benchmarks = {each.name: each.benchmark for each in conditions}
        require(len(benchmarks) == len(conditions), "two conditions have one name")
        for a, b in pairs or ():
            require(
                a != b and a in benchmarks and benchmarks[a] == benchmarks.get(b),
                f"'{a}' and '{b}' are not two conditions on one benchmark",
            )
        return Study(str(stored["name"]), list(map(str, stored["varies"])), conditions, pairs)


def write_study(path: Path, study: Study) -> None:
    stored = asdict(study)
    stored["arms"] = stored.pop("conditions")
    write_json(path, {"format_version": FORMAT_VERSION, **stored})
