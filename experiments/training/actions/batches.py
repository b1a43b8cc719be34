"""The batches of a policy's training: samples, their augmentation and their noise."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import ColorJitter

from backbones.base import Prepare
from backbones.taps import Taps
from experiments.config.sections import TrainConfig
from experiments.data.dataset import Samples
from experiments.training.schedule import Stream, generator
from policy.heads.flow import draw_times
from policy.policy import Batch


@dataclass
class Batches:
    """Maps samples' positions in the run to a batch."""

    samples: Samples
    prepare: Prepare
    cached: Callable[[Sequence[int]], Taps] | None
    jitter: dict[str, float] | None
    train: TrainConfig
    horizon: int
    seed: int
    ages: Sequence[int] = (0,)  # of a sample's observations, in steps
    shares: Sequence[tuple[int, float]] = ()  # as `Dataset.shares` gives them
    order: tuple[int, np.ndarray] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.cached is None:
            self.samples.cache_frames(self.train)

    def __call__(self, positions: Sequence[int]) -> Batch:
        indices = [self._sample_at(position) for position in positions]
        state, actions, valid = self.samples.chunks(indices, self.horizon)
        rngs = [generator(self.seed, Stream.NOISE, position) for position in positions]
        shape = (self.train.repeats, *actions.shape[1:])
        noise = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])
        time = np.stack([draw_times(rng, self.train.repeats) for rng in rngs])
        if len(self.ages) > 1:  # all of a sample's observations get the same crop and jitter
            indices = self.samples.earlier(indices, self.ages)
            positions = [position for position in positions for _ in self.ages]
            state = self.samples.chunks(indices, 1)[0]
        inputs = self.cached(indices) if self.cached else self._prepared(indices, positions)
        return Batch(inputs, *map(torch.from_numpy, (state, actions, valid, noise, time)))

    def instructions(self, positions: Sequence[int]) -> Iterator[str]:
        """Without their images."""
        return self.samples.instructions([*map(self._sample_at, positions)], self._views(positions))

    def _views(self, positions: Sequence[int]) -> list[np.random.Generator] | None:
        return [generator(self.seed, Stream.VIEW, p) for p in positions] if self.jitter else None

    def _sample_at(self, position: int) -> int:
        epoch, place = divmod(position, len(self.samples))
        if self.order is None or self.order[0] != epoch:
            self.order = epoch, self._epoch(epoch)
        return int(self.order[1][place])

    def _epoch(self, epoch: int) -> np.ndarray:
        """As many draws as there are samples. A weighted dataset goes through passes of its own."""
        rng, total = generator(self.seed, Stream.ORDER, epoch), len(self.samples)
        if not self.shares:
            return rng.permutation(total)
        sizes, shares = zip(*self.shares, strict=True)
        drawn, first = [], 0
        for number, (size, share) in enumerate(zip(sizes, shares, strict=True)):
            begin, end = (math.ceil(e * total * share) for e in (epoch, epoch + 1))
            for turn in range(begin // size, -(-end // size)):
                order = np.random.default_rng([self.seed, Stream.ORDER, turn, 1 + number])
                span = slice(max(0, begin - turn * size), end - turn * size)
                drawn.append(first + order.permutation(size)[span])
            first += size
        return np.resize(rng.permutation(np.concatenate(drawn)), total)  # less what was rounded up

    def _prepared(self, indices: list[int], positions: Sequence[int]) -> dict[str, Tensor]:
        images, instructions = self.samples.observe(indices, self._views(positions))
        if self.jitter:
            for views, position in zip(images, positions, strict=True):
                seed = generator(self.seed, Stream.JITTER, position).integers(2**63)
                views[:] = jittered(views, self.jitter, int(seed))
        return self.prepare(images, instructions)


def jittered(views: np.ndarray, strengths: dict[str, float], seed: int) -> np.ndarray:
    """(view, height, width, 3) RGB bytes, all changed alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        planes = ColorJitter(**strengths)(torch.from_numpy(views).movedim(-1, 1).contiguous())
    return np.asarray(planes.movedim(1, -1))
