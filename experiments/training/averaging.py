"""An exponential moving average of the trained weights."""

import torch
from torch import Tensor, nn

from experiments.training.objective import Callback


class Average(Callback):
    """As Adam corrects its moments, so that the initial weights have no share in it."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.means: dict[str, Tensor] = {}
        self.weights: list[Tensor] = []

    def state(self) -> dict[str, Tensor]:
        if self.decay and not self.means:  # only now, since sharding replaces the weights
            trained = {name: w for name, w in self.model.named_parameters() if w.requires_grad}
            self.means = {name: weight.detach().clone() for name, weight in trained.items()}
            self.weights = list(trained.values())
        return self.means

    @torch.no_grad()
    def after_update(self, update: int) -> None:
        if means := list(self.state().values()):
            torch._foreach_lerp_(means, self.weights, (1 - self.decay) / (1 - self.decay**update))
