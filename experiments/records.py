"""Episode records: the lines of `episodes.jsonl`."""

from pathlib import Path
from typing import Any

from octap.errors import require
from octap.formats import read_lines

FORMAT_VERSION = 1
RECORDS = "episodes.jsonl"
HELD_OUT = "held_out.json"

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


def read_records(path: Path) -> list[Record]:
    records = read_lines(path)
    for number, record in enumerate(records, 1):
        where = f"{path}, record {number}"
        require(isinstance(record, dict), f"{where} is not a JSON object")
        require(
            record.get("format_version", 1) in range(1, FORMAT_VERSION + 1),
            f"{where} was written by a newer Octap; upgrade to open it",
        )
        for key, kinds in REQUIRED.items():
            require(
                isinstance(record.get(key), kinds) or (key == "success" and record.get("error")),
                f"{where} needs '{key}', of type {kinds[0].__name__}",
            )
        require(
            record.get("error") or record["success"] in (0, 1),
            f"{where}: 'success' must be true or false",
        )
    return records
