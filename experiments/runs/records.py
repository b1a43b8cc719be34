"""Episode records: the lines of `episodes.jsonl`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envs.benchmark import STOCK_PLANNER
from experiments.runs.upgrade import held_out_record
from experiments.runtime.files import find_files
from octap.errors import OctapError
from octap.formats import stream_lines

FORMAT_VERSION = 1
RECORDS = "episodes.jsonl"
HELD_OUT = "held_out.json"
# Only a kept policy's records have these keys: its update, and that of its run's final policy.
SNAPSHOT, FINAL_UPDATE = "snapshot", "final_update"

# Settings that make it another test, with their usual values. A record has those that differ.
CHANGE_THE_TEST: dict[str, Any] = {
    "control": "none",
    "step_limit": None,
    "planner": STOCK_PLANNER,
    "delay": 0,
}
# In a variant, they mark a planner other than the benchmark's: in the demonstrations, and the test.
PLANNERS = ("data.planner", "eval.planner")

type Record = dict[str, Any]

# With `success` or `metrics`, these are enough for a report, so results from elsewhere can join.
REQUIRED: dict[str, type] = {
    "benchmark": str,
    "backbone": str,
    "variant": str,
    "seed": int,
    "split": str,
    "task": str,
    "episode": int,
}


def find_records(folder: Path) -> list[Path]:
    """A LeRobot dataset has an `episodes.jsonl` too, beside its `info.json`."""
    found = find_files(folder, RECORDS) + find_files(folder, HELD_OUT)
    return [f for f in found if not (f.parent.name == "meta" and (f.parent / "info.json").exists())]


def read_records(path: Path) -> list[Record]:
    return list(stream_records(path)) if path.exists() else []


def stream_records(path: Path) -> Iterator[Record]:
    """One at a time, since a million would take gigabytes. A cut-off last line is left out."""
    stored = [held_out_record(path)] if path.name == HELD_OUT else stream_lines(path)
    for number, record in enumerate(stored, 1):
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
    for key, kind in REQUIRED.items():
        if not isinstance(record.get(key), kind):
            return f"needs '{key}', of type {kind.__name__}"
    for key in ("metrics", "settings", "baselines"):
        if not isinstance(values := record.get(key) or {}, dict):
            return f"needs '{key}' to be an object"
        if key != "settings" and not all(isinstance(v, int | float) for v in values.values()):
            return f"needs each of its '{key}' to be a number"
    success = record.get("success")
    needed = not error and (success is not None or not record.get("metrics"))
    if needed and not (isinstance(success, int) and success in (0, 1)):
        return "needs 'success' to be true or false"
    for key in ("planned", "revision"):
        if not isinstance(record.get(key) or 0, int):
            return f"needs '{key}' to be a whole number"
    if (update := record.get(SNAPSHOT)) is not None:
        end = record.get(FINAL_UPDATE)
        if not (isinstance(update, int) and isinstance(end, int) and 0 <= update < end):
            return f"needs '{SNAPSHOT}' to be a whole number, below its '{FINAL_UPDATE}'"
    return None


def is_cut(path: Path) -> bool:
    """Whether it is empty or ends within a record, so that results may be lost."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16))
        last = file.read().rstrip().rpartition(b"\n")[2]
    try:
        json.loads(last)
    except ValueError:
        return True
    return False
