"""The scores that the paper reports, to stand beside ours."""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from envs.registry import kind_of
from experiments.analysis.conditions import PERCENT, under
from experiments.analysis.metrics import SUCCESS
from experiments.analysis.scope import departures
from experiments.analysis.sections import Row, Section
from experiments.runs.records import PLANNERS

CITATION = "the project page of the GroundingPI paper (arXiv 2609.39601)"


class Reported(NamedTuple):
    benchmark: str
    split: str
    model: str  # as the paper names it
    backbone: str  # as Octap does; empty if it has no entry for it
    data_percent: str
    success: str
    source: str  # "printed", or "digitised" from a figure


@cache
def reported(benchmark: str) -> list[Reported]:
    lines = (files("experiments.analysis") / "paper.csv").read_text("utf-8").splitlines()
    return [Reported(*line) for line in csv.reader(lines[1:]) if line[0] == benchmark]


def beside(section: Section) -> list[Reported]:
    """Nothing where another planner made a score: it changes the scenes and every action."""
    replanned = any(key in row.condition.settings for row in section.rows for key in PLANNERS)
    return [] if section.metric != SUCCESS or replanned else reported(section.benchmark)


def counterpart(row: Row, split: str) -> float | None:
    """The paper's score for this backbone, data and split. Ablations and controls have none."""
    benchmark, backbone = row.condition.benchmark, row.condition.backbone
    changed = (key for key in row.condition.settings if not key.endswith((".path", ".revision")))
    if split not in row.scores or any(under(key, "backbone") for key in changed):
        return None
    if row.scores[split].metric != SUCCESS:
        return None
    wanted = backbone, split, row.setting(PERCENT)
    for each in reported(benchmark):
        if (each.backbone, each.split, each.data_percent) == wanted and _is_whole(row, split):
            return float(each.success)
    return None


def _is_whole(row: Row, split: str) -> bool:
    """Whether it is the benchmark's own test, in every kind of scene that the paper's is."""
    benchmark = kind_of(row.condition.benchmark)()
    published = benchmark.published()
    tasks = len(benchmark.split_tasks(split, published)) * benchmark.scene_kinds(split, published)
    return len(row.scores[split].parts) == tasks and not any(departures(row, split))
