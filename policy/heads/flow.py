"""The flow-matching action head: its loss and its sampler."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from octap.errors import require
from policy.config import HeadConfig
from policy.heads.conditioner import Conditioner
from policy.heads.dit import ActionDiT, Context, TimeEmbedding

BUCKETS = 1000

type Velocity = Callable[[Tensor], Tensor]  # at noisy actions (batch, step, width)
# Given the velocity at one flow time, the noisy actions and that time: the velocity to follow.
type Guide = Callable[[Velocity, Tensor, float], Tensor]


def draw_times(rng: np.random.Generator, count: int) -> np.ndarray:
    """Flow times for training, weighted towards 0, which is pure noise."""
    return ((0.999 - rng.beta(1.5, 1, count)) / 0.999).astype(np.float32)


class FlowHead(nn.Module):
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

    def forward(
        self,
        taps: Tensor,
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        """The loss, the velocity's mean squared error, at each step: (batch, step).

        `actions` is (batch, step, width), `noise` (batch, repeat, step, width) and `time`
        (batch, repeat).
        """
        context = self.context(taps, mask, state)
        target = actions[:, None] - noise
        noisy = noise + time[..., None, None] * target
        velocity: Tensor = self.dit(noisy, context, self.dit.embed_time((BUCKETS * time).long()))
        return (velocity - target).square().mean(dim=(1, 3))

    def context(self, taps: Tensor, mask: Tensor, state: Tensor) -> Context:
        """All that depends on the observation alone."""
        conditions, keep = self.conditioner(taps, mask)
        return self.dit.read(conditions, keep, state)

    def velocity(self, context: Context, actions: Tensor, time: TimeEmbedding) -> Tensor:
        """At noisy `actions` (batch, step, width), which share one flow time."""
        velocity: Tensor = self.dit(actions[:, None], context, time)
        return velocity[:, 0]

    def sample(
        self, taps: Tensor, mask: Tensor, state: Tensor, noise: Tensor, guide: Guide | None = None
    ) -> Tensor:
        """Carries `noise` (batch, step, width) to normalised actions by Euler steps."""
        steps, context, actions = self.config.euler_steps, self.context(taps, mask, state), noise
        buckets = torch.arange(steps, device=noise.device) * BUCKETS // steps
        times = zip(*self.dit.embed_time(buckets.view(steps, 1, 1)), strict=True)
        for step, time in enumerate(times):
            field = partial(self.velocity, context, time=TimeEmbedding(*time))
            velocity = guide(field, actions, step / steps) if guide else field(actions)
            actions = actions + velocity / steps
        return actions
