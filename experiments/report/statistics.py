"""Intervals and tests in which the training run, not the episode, is the unit of replication."""

from math import inf, sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, chdtr, ndtri, stdtrit

LEVEL = 0.05
POWER = 0.8


def detectable_gap(seeds: int, comparisons: int) -> float:
    """The true gap, in run SDs, that Welch's test finds with 80% power at Holm's strictest level.

    Infinite for a single seed, which gets no verdict.
    """
    if seeds < 2:
        return inf
    # With equal spreads, three things are independent: the noise in the gap, the sum of the two
    # sample variances, and the first one's share of it, which alone sets the degrees of freedom.
    quantiles, free = (np.arange(400) + 0.5) / 400, seeds - 1
    share = betaincinv(free / 2, free / 2, quantiles[2::5, None])
    bar = stdtrit(free / (share**2 + (1 - share) ** 2), 1 - LEVEL / max(comparisons, 1) / 2)
    noise = ndtri(quantiles)

    def power(gap: float) -> float:
        seen = np.maximum(gap * sqrt(seeds / 2) + noise, 0)
        return float(chdtr(2 * free, 2 * free * (seen / bar) ** 2).mean())

    return float(brentq(lambda gap: power(gap) - POWER, 0, 10 + 10 * bar.max(), xtol=1e-4))
