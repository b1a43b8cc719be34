"""Episode records: the lines of `episodes.jsonl`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envs.benchmark import STOCK_PLANNER
from experiments.runtime.files import find_files
from octap.errors import OctapError
from octap.formats import stream_lines

FORMAT_VERSION = 1
RECORDS = "episodes.jsonl"
HELD_OUT = "held_out.json"

# Settings that make it another test, with their usual values. A record has those that differ.
CHANGE_THE_TEST = {"control": "none", "step_limit": None, "planner": STOCK_PLANNER}
# In a variant, they mark a planner other than the benchmark's: in the demonstrations, and the test.
PLANNERS = ("data.planner", "eval.planner")

type Record = dict[str, Any]

# These are enough for a report, so that results from elsewhere can join.
REQUIRED: dict[str, tuple[type, ...]] = {
    "benchmark": (str,),
    "backbone": (str,),
    "variant": (str,),
    "seed": (int,),
    "split": (str,),
    "task": (str,),
    "episode": (int,),
    "success": (bool, int),
}


def find_records(folder: Path) -> list[Path]:
    """A LeRobot dataset has a file of the same name, beside its `info.json`."""
    found = find_files(folder, RECORDS)
    return [f for f in found if not (f.parent.name == "meta" and (f.parent / "info.json").exists())]


def read_records(path: Path) -> list[Record]:
    return list(stream_records(path)) if path.exists() else []


def stream_records(path: Path) -> Iterator[Record]:
    """One at a time, since a million would take gigabytes. A cut-off last line is left out."""
    for number, record in enumerate(stream_lines(path), 1):
        if problem := _problem(record):
            raise OctapError(f"{path}, record {number} {problem}")
        yield record


def _problem(record: Any) -> str | None:
    if not isinstance(record, dict):
        return "is not a JSON object"
    if not isinstance(version := record.get("format_version", 1), int | float):
        return "needs 'format_version' to be a number"
    if version not in range(1, FORMAT_VERSION + 1):
        return "was written by a newer Octap; upgrade to open it"
    if (error := record.get("error")) != error:
        return "has NaN as its 'error'; write null where there was none"
    for key, kinds in REQUIRED.items():
        if not isinstance(record.get(key), kinds) and not (
            key == "success" and record.get("error")
        ):
            return f"needs '{key}', of type {kinds[0].__name__}"
    if not record.get("error") and record["success"] not in (0, 1):
        return "needs 'success' to be true or false"
    if not isinstance(record.get("planned") or 0, int):
        return "needs 'planned' to be a number of episodes"
    return None
