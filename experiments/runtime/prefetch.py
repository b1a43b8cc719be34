"""Work done ahead in loader processes."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from experiments.runtime.cores import usable_cores
from octap.errors import OctapError


def load_ahead[K, T](
    make: Callable[[K], T],
    keys: Iterable[K],
    workers: int,
    on_start: Callable[[int], None] | None = None,
    pin: bool = False,
) -> Generator[T]:
    """`make(key)` for each key in order, computed ahead in `workers` processes.

    `pin` puts tensors in page-locked memory, from which a GPU copies them while it computes.
    """
    dataset: Any = _Guarded(make)
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=min(workers, usable_cores() - 1),
        pin_memory=pin,
        worker_init_fn=on_start,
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
