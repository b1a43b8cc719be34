"""The batches of a run.

What an update sees is a pure function of the seed and the update's number. So a resumed run,
another number of ranks or loaders and another micro-batch size all see the same data, noise and
dropout.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from backbones.base import Prepare
from backbones.taps import Taps
from experiments.config import TrainConfig
from experiments.dataset import Samples
from experiments.jitter import jittered
from experiments.ranks import Ranks
from policy.head import draw_times
from policy.policy import Batch


class Stream(IntEnum):
    """Independent random streams under one seed."""

    ORDER, NOISE, JITTER, DROPOUT, BACKBONE, VIEW = range(6)


def generator(seed: int, stream: Stream, position: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, position, 0])


def seed_torch(seed: int, stream: Stream, position: int) -> None:
    torch.manual_seed(int(generator(seed, stream, position).integers(2**63)))


@dataclass
class Batches:
    """Maps an update's number to this rank's micro-batches."""

    samples: Samples
    prepare: Prepare
    cached: Callable[[Sequence[int]], Taps] | None
    jitter: dict[str, float] | None
    train: TrainConfig
    horizon: int
    seed: int
    ranks: Ranks = field(default_factory=Ranks)
    order: tuple[int, np.ndarray] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.cached is None:
            self.samples.cache_frames(self.train)

    @property
    def parts(self) -> int:
        return self.train.parts(self.ranks.count)

    def valid_steps(self, update: int) -> int:
        """Over the whole update: the loss's denominator, however the batch is divided."""
        indices = [self._sample_at(position) for position in self._positions(update)]
        return int(np.minimum(self.samples.steps_left(indices), self.horizon).sum())

    def share(self, part: int) -> np.ndarray:
        """Which of an update's samples make this rank's micro-batch `part`."""
        shares = np.array_split(np.arange(self.train.batch_size), self.parts * self.ranks.count)
        return shares[part * self.ranks.count + self.ranks.number]

    def __call__(self, number: int) -> Batch:
        """Micro-batch `number`, counted from the start of the run."""
        positions = self._positions_in(number)
        indices = [self._sample_at(position) for position in positions]
        state, actions, valid = self.samples.chunks(indices, self.horizon)
        rngs = [generator(self.seed, Stream.NOISE, position) for position in positions]
        shape = (self.train.repeats, *actions.shape[1:])
        noise = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])
        time = np.stack([draw_times(rng, self.train.repeats) for rng in rngs])
        inputs = self.cached(indices) if self.cached else self._prepared(indices, positions)
        return Batch(inputs, *map(torch.from_numpy, (state, actions, valid, noise, time)))

    def instructions(self, number: int) -> Iterator[str]:
        """Those of micro-batch `number`, without its pictures."""
        positions = self._positions_in(number)
        return self.samples.instructions([*map(self._sample_at, positions)], self._views(positions))

    def _positions_in(self, number: int) -> list[int]:
        update, part = divmod(number, self.parts)
        return [self._positions(update)[place] for place in self.share(part)]

    def _views(self, positions: list[int]) -> list[np.random.Generator] | None:
        return [generator(self.seed, Stream.VIEW, p) for p in positions] if self.jitter else None

    def _positions(self, update: int) -> range:
        return range(update * self.train.batch_size, (update + 1) * self.train.batch_size)

    def _sample_at(self, position: int) -> int:
        epoch, place = divmod(position, len(self.samples))
        if self.order is None or self.order[0] != epoch:
            self.order = (
                epoch,
                generator(self.seed, Stream.ORDER, epoch).permutation(len(self.samples)),
            )
        return int(self.order[1][place])

    def _prepared(self, indices: list[int], positions: list[int]) -> dict[str, Tensor]:
        images, instructions = self.samples.observe(indices, self._views(positions))
        if self.jitter:
            for views, position in zip(images, positions, strict=True):
                seed = generator(self.seed, Stream.JITTER, position).integers(2**63)
                views[:] = jittered(views, self.jitter, int(seed))
        return self.prepare(images, instructions)
