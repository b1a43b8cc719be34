"""The flow-matching action head: its loss and its sampler."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from policy.heads.base import Guide, Head
from policy.heads.dit import Context, TimeEmbedding

BUCKETS = 1000


def draw_times(rng: np.random.Generator, count: int) -> np.ndarray:
    """Flow times for training, weighted towards 0, which is pure noise."""
    return ((0.999 - rng.beta(1.5, 1, count)) / 0.999).astype(np.float32)


class FlowHead(Head):
    def forward(
        self,
        taps: Tensor,
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        """The velocity's mean squared error."""
        context = self.context(taps, mask, state)
        target = actions[:, None] - noise
        noisy = noise + time[..., None, None] * target
        velocity: Tensor = self.dit(noisy, context, self.dit.embed_time((BUCKETS * time).long()))
        return (velocity - target).square().mean(dim=(1, 3))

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
