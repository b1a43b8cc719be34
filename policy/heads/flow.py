"""The flow-matching action head: its loss and its sampler."""

import numpy as np
import torch
from torch import Tensor, nn

from octap.errors import require
from policy.config import HeadConfig
from policy.heads.conditioner import Conditioner
from policy.heads.dit import ActionDiT, Clock

BUCKETS = 1000


def draw_times(rng: np.random.Generator, count: int) -> np.ndarray:
    """Flow times for training, weighted towards 0, which is pure noise."""
    return ((0.999 - rng.beta(1.5, 1, count)) / 0.999).astype(np.float32)


class Head(nn.Module):
    """Takes normalised taps (batch, tap, length, tap_width) and their mask (batch, length)."""

    def __init__(
        self, config: HeadConfig, taps: int, tap_width: int, state_width: int, action_width: int
    ) -> None:
        super().__init__()
        require(
            config.blocks >= 2 * taps,
            f"policy.blocks must be at least {2 * taps}: only every second block reads a tap",
        )
        self.config = config
        # The DiT draws its weights first, so that a seed starts it the same for every backbone.
        self.dit = ActionDiT(config, state_width, action_width)
        self.conditioner = Conditioner(config, taps, tap_width)

    def squared_error(
        self,
        taps: Tensor,
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        """The velocity's mean squared error at each step: (batch, step).

        `actions` is (batch, step, width), `noise` (batch, repeat, step, width) and `time`
        (batch, repeat).
        """
        conditions, keep = self.conditioner(taps, mask)
        context = self.dit.read(conditions, keep, state)
        target = actions[:, None] - noise
        noisy = noise + time[..., None, None] * target
        velocity: Tensor = self.dit(noisy, context, self.dit.clock((BUCKETS * time).long()))
        return (velocity - target).square().mean(dim=(1, 3))

    def sample(self, taps: Tensor, mask: Tensor, state: Tensor, noise: Tensor) -> Tensor:
        """Carries `noise` (batch, step, width) to normalised actions by Euler steps."""
        steps = self.config.euler_steps
        conditions, keep = self.conditioner(taps, mask)
        context = self.dit.read(conditions, keep, state)
        buckets = torch.arange(steps, device=noise.device) * BUCKETS // steps
        actions = noise[:, None]
        for clock in zip(*self.dit.clock(buckets.view(steps, 1, 1)), strict=True):
            actions = actions + self.dit(actions, context, Clock(*clock)) / steps
        return actions[:, 0]
