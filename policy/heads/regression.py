"""A head that predicts the chunk in one pass, under an L1 loss."""

import torch
from torch import Tensor

from octap.errors import require
from policy.heads.base import Guide, Head


class RegressionHead(Head):
    """The flow head's network, given zeros for actions and time. Only the objective differs."""

    def forward(
        self,
        taps: Tensor,
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        return (self._predict(taps, mask, state, actions) - actions).abs().mean(dim=-1)

    def sample(
        self, taps: Tensor, mask: Tensor, state: Tensor, noise: Tensor, guide: Guide | None = None
    ) -> Tensor:
        require(guide is None, "real-time chunking needs policy.head=flow")
        return self._predict(taps, mask, state, noise)

    def _predict(self, taps: Tensor, mask: Tensor, state: Tensor, like: Tensor) -> Tensor:
        time = self.dit.embed_time(like.new_zeros(1, 1, dtype=torch.long))
        blank = torch.zeros_like(like)[:, None]
        actions: Tensor = self.dit(blank, self.context(taps, mask, state), time)
        return actions[:, 0]
