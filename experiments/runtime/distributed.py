"""The processes that share one run, as torchrun or a Slurm job starts them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
from torch import Tensor, distributed

from backbones.hardware import pick_device
from octap.console import console
from octap.errors import OctapError, require

TIMEOUT = timedelta(minutes=30)  # within an update, where a longer silence means a hang
# In `wait` and `first`, while one downloads, indexes or saves. One that dies is noticed at once.
LONG_TIMEOUT = timedelta(days=7)

_slow_group: list[Any] = []  # the group that has it, while the ranks are joined


@dataclass(frozen=True)
class Ranks:
    number: int = 0
    count: int = 1
    local: int = 0  # its number on this machine

    @classmethod
    def here(cls) -> Self:
        names = (("RANK", 0), ("WORLD_SIZE", 1), ("LOCAL_RANK", 0))
        return cls(*(int(os.environ.get(name, usual)) for name, usual in names))

    @property
    def is_main(self) -> bool:
        """Only the first writes to the run's folder."""
        return self.number == 0

    @property
    def on_several_nodes(self) -> bool:
        nodes = os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_JOB_NUM_NODES", "1")
        local = int(os.environ.get("LOCAL_WORLD_SIZE", self.count))
        return self.count > 1 and (int(nodes) > 1 or local < self.count or self.local < self.number)

    def device(self, name: str) -> torch.device:
        device = pick_device(name)
        if device.type == "cuda" and self.count > 1:
            require(device.index is None, "each process takes a GPU of its own; use device=cuda")
            # A scheduler may show each process its own GPU alone.
            device = torch.device("cuda", self.local % torch.cuda.device_count())
            torch.cuda.set_device(device)
        return device

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if self.count == 1:
            yield
            return
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=TIMEOUT)
        # Made now, since making a group is itself a wait, under the shorter limit.
        _slow_group[:] = [distributed.new_group(backend="gloo", timeout=LONG_TIMEOUT)]
        console.quiet = not self.is_main
        yield
        _slow_group.clear()
        distributed.destroy_process_group()

    def sum(self, *numbers: float) -> list[float]:
        total = torch.tensor(numbers, dtype=torch.float64)
        if self.count > 1:
            distributed.all_reduce(total)
        return total.tolist()

    def wait(self) -> None:
        """For the others, however long they spend building a cache or waiting for its lock."""
        if self.count > 1:
            distributed.all_reduce(torch.zeros(1), group=_slow_group[0])

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Done by the first process once all have come here. All get its result, or its error."""
        if self.count == 1:
            return work()
        self.wait()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (OctapError, OSError) as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome, 0, _slow_group[0], torch.device("cpu"))
        require(outcome[1] is None, outcome[1])
        result: T = outcome[0]
        return result

    def gather(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Whole and on the CPU, for the first process. One at a time, so that they fit."""
        gathered = {}
        for name in sorted(tensors):
            value = whole(tensors[name])
            if self.is_main:
                gathered[name] = value.cpu()
        return gathered


def whole(value: Tensor) -> Tensor:
    """A tensor that FSDP has sharded, put together."""
    return value.full_tensor() if hasattr(value, "full_tensor") else value
