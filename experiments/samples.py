"""The frames to train on, and the batches made of them.

What an update sees is a pure function of the seed and the update's number. So a resumed run,
another number of loader workers and another micro-batch size all see the same data and noise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import ColorJitter

from backbones.base import Prepare
from backbones.taps import Taps
from envs.benchmark import Demonstrations
from experiments.config import TrainConfig, usable_cores
from octap.errors import OctapError
from policy.embodiment import Embodiment
from policy.head import draw_times
from policy.policy import Batch


class Stream(IntEnum):
    """Independent random streams under one seed."""

    ORDER, NOISE, JITTER, DROPOUT, BACKBONE = range(5)


def generator(seed: int, stream: Stream, position: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, position])


def seed_torch(seed: int, stream: Stream, position: int) -> None:
    torch.manual_seed(int(generator(seed, stream, position).integers(2**63)))


class Samples:
    """Every `stride`-th frame of each episode, with the chunk of actions that follows it."""

    def __init__(self, demonstrations: Demonstrations, embodiment: Embodiment, stride: int) -> None:
        self.demonstrations, self.embodiment = demonstrations, embodiment
        states, actions, self.instructions = [], [], list[str]()
        for episode in range(len(demonstrations)):
            trajectory = demonstrations.trajectory(episode)
            try:
                states.append(embodiment.state(trajectory.state))
                actions.append(embodiment.to_model(trajectory.actions))
                self.instructions += map(embodiment.instruction, trajectory.instructions[::stride])
            except OctapError as error:
                raise OctapError(f"episode {episode} of the dataset: {error}") from error
        self.all_states, self.all_actions = np.concatenate(states), np.concatenate(actions)
        lengths = np.array([len(rows) for rows in actions])
        self.episode = np.repeat(np.arange(len(lengths)), -(-lengths // stride))
        self.frame = np.concatenate([np.arange(0, length, stride) for length in lengths])
        self.row = (np.cumsum(lengths) - lengths)[self.episode] + self.frame
        self.steps_left = lengths[self.episode] - self.frame

    def __len__(self) -> int:
        return len(self.row)

    def observe(self, indices: Sequence[int]) -> tuple[np.ndarray, list[str]]:
        """Images (batch, view, height, width, 3) and instructions."""
        raw = (
            self.demonstrations.images(int(self.episode[i]), int(self.frame[i])) for i in indices
        )
        images = np.stack([self.embodiment.images(cameras) for cameras in raw])
        return images, [self.instructions[i] for i in indices]

    def chunks(self, indices: Sequence[int], horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """Actions (batch, step, width), the last one repeated past the end, and which are real."""
        steps, left = np.arange(horizon), self.steps_left[indices, None]
        return self.all_actions[self.row[indices, None] + np.minimum(steps, left - 1)], steps < left


@dataclass
class Batches:
    """Maps an update's number to its micro-batches."""

    samples: Samples
    prepare: Prepare
    cached: Callable[[Sequence[int]], Taps] | None
    jitter: dict[str, float] | None
    train: TrainConfig
    horizon: int
    seed: int
    order: tuple[int, np.ndarray] | None = field(default=None, init=False)

    @property
    def parts(self) -> int:
        """Micro-batches to an update."""
        return -(-self.train.batch_size // self.train.micro_batch_size)

    def valid_steps(self, update: int) -> int:
        """Over the whole update: the loss's denominator, however the batch is divided."""
        indices = [self._sample_at(position) for position in self._positions(update)]
        return int(np.minimum(self.samples.steps_left[indices], self.horizon).sum())

    def __call__(self, number: int) -> Batch:
        """Micro-batch `number`, counted from the start of the run."""
        update, part = divmod(number, self.parts)
        size = self.train.micro_batch_size
        positions = self._positions(update)[part * size : (part + 1) * size]
        indices = [self._sample_at(position) for position in positions]
        actions, valid = self.samples.chunks(indices, self.horizon)
        rngs = [generator(self.seed, Stream.NOISE, position) for position in positions]
        shape = (self.train.repeats, *actions.shape[1:])
        noise = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])
        time = np.stack([draw_times(rng, self.train.repeats) for rng in rngs])
        state = self.samples.all_states[self.samples.row[indices]]
        inputs = self.cached(indices) if self.cached else self._prepared(indices, positions)
        return Batch(inputs, *map(torch.from_numpy, (state, actions, valid, noise, time)))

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

    def _prepared(self, indices: list[int], positions: range) -> dict[str, Tensor]:
        images, instructions = self.samples.observe(indices)
        if self.jitter:
            for views, position in zip(
                torch.from_numpy(images).movedim(-1, -3), positions, strict=True
            ):
                with torch.random.fork_rng(devices=[]):
                    seed = generator(self.seed, Stream.JITTER, position).integers(2**63)
                    torch.default_generator.manual_seed(int(seed))
                    views.copy_(ColorJitter(**self.jitter)(views))
        return self.prepare(images, instructions)


def load_ahead[K, T](make: Callable[[K], T], keys: Iterable[K], workers: int) -> Iterator[T]:
    """`make(key)` for each key in order, computed ahead in `workers` processes."""
    dataset: Any = _Guarded(make)
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=min(workers, usable_cores() - 1),
        generator=torch.Generator(),  # or it would draw from the stream that dropout uses
    )
    for item in loader:
        if isinstance(item, OctapError):
            raise item
        yield item


@dataclass
class _Guarded:
    """Hands a user's error back whole; torch would bury its message in a traceback."""

    make: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.make(key)
        except OctapError as error:
            return error


def _unchanged[T](item: T) -> T:
    return item
