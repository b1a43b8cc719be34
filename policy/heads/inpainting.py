"""Real-time chunking's guidance, after Black, Galliker and Levine (arXiv 2506.07339)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from policy.heads.base import Velocity

STRONGEST = 5  # the paper's β


def soft_mask(delay: int, overlap: int, horizon: int) -> np.ndarray:
    """1 on the steps that are committed, then fading to 0 where the previous chunk ends."""
    share = np.clip((overlap - np.arange(horizon)) / (overlap - delay + 1), 0, 1)
    return np.asarray(share * np.expm1(share) / np.expm1(1), np.float32)


@dataclass
class Inpainting:
    """Steers each Euler step so that the chunk it heads for agrees with the previous one."""

    previous: Tensor  # (batch, step, width), normalised
    weights: Tensor  # (batch, step)
    steps: int  # Euler steps; a gain above their number would overshoot in one

    def __call__(self, field: Velocity, actions: Tensor, time: float) -> Tensor:
        with torch.enable_grad():
            noisy = actions.detach().requires_grad_()
            velocity = field(noisy)
            end = noisy + (1 - time) * velocity
            error = (self.previous - end.detach()) * self.weights[..., None]
            [pull] = torch.autograd.grad(end, noisy, error)
        gain = (time**2 + (1 - time) ** 2) / (time * (1 - time)) if time else np.inf
        return velocity.detach() + min(gain, STRONGEST, self.steps) * pull
