"""Reads `study.json`: what a study planned, against which the report holds what it finds."""

from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from os.path import abspath
from pathlib import Path
from typing import Any

from experiments.runtime.files import find_files
from octap.errors import naming, require
from octap.formats import read_versioned, write_json

FORMAT_VERSION = 1
STUDY_FILE = "study.json"
EVERY = "*"  # in place of a split


@dataclass(frozen=True)
class PlannedCondition:
    name: str
    benchmark: str
    settings: dict[str, Any]  # the varied keys' values
    splits: list[str] | None  # None for all of the benchmark's
    runs: list[str]  # folders, one for each seed
    evaluation: dict[str, Any]  # its `eval` settings that differ from the defaults
    shown: str | None = None  # its name in the report, if that is another


@dataclass(frozen=True)
class Study:
    name: str
    varies: list[str]
    conditions: list[PlannedCondition]
    pairs: list[tuple[str, str]] | None  # a condition and its reference; None for all pairs
    primary: list[tuple[str, str, str]] | None = None  # pairs on a split; None if all are
    names: dict[str, str] = field(default_factory=dict)  # as the report shows splits and tasks

    def part(self, folder: str) -> "Study":
        """The conditions that lie in one of its folders, as seen from there."""
        conditions = [
            replace(each, runs=[run.partition("/")[2] for run in each.runs])
            for each in self.conditions
            if all(run.startswith(f"{folder}/") for run in each.runs)
        ]
        names = {each.name for each in conditions}
        pairs = self.pairs and [pair for pair in self.pairs if {*pair} <= names]
        return replace(self, conditions=conditions, pairs=pairs)

    def tested(self) -> list[tuple[str, str, str]]:
        """The pairs that get a verdict, each on a split."""
        return [(a, b, EVERY) for a, b in self.compared()] if self.primary is None else self.primary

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
    if (whole := _study_above(folder, 0)) and (
        part := whole.part(_absolute(folder).name)
    ).conditions:
        return part
    files = [file for file in find_files(folder, STUDY_FILE) if _is_ours(file)]
    varies, conditions, pairs = set(), [], []
    primary: list[tuple[str, str, str]] = []
    names: dict[str, str] = {}
    for file in files:
        study, place = read_file(file), file.parent.relative_to(folder).as_posix()
        varies.update(study.varies)
        names |= study.names
        pairs += [(f"{place}: {a}", f"{place}: {b}") for a, b in study.compared()]
        primary += [(f"{place}: {a}", f"{place}: {b}", s) for a, b, s in study.tested()]
        conditions += [
            replace(
                each,
                name=f"{place}: {each.name}",
                runs=[f"{place}/{run}" for run in each.runs],
                shown=each.shown and f"{place}: {each.shown}",
            )
            for each in study.conditions
        ]
    chosen = None if all(split == EVERY for *_, split in primary) else primary
    whole = Study(folder.resolve().name, sorted(varies), conditions, pairs, chosen, names)
    return whole if files else None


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
                str(each["shown"]) if each.get("shown") else None,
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
        primary = stored.get("primary") and [(a, b, split) for a, b, split in stored["primary"]]
        varies = list(map(str, stored["varies"]))
        names = {name: str(text) for name, text in dict(stored.get("names", {})).items()}
        return Study(str(stored["name"]), varies, conditions, pairs, primary, names)


def write_study(path: Path, study: Study) -> None:
    stored = asdict(study)
    stored["arms"] = stored.pop("conditions")
    write_json(path, {"format_version": FORMAT_VERSION, **stored})


def planned_for(run: Path) -> PlannedCondition | None:
    """The condition of the study that this run is in, if it is in one."""
    study, name = _study_above(run, 2), "/".join(_absolute(run).parts[-3:])
    return next((each for each in study.conditions if name in each.runs), None) if study else None


def _study_above(folder: Path, level: int) -> Study | None:
    files = (parent / STUDY_FILE for parent in _absolute(folder).parents[level : level + 1])
    return next((read_file(file) for file in files if _is_ours(file)), None)


def _is_ours(file: Path) -> bool:
    """Other programs write files of that name too."""
    return file.is_file() and b'"arms"' in file.read_bytes()


def _absolute(path: Path) -> Path:
    return Path(abspath(path))  # noqa: PTH100 - without following links
