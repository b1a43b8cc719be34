"""What each update does, as a pure function of the seed and its number.

So a resumed run, another number of ranks or loaders and another micro-batch size all see the same
data, noise and dropout.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum

import numpy as np
import torch

from experiments.config.sections import TrainConfig
from experiments.runtime.distributed import Ranks


class Stream(IntEnum):
    """Independent random streams under one seed."""

    ORDER, NOISE, JITTER, DROPOUT, BACKBONE, VIEW = range(6)


def generator(seed: int, stream: Stream, position: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, position, 0])


def seed_torch(seed: int, stream: Stream, position: int) -> None:
    torch.manual_seed(int(generator(seed, stream, position).integers(2**63)))


def learning_rate(update: int, peak: float, config: TrainConfig) -> float:
    """For update 1, 2, …: a linear warm-up, then a cosine that ends exactly on `final_lr`."""
    warmup = min(round(config.warmup * config.updates), config.updates - 1)
    if update <= warmup:
        return peak * update / warmup
    final = min(config.final_lr, peak)
    share = (update - warmup) / (config.updates - warmup)
    return final + (peak - final) * (1 + math.cos(math.pi * share)) / 2


def micro_batches(train: TrainConfig, ranks: Ranks) -> list[list[int]]:
    """The places within an update of the samples of each of this rank's."""
    shares = np.array_split(np.arange(train.batch_size), train.parts(ranks.count) * ranks.count)
    return [share.tolist() for share in shares[ranks.number :: ranks.count]]


def dealt(
    train: TrainConfig,
    ranks: Ranks,
    lengths: Callable[[Sequence[int]], Sequence[int]],
    update: int,
) -> list[list[int]]:
    """An update's `positions`, with samples of like length together, so that little is padding."""
    first = (update - 1) * train.batch_size
    found = np.array(lengths(range(first, first + train.batch_size)))
    longest_first = first + np.argsort(-found, kind="stable")
    return [sorted(longest_first[part].tolist()) for part in micro_batches(train, ranks)]


def positions(train: TrainConfig, ranks: Ranks, updates: Iterable[int]) -> Iterator[list[int]]:
    """In the run, of the samples of this rank's micro-batches. Updates count from 1."""
    parts = micro_batches(train, ranks)
    for update in updates:
        yield from ([(update - 1) * train.batch_size + place for place in part] for part in parts)
