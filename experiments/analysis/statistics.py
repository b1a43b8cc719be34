"""Intervals and tests in which the training run, not the episode, is the unit of replication."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, inf, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, chdtr, ndtri, stdtr, stdtrit

LEVEL = 0.05
POWER = 0.8
Z = float(ndtri(1 - LEVEL / 2))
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

    @property
    def mean(self) -> float:
        return sum(self.values) / len(self.values)

    @property
    def agrees(self) -> bool:
        return max(self.values) - min(self.values) < ROUNDING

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
    def half_width(self) -> float:
        return 0 if self.agrees else _t(len(self.values) - 1) * sqrt(self.seed_variance)


def interval(sample: Sample) -> Estimate:
    """Student's t on the seeds, and for a rate never narrower than Wilson's on its episodes."""
    mean, half = sample.mean, sample.half_width
    if sample.episodes is None:
        return (
            Estimate(mean, max(mean - half, 0), mean + half) if half else Estimate(mean, nan, nan)
        )
    low, high = wilson(mean / 100, sample.episodes)
    low, high = min(100 * low, mean - half), max(100 * high, mean + half)
    return Estimate(mean, max(low, 0), min(high, 100))


def wilson(rate: float, count: float) -> tuple[float, float]:
    centre = rate + Z**2 / (2 * count)
    half = Z * sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    return (centre - half) / (1 + Z**2 / count), (centre + half) / (1 + Z**2 / count)


def welch(a: Sample, b: Sample) -> tuple[Estimate, float] | None:
    """`a` less `b` and its two-sided p-value, or None where the seeds show no variance to go by.

    Seeds that agree exactly owe that to chance, so they are given their episodes' variance, and
    the test the degrees of freedom of the smaller side alone.
    """
    frees = [len(side.values) - 1 for side in (a, b)]
    variances = [side.episode_variance if side.agrees else side.seed_variance for side in (a, b)]
    if not all(frees) or not all(variances):
        return None
    free: float = min(frees)
    if not (a.agrees or b.agrees):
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


def detectable_gap(seeds: int, comparisons: int) -> float:
    """The true gap, in run SDs, that Welch's test finds with 80% power at Holm's strictest level.

    Infinite for a single seed, which gets no verdict.
    """
    if seeds < 2:
        return inf
    # With equal variances, three things are independent: the noise in the gap, the sum of the two
    # sample variances, and the first one's share of it, which alone sets the degrees of freedom.
    quantiles, free = (np.arange(400) + 0.5) / 400, seeds - 1
    share = betaincinv(free / 2, free / 2, quantiles[2::5, None])
    bar = stdtrit(free / (share**2 + (1 - share) ** 2), 1 - LEVEL / max(comparisons, 1) / 2)
    noise = ndtri(quantiles)

    def power(gap: float) -> float:
        seen = np.maximum(gap * sqrt(seeds / 2) + noise, 0)
        return float(chdtr(2 * free, 2 * free * (seen / bar) ** 2).mean())

    return float(brentq(lambda gap: power(gap) - POWER, 0, 10 + 10 * bar.max(), xtol=1e-4))


def _t(free: float) -> float:
    return float(stdtrit(free, 1 - LEVEL / 2))
