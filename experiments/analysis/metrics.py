"""What records measure, and how one seed's values become its score."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from experiments.runs.records import Record


class Metric(NamedTuple):
    name: str  # its key in a record's `metrics`
    title: str
    topic: str = "scores"  # starts the names of its table and figure
    unit: str = ""
    explained: str = "the mean over tasks, then over seeds"
    is_rate: bool = False  # of episodes, which then set a floor under its variance
    reduce: Callable[[Sequence[float]], float] = fmean  # over one task's records

    @property
    def measure(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


SUCCESS = Metric(
    "success",
    "success",
    "success",
    "%",
    is_rate=True,
    reduce=lambda outcomes: 100 * sum(outcomes) / len(outcomes),
)
HELD_OUT_ERROR = Metric(
    "error_percent",
    "held-out error",
    "held_out",
    "%",
    "against always answering with the training mean, so lower is better. The mean over seeds",
)
KNOWN = {metric.name: metric for metric in (SUCCESS, HELD_OUT_ERROR)}


def metric(name: str) -> Metric:
    """One that Octap does not know is averaged."""
    return KNOWN.get(name) or Metric(name, name)


def measured(record: Record) -> dict[str, float]:
    own: dict[str, float] = record.get("metrics") or {}
    return own if record.get("success") is None else own | {SUCCESS.name: record["success"]}
