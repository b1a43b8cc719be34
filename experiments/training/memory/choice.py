"""Chooses the fastest layout that fits the GPUs, or says what would fit."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from backbones.config import BackboneConfig
from experiments.config.commands import TrainCommand
from experiments.config.sections import MICRO_BATCH
from experiments.runtime.distributed import Ranks
from experiments.training.memory.estimate import count_parameters, estimate
from experiments.training.memory.footprint import GB, Footprint, Layout, Shapes
from octap.errors import OctapError

# Recomputing costs a third more arithmetic. Smaller micro-batches than these cost more than that.
BRISK, SLOW = (MICRO_BATCH, 16, 8), (4, 2, 1)
MORE_RANKS = (2, 4, 8, 16, 32, 64)


class Hardware(NamedTuple):
    ranks: int
    capacity: float  # bytes for each
    is_gpu: bool = True


class DoesNotFit(OctapError):
    def __init__(self, message: str, need: int) -> None:
        super().__init__(message)
        self.need = need  # the least bytes that would do


def layouts(wanted: Layout, batch_size: int, ranks: int) -> Iterator[Layout]:
    """Those that keep what is `wanted`, fastest first. Each has the size that it really runs at."""
    for sizes, recomputes in product((BRISK, SLOW), (False, True)):
        for most, parallel in product(sizes, ("ddp", "fsdp")[:ranks]):
            parts = -(-batch_size // ((wanted.micro_batch_size or most) * ranks))
            if parts * ranks <= batch_size:
                given = wanted.gradient_checkpointing
                size = -(-batch_size // (parts * ranks))
                yield Layout(
                    wanted.parallel or parallel, size, recomputes if given is None else given
                )


def fitting(
    footprint: Footprint, wanted: Layout, batch_size: int, ranks: int, capacity: float
) -> Layout | None:
    options = layouts(wanted, batch_size, ranks)
    return next((each for each in options if footprint.need(each, ranks) <= capacity), None)


def choose(
    footprint: Footprint, wanted: Layout, batch_size: int, ranks: int, capacity: float
) -> Layout:
    if found := fitting(footprint, wanted, batch_size, ranks, capacity):
        return found
    least = min(footprint.need(each, ranks) for each in layouts(wanted, batch_size, ranks))
    given = f" with {wanted.options()}" if wanted.options() else ""
    where = f" on each of {ranks} ranks" if ranks > 1 else ""
    raise DoesNotFit(
        f"this run needs {least / GB:.1f} GB of memory{where}{given}, and has {capacity / GB:.1f}",
        least,
    )


def cautious(command: TrainCommand, ranks: int) -> Layout:
    """For a model of unknown footprint: all that saves memory at a moderate cost."""
    wanted, learns = Layout.given(command), command.backbone.mode != "frozen"
    lean = Layout(
        wanted.parallel or ("fsdp" if learns and ranks > 1 else "ddp"),
        wanted.micro_batch_size or BRISK[-1],
        learns if wanted.gradient_checkpointing is None else wanted.gradient_checkpointing,
    )
    return next(layouts(lean, command.train.batch_size, ranks))


def remedies(
    command: TrainCommand,
    estimate: Callable[[TrainCommand], Footprint | None],
    hardware: Hardware,
) -> str:
    """What would fit in place of a command that does not."""
    ranks, capacity, is_gpu = hardware

    def fit(footprint: Footprint | None, ranks: int) -> Layout | None:
        size = command.train.batch_size
        return fitting(footprint, Layout(), size, ranks, capacity) if footprint else None

    footprint = estimate(command)
    if found := fit(footprint, ranks):
        return f"This fits, and is chosen if those are left unset: {found.options()}"
    enough = [n for n in MORE_RANKS if is_gpu and n > ranks and fit(footprint, n)]
    ways, backbone = [f"{n} such GPUs (processes={n})" for n in enough[:1]], command.backbone
    lighter = {
        "backbone.mode=lora": replace(backbone, mode="lora"),
        "backbone.mode=frozen": replace(
            backbone, mode="frozen", train_vision=False, lora_rank=BackboneConfig.lora_rank
        ),
    }
    for option, config in lighter.items():
        if backbone.mode not in ("frozen", config.mode):
            ways += [option] * bool(fit(estimate(replace(command, backbone=config)), ranks))
    return f"What fits: {', or '.join(ways or ['more memory, or a smaller backbone or head'])}."


SMALL = 200e6  # parameters of a backbone that a CPU trains without waiting for an estimate
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity(device: torch.device) -> int:
    """One rank's bytes. All of them, free or not, so that a resumed run chooses as it did."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [file.read_text().strip() for file in map(Path, CONTAINER_LIMITS) if file.exists()]
    total = min([int(psutil.virtual_memory().total), *map(int, filter(str.isdigit, limits))])
    return total // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def find_hardware(device: torch.device, ranks: Ranks) -> Hardware:
    """Every rank calls this. The smallest of their devices decides."""
    sizes = ranks.sum(*(capacity(device) * (n == ranks.number) for n in range(ranks.count)))
    return Hardware(ranks.count, min(sizes), device.type == "cuda")


def fit_layout(
    command: TrainCommand, shapes: Shapes, dtype: torch.dtype, hardware: Hardware
) -> tuple[Layout, int | None]:
    """The layout, and the bytes that each rank needs if they were estimated."""
    wanted, batch_size, ranks = Layout.given(command), command.train.batch_size, hardware.ranks
    command.train.parts(ranks)
    small_head = command.policy.rough_size < 2 * SMALL
    if not hardware.is_gpu and small_head and count_parameters(command.backbone) < SMALL:
        return next(layouts(wanted, batch_size, ranks)), None
    estimated = partial(estimate, shapes=shapes, dtype=dtype)
    if (footprint := estimated(command)) is None:
        return cautious(command, ranks), None
    try:
        layout = choose(footprint, wanted, batch_size, ranks, hardware.capacity)
    except DoesNotFit as error:
        advice = remedies(command, estimated, hardware)
        raise DoesNotFit(f"{error}. {advice}", error.need) from error
    return layout, footprint.need(layout, ranks)
