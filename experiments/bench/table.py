"""`octap bench`: the table."""

from importlib import import_module
from typing import Any, NamedTuple

from experiments.config.commands import BenchCommand
from experiments.config.options import Job
from octap.console import print_table, say
from octap.errors import OctapError, chosen, explain, require

# A row is the function of its name in this module of `experiments.bench`.
ROWS = {
    "head_sample": "models",
    "head_sample_fp32": "models",
    "head_sample_batch": "models",
    "act": "models",
    "act_small": "models",
    "small_update": "models",
    "head_update": "models",
    "vlm_update": "models",
    "loader": "loader",
    "loader_lerobot": "loader",
    "eval_tabletop": "tabletop",
    "eval_gr1": "gr1",
    "frozen_sweep": "frozen",
    "gpu_update": "models",
    "gpu_sample": "models",
}


class Measured(NamedTuple):
    baseline: float
    octap: float
    unit: str  # a time such as "ms", or a rate such as "samples/s"
    note: str = ""


class NotMeasured(Exception):
    """This machine lacks what the row needs."""


def bench(job: Job[BenchCommand]) -> None:
    command = job.config
    names = list(ROWS) if command.only is None else chosen("row", command.only, list(ROWS))
    import torch

    from backbones.hardware import pick_device

    if (device := pick_device(command.device)).type == "cuda":
        torch.cuda.set_device(device.index or 0)  # the one that a timer waits for
    rows = [_row(name, command) for name in names]
    print_table(rows, command.format)
    failed = [f"{row['name']} {row['note']}" for row in rows if row["note"].startswith("failed")]
    require(not failed, "; ".join(failed))


def _row(name: str, command: BenchCommand) -> dict[str, Any]:
    say(f"Timing {name}")
    row = {"name": name, **dict.fromkeys(("baseline", "octap", "unit", "ratio"))}
    try:
        found = getattr(import_module(f"experiments.bench.{ROWS[name]}"), name)(command)
    except NotMeasured as reason:
        return row | {"note": f"not measured: {reason}"}
    except ModuleNotFoundError as error:  # a cluster's image may lack what one row needs
        return row | {"note": f"not measured: needs the package {error.name}"}
    except OctapError as error:  # the finished rows are kept
        return row | {"note": f"failed: {explain(error)}"}
    ratio = found.octap / found.baseline
    row |= found._asdict() | {"ratio": ratio if "/" in found.unit else 1 / ratio}
    return row | {"note": f"tiny size, not a measurement; {found.note}"} if command.quick else row
