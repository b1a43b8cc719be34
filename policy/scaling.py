"""Scales states and actions by statistics of the training episodes themselves."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

SMALLEST_RANGE = 1e-6
# Inputs are held to this share of a range beyond what training saw: a dimension that barely moved
# would otherwise reach the model in the thousands.
MARGIN = 0.5


class Moments(NamedTuple):
    """Of each column of some rows."""

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        x = rows.astype(np.float64)
        return cls(np.full(x.shape[1], len(x)), x.min(0), x.max(0), x.mean(0), x.var(0))

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        """Those of all the parts' rows together."""
        rows, low, high, means, variances = np.array(parts).swapaxes(0, 1)
        shares = rows / rows.sum(0)
        mean = (shares * means).sum(0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(0)
        return cls(rows.sum(0), low.min(0), high.max(0), mean, variance)

    @property
    def moves(self) -> np.ndarray:
        return np.asarray(self.high - self.low >= SMALLEST_RANGE)


class Scaler(nn.Module):
    centre: Tensor
    spread: Tensor  # zero where a dimension never moved
    low: Tensor
    high: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, value in (("centre", 0.0), ("spread", 1.0), ("low", -1.0), ("high", 1.0)):
            self.register_buffer(name, torch.full((width,), value))

    def fit(self, moments: Moments, method: str) -> Self:
        low, high = moments.low, moments.high
        if method == "z_score":
            centre, spread = moments.mean, np.sqrt(moments.variance)
        else:
            centre, spread = (low + high) / 2, (high - low) / 2
        spread = np.where(moments.moves, spread, 0)
        for name, value in (("centre", centre), ("spread", spread), ("low", low), ("high", high)):
            self.get_buffer(name).copy_(torch.from_numpy(value))
        return self

    def normalise(self, values: Tensor) -> Tensor:
        return torch.where(self.spread > 0, (self.bound(values) - self.centre) / self.spread, 0)

    def bound(self, values: Tensor) -> Tensor:
        margin = (self.high - self.low) * MARGIN
        return values.clamp(self.low - margin, self.high + margin)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How many ranges each lies beyond what training saw. NaN where that never moved."""
        low, high, spread = torch.stack([self.low, self.high, self.spread]).cpu().numpy()
        ranges = np.where(spread > 0, high - low, np.nan)
        return np.asarray(np.maximum(low - values, values - high) / ranges)

    def restore(self, values: Tensor) -> Tensor:
        return values * self.spread + self.centre
