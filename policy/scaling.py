"""Scales states and actions by statistics of the training episodes themselves."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

SMALLEST_RANGE = 1e-6


class Scaler(nn.Module):
    centre: Tensor
    spread: Tensor  # zero where a dimension never moved
    low: Tensor
    high: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, value in (("centre", 0.0), ("spread", 1.0), ("low", -1.0), ("high", 1.0)):
            self.register_buffer(name, torch.full((width,), value))

    def fit(self, rows: np.ndarray, method: str) -> Self:
        low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
        if method == "z_score":
            centre, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        else:
            centre, spread = (low + high) / 2, (high - low) / 2
        spread = np.where(high - low < SMALLEST_RANGE, 0, spread)
        for name, value in (("centre", centre), ("spread", spread), ("low", low), ("high", high)):
            self.get_buffer(name).copy_(torch.from_numpy(value))
        return self

    def normalise(self, values: Tensor) -> Tensor:
        # Half a range beyond what training saw, and no further: a dimension that barely moved
        # in training would otherwise reach the model in the thousands.
        margin = (self.high - self.low) / 2
        bounded = values.clamp(self.low - margin, self.high + margin)
        return torch.where(self.spread > 0, (bounded - self.centre) / self.spread, 0)

    def restore(self, values: Tensor) -> Tensor:
        return values * self.spread + self.centre
