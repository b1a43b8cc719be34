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
from torchvision.transforms.v2 import ColorJitter, functional

from backbones.base import Prepare
from backbones.taps import Taps
from experiments.config.sections import TrainConfig
from experiments.data.dataset import Samples
from experiments.runtime.distributed import Ranks
from policy.heads.flow import draw_times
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
        """Those of micro-batch `number`, without its images."""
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


def jittered(views: np.ndarray, strengths: dict[str, float], seed: int) -> np.ndarray:
    """(view, height, width, 3) RGB bytes, all changed alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        drawn = ColorJitter(**strengths).make_params([])
    planes = torch.from_numpy(np.ascontiguousarray(np.moveaxis(views, -1, 1)))
    for step in drawn["fn_idx"].tolist():
        name, adjust = STEPS[step]
        if (factor := drawn[f"{name}_factor"]) is not None:
            planes = adjust(planes, factor)
    return np.stack(list(planes.numpy().swapaxes(0, 1)), axis=-1)


def turn_hue(planes: Tensor, turn: float) -> Tensor:
    """`adjust_hue` spends most of its time on remainders and a gather, which this does without.

    Each float32 operation that remains is torchvision's, in its order, so that they round alike.
    """
    r, g, _ = rgb = planes.numpy().swapaxes(0, 1) * np.float32(1 / 255)
    value = rgb.max(axis=0)
    spread = value - rgb.min(axis=0)
    grey = spread == 0
    saturation = spread / (value + grey)
    rc, gc, bc = (value - rgb) / (spread + grey)
    red = value == r
    green = (value == g) & ~red
    hue = (bc - gc) * red + (rc + 2 - bc) * green + (gc + 4 - rc) * ~(red | green)
    hue = hue * (1 / 6) + 1
    hue = hue - np.floor(hue) + turn
    hue = (hue - np.floor(hue)) * 6
    sixth = np.floor(hue)
    part, pale = saturation * (hue - sixth), 1 - saturation
    top, falling, low, rising = (
        (level * 255.999).astype(np.uint8)
        for level in (value, (1 - part) * value, pale * value, (part + pale) * value)
    )
    # Red goes through these levels in six sixths of a turn. Green and blue follow it.
    levels, sixths = (top, falling, low, low, rising, top), sixth.astype(np.uint8)
    within = [(sixths == 0) | (sixths == 6), *(sixths == n for n in range(1, 6))]
    turned = [sum(levels[n - lag] * within[n] for n in range(6)) for lag in (0, 2, 4)]
    return torch.from_numpy(np.stack(turned, axis=1))


STEPS = (
    ("brightness", functional.adjust_brightness),
    ("contrast", functional.adjust_contrast),
    ("saturation", functional.adjust_saturation),
    ("hue", turn_hue),
)
