"""Dropout whose mask for a sample does not depend on which others share its batch."""

import torch
from torch import Tensor, nn

LEVELS = 2**32


def draw_keys(count: int) -> Tensor:
    """Odd, so that multiplying by one permutes the 32-bit integers."""
    return _draws(count, torch.device("cpu")) | 1


class Dropout(nn.Dropout):
    """Draws one sample's worth of numbers, and scrambles them by each sample's own key.

    So micro-batches and ranks that seed torch alike drop what one whole batch would.
    """

    keys: Tensor | None = None  # one for each sample along the first axis; else drawn here

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        keys = draw_keys(len(x)).to(x.device) if self.keys is None else self.keys
        scrambled = keys[:, None] * _draws(x.numel() // len(keys), x.device)  # which wraps around
        kept = scrambled.view(x.shape).float().ge_((self.p - 0.5) * LEVELS)
        return x * kept.div_(1 - self.p).to(x.dtype)


def give_keys(model: nn.Module, keys: Tensor | None) -> None:
    for layer in model.modules():
        if isinstance(layer, Dropout):
            layer.keys = keys


def _draws(count: int, device: torch.device) -> Tensor:
    return torch.randint(-LEVELS // 2, LEVELS // 2, (count,), dtype=torch.int32, device=device)
