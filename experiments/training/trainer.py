"""One optimiser update after another, for any objective, on any number of ranks."""

import math
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from functools import partial
from itertools import count, islice, tee
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from backbones.hardware import repeatable
from experiments.config.sections import TrainConfig
from experiments.runtime.distributed import Ranks, whole
from experiments.runtime.prefetch import load_ahead
from experiments.runtime.signals import ignore_stops
from experiments.training.monitor import Meter
from experiments.training.objective import Objective
from experiments.training.parallel import accumulating, parallelise
from experiments.training.schedule import (
    Stream,
    dealt,
    learning_rate,
    micro_batches,
    positions,
    seed_torch,
)
from octap.errors import require


class Step(NamedTuple):
    update: int
    loss: float
    norm: float  # of the gradient, before it was clipped
    details: dict[str, float] | None  # learning rates and the like; None if it was not applied


class Trainer:
    def __init__(self, objective: Objective, config: TrainConfig, seed: int, ranks: Ranks) -> None:
        self.objective, self.config, self.seed, self.ranks = objective, config, seed, ranks
        self.model = parallelise(objective.train(), ranks, config.parallel)
        self.optimiser = make_optimiser(objective, config)
        self.trained = [weight for g in self.optimiser.param_groups for weight in g["params"]]
        learning = {weight for weight in objective.parameters() if weight.requires_grad}
        require(
            learning == {*self.trained} <= {*objective.model.parameters()},
            "an objective's trained weights must all be in its model, and in its parameter groups",
        )
        self.parts, self.meter = micro_batches(config, ranks), Meter()

    def steps(self, done: int = 0, last: int | None = None) -> Generator[Step]:
        """Makes each update as it is asked for. One that is not finite is not applied."""
        config, pin = self.config, self.objective.device.type == "cuda"
        planned = self._positions(islice(count(1), done, last))
        wanted, arriving = tee(planned)
        loaded = load_ahead(self.objective.load, wanted, config.workers, ignore_stops, pin)
        with closing(planned), closing(loaded):
            stream = self.meter.waiting_for(loaded)
            for update in islice(count(1), done, last):
                parts = [
                    [position % config.batch_size for position in part]
                    for part in islice(arriving, len(self.parts))
                ]
                loss, norm, seen = self.backward(update, islice(stream, len(parts)), parts)
                details = self.apply(update) | seen if math.isfinite(loss + norm) else None
                self.optimiser.zero_grad()
                self.meter.samples += config.batch_size
                yield Step(update, loss, norm, details)

    def logs(self, update: int) -> bool:
        due = update % self.config.log_every == 0 or update == self.config.updates
        return due and self.ranks.is_main

    def backward(
        self, update: int, batches: Iterable[Any], parts: list[list[int]] | None = None
    ) -> tuple[float, float, dict[str, float]]:
        """The loss over all ranks, the gradient's norm before it is clipped, and what was seen.

        `parts` has the places of each batch's samples, if they were not dealt in order.
        """
        parts = parts or self.parts
        sums = torch.zeros(2, dtype=torch.float64, device=self.objective.device)
        watching = self.objective.watching() if self.logs(update) else nullcontext({})
        with repeatable(self.objective.device), watching as seen:
            for batch, places in zip(batches, parts, strict=True):
                seed_torch(self.seed, Stream.DROPOUT, update - 1)
                with accumulating(self.model, more=places is not parts[-1]):
                    total, cells = self.model(tree_map_only(Tensor, self._here, batch), places)
                    total.backward()
                sums += torch.stack([total.detach().double(), cells.double()])
            gradients = [weight.grad for weight in self.trained if weight.grad is not None]
            norm = whole(nn.utils.get_total_norm(gradients))
        scalars = torch.stack([x.double() for x in (*sums, norm, *seen.values())])
        total, cells, norm, *values = scalars.tolist()  # the update's only wait for the device
        total, cells = self.ranks.sum(total, cells)
        scale = self.ranks.count / cells  # since ranks average their gradients
        # One pass over the gradients both takes their mean and clips them.
        torch._foreach_mul_(
            gradients, scale * min(1, self.config.clip_norm / (scale * norm + 1e-6))
        )
        return total / cells, scale * norm, dict(zip(seen, values, strict=True))

    def apply(self, update: int) -> dict[str, float]:
        """Returns the learning rates that it used."""
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(update, group["peak"], self.config)
        self.optimiser.step()
        return {group["name"]: group["lr"] for group in self.optimiser.param_groups}

    def _positions(self, updates: Iterable[int]) -> Generator[list[int]]:
        config, ranks, lengths = self.config, self.ranks, self.objective.lengths
        if lengths is None or len(self.parts) * ranks.count == 1:
            yield from positions(config, ranks, updates)
            return
        # Every rank reads all of an update's lengths, so a worker does that ahead.
        deal = partial(dealt, config, ranks, lengths)
        with closing(load_ahead(deal, updates, min(1, config.workers), ignore_stops)) as deals:
            for parts in deals:
                yield from parts

    def _here(self, x: Tensor) -> Tensor:
        return x.to(self.objective.device, non_blocking=True)


def make_optimiser(objective: Objective, config: TrainConfig) -> torch.optim.AdamW:
    """Norms and biases are not decayed."""
    groups = []
    for name, module in objective.parameter_groups().items():
        trained = [weight for weight in module.parameters() if weight.requires_grad]
        for decayed in (True, False):
            if chosen := [weight for weight in trained if (weight.ndim > 1) == decayed]:
                rates = {
                    "peak": getattr(config, name),
                    "weight_decay": config.weight_decay * decayed,
                }
                groups.append({"params": chosen, "name": name, **rates})
    return torch.optim.AdamW(groups, betas=(config.betas[0], config.betas[1]), eps=1e-8, fused=True)
