"""A condition's average over splits, taken run by run, since one run's splits are correlated."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from envs.registry import kind_of
from experiments.analysis.scores import Score
from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import Sample, pool

AVERAGE = "average over splits"


def averaged_splits(section: Section) -> list[str]:
    """The same for every row. An earlier revision would count its split twice."""
    rows = [row for row in section.rows if row.planned] or section.rows
    splits = [
        split
        for split in section.splits
        if (scores := [row.scores[split] for row in rows if split in row.scores])
        and split.removesuffix(f"_v{scores[0].revision}") not in {*section.splits} - {split}
    ]
    return splits if splits[1:] and AVERAGE not in section.splits else []


def averages(section: Section) -> dict[Row, Score]:
    """For the rows that have every split, each from the same seeds."""
    splits, alike = averaged_splits(section), defaultdict[object, dict[Row, Score]](dict)
    for row in section.rows if splits else ():
        scores = [row.scores[split] for split in splits if row.estimate(split)]
        if len(scores) == len(splits) and all(each.seeds == scores[0].seeds for each in scores):
            alike[tuple(each.episode_list for each in scores)][row] = _mean(scores)
    found = {}
    for group in alike.values():  # few seeds borrow variance, as on a split
        [samples] = pool([[score.sample for score in group.values() if score.sample]])
        for (row, score), sample in zip(group.items(), samples, strict=True):
            found[row] = replace(score, sample=sample)
    return found


def _mean(scores: Sequence[Score]) -> Score:
    first = scores[0]
    values = [fmean(each.by_seed[seed] for each in scores) for seed in first.seeds]
    sizes = [each.sample.episodes for each in scores if each.sample and each.sample.episodes]
    trials = len(sizes) ** 2 / sum(1 / size for size in sizes) if sizes else None
    if sizes and getattr(kind_of(first.condition.benchmark), "shares_scenes", False):
        trials = min(sizes)
    solvers = [name for name in first.baselines if all(name in each.baselines for each in scores)]
    return Score(
        first.condition,
        AVERAGE,
        first.metric,
        first.seeds,
        sum(each.episodes for each in scores),
        sample=Sample(values, trials),
        baselines={name: fmean(each.baselines[name] for each in scores) for name in solvers},
    )
