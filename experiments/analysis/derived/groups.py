"""Scores by group of tasks, and the mean of the groups, which is what some papers report."""

from collections.abc import Mapping

import numpy as np

from envs.registry import kind_of
from experiments.analysis.scores import Score
from experiments.analysis.statistics import Estimate, Sample, interval

OF_GROUPS, OF_TASKS = "mean of groups", "mean of tasks"


def by_group(score: Score) -> dict[str, Estimate]:
    """Of the groups that were scored whole, and both means if all were."""
    groups = getattr(kind_of(score.condition.benchmark), "groups", {})
    if not (score.estimate and score.metric.is_rate):
        return {}
    weights = {
        name: dict.fromkeys(tasks, 1 / len(tasks))
        for name, tasks in groups.items()
        if {*tasks} <= score.tasks.keys()
    }
    found = {name: _weighted(score, each) for name, each in weights.items()}
    if groups and len(found) == len(groups):
        every = {task: w / len(groups) for each in weights.values() for task, w in each.items()}
        found |= {OF_GROUPS: _weighted(score, every), OF_TASKS: score.estimate}
    return found


def _weighted(score: Score, weights: Mapping[str, float]) -> Estimate:
    shares, (values, sizes) = (
        np.array([*weights.values()]),
        zip(*map(score.tasks.__getitem__, weights), strict=True),
    )
    trials = len(score.seeds) / float((shares**2 / sizes).sum())
    return interval(Sample((shares @ np.array(values)).tolist(), trials))
