"""Intervals and tests in which the training run, not the episode, is the unit of replication."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from math import hypot, inf, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

LEVEL = 0.05
POWER = 0.8
Z = float(ndtri(1 - LEVEL / 2))
FEW = 5  # seeds. Fewer often agree by luck, so they borrow the variance of other conditions.
LUCK = 0.06  # the most that a study may risk of two sides' seeds falling wholly apart by chance
ROUNDING = 1e-9  # means of the same outcomes, summed in another order, can differ by less


class Estimate(NamedTuple):
    """In percent, with a 95% interval. Its ends are NaN where the data cannot give one."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    """A result for each training seed, in percent."""

    values: Sequence[float]
    episodes: float | None  # independent trials behind them all; None if they are not rates
    pooled: float = 0  # a floor under the variance of one seed's result: see `pool`

    @property
    def mean(self) -> float:
        return sum(self.values) / len(self.values)

    @property
    def seed_variance(self) -> float:
        """Of the mean, from the variance between the seeds."""
        count, mean = len(self.values), self.mean
        return sum((value - mean) ** 2 for value in self.values) / (count * max(count - 1, 1))

    @property
    def episode_variance(self) -> float:
        """Of the mean, from chance among the episodes. Agresti and Caffo's: above 0 at 0% too."""
        if self.episodes is None:
            return 0
        rate = (self.mean / 100 * self.episodes + 1) / (self.episodes + 2)
        return 100**2 * rate * (1 - rate) / (self.episodes + 2)

    @property
    def variance(self) -> float:
        """Of the mean. Seeds that agree better than its floors allow owe that to chance."""
        own = self.seed_variance if self.seed_variance > ROUNDING**2 else 0
        return max(own, self.episode_variance, self.pooled / len(self.values))

    @property
    def half_width(self) -> float:
        return _t(len(self.values) - 1) * sqrt(self.variance) if self.values[1:] else 0


def pool(splits: Sequence[Sequence[Sample]], comparisons: int = 1) -> list[list[Sample]]:
    """Each split's compared conditions, with floors that guard against seeds that agree by luck.

    Few seeds borrow their split's mean variance. They also borrow half that of all splits, as do
    more seeds among so many comparisons that runs which fail at a coin's toss would fool one.
    """

    def mean(samples: Iterable[Sample]) -> float:
        variances = [each.seed_variance * len(each.values) for each in samples if each.values[1:]]
        return sum(variances) / len(variances) if sum(variances) > ROUNDING**2 else 0

    def floor(seeds: int, split: Sequence[Sample]) -> float:
        if seeds < FEW:
            return max(mean(split), overall / 2)
        return overall / 2 if comparisons * 2 * 0.25**seeds > LUCK else 0

    overall = mean(chain(*splits))
    return [[replace(s, pooled=floor(len(s.values), split)) for s in split] for split in splits]


def interval(sample: Sample) -> Estimate:
    """Student's t on the seeds, and for a rate never narrower than Wilson's on its episodes."""
    mean, half = sample.mean, sample.half_width
    if sample.episodes is None:
        low = mean - half if min(sample.values) < 0 else max(mean - half, 0)
        return Estimate(mean, low, mean + half) if half else Estimate(mean, nan, nan)
    low, high = wilson(mean / 100, sample.episodes)
    low, high = min(100 * low, mean - half), max(100 * high, mean + half)
    return Estimate(mean, max(low, 0), min(high, 100))


def wilson(rate: float, count: float) -> tuple[float, float]:
    centre = rate + Z**2 / (2 * count)
    half = Z * sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    return (centre - half) / (1 + Z**2 / count), (centre + half) / (1 + Z**2 / count)


def welch(a: Sample, b: Sample) -> tuple[Estimate, float] | None:
    """`a` less `b` and its two-sided p-value, or None where there is no variance to go by."""
    frees, variances = [len(a.values) - 1, len(b.values) - 1], [a.variance, b.variance]
    if not all(frees) or not all(variances):
        return None
    free = sum(variances) ** 2 / sum(v**2 / f for v, f in zip(variances, frees, strict=True))
    gap, error = a.mean - b.mean, sqrt(sum(variances))
    p_value = max(2 * float(stdtr(free, -abs(gap) / error)), sys.float_info.min)
    half, limit = _t(free) * error, inf if a.episodes is None else 100
    return Estimate(gap, max(gap - half, -limit), min(gap + half, limit)), p_value


def paired(a: Sample, b: Sample) -> Estimate:
    """`a` less `b`, for rates of the same runs in the same order, with Newcombe's as its floor."""
    gaps = Sample([x - y for x, y in zip(a.values, b.values, strict=True)], None)
    first, second = (interval(Sample([side.mean], side.episodes)) for side in (a, b))  # Wilson's
    down = max(gaps.half_width, hypot(a.mean - first.low, second.high - b.mean))
    up = max(gaps.half_width, hypot(first.high - a.mean, b.mean - second.low))
    return Estimate(gaps.mean, max(gaps.mean - down, -100), min(gaps.mean + up, 100))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them all stays at the level."""
    adjusted, highest = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = min(max(highest, (len(p_values) - rank) * p_values[place]), 1)
    return adjusted


def missed_rate(seeds: int) -> float:
    """In percent: the commonest failure of a run that this many seeds miss one time in twenty."""
    return float(100 * (1 - LEVEL ** (1 / seeds)))


@cache
def detectable_gap(seeds: int, comparisons: int, run_sd: float, episodes: int) -> float:
    """The true gap, in points, that `welch` finds with 80% power at Holm's strictest level.

    Runs vary by `run_sd`, and each is tested on `episodes`, around 50%, where they are noisiest.
    """
    if seeds < 2:
        return inf
    rng, free, floor = np.random.default_rng(0), seeds - 1, 50**2 / episodes
    scores = rng.normal(0, sqrt(run_sd**2 + floor), (2, 40_000, seeds))
    variances = scores.var(axis=2, ddof=1)
    variances = np.maximum(variances, np.maximum(floor, variances.mean(0) * (seeds < FEW))) / seeds
    frees = free * variances.sum(0) ** 2 / np.square(variances).sum(0)
    bar = stdtrit(frees, 1 - LEVEL / max(comparisons, 1) / 2) * np.sqrt(variances.sum(0))
    return float(np.quantile(bar - (scores[0] - scores[1]).mean(axis=1), POWER))


def _t(free: float) -> float:
    return float(stdtrit(free, 1 - LEVEL / 2))
