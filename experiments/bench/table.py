"""`octap bench`: the table."""

from importlib import import_module
from typing import Any

from experiments.bench.measure import Measured, NotMeasured
from experiments.config import BenchCommand, chosen
from octap.console import print_table, say

# A row is the function of its name in this module of `experiments.bench`.
ROWS = {
    "head_sample": "head",
    "head_sample_fp32": "head",
    "head_sample_batch": "head",
    "head_update": "head",
    "vlm_update": "whole",
    "loader": "loader",
    "eval_tabletop": "tabletop",
    "eval_gr1": "gr1",
    "frozen_sweep": "frozen",
    "gpu_update": "whole",
    "gpu_sample": "whole",
}


def bench(command: BenchCommand) -> None:
    names = list(ROWS) if command.only is None else chosen("row", command.only, list(ROWS))
    print_table([_row(name, command) for name in names], command.format)


def _row(name: str, command: BenchCommand) -> dict[str, Any]:
    say(f"Timing {name}")
    row = {"name": name, **dict.fromkeys(("baseline", "octap", "unit", "ratio"))}
    try:
        found: Measured = getattr(import_module(f"experiments.bench.{ROWS[name]}"), name)(command)
    except NotMeasured as reason:
        return row | {"note": f"not measured: {reason}"}
    ratio = found.octap / found.baseline
    return row | found._asdict() | {"ratio": ratio if "/" in found.unit else 1 / ratio}
