"""Fits a run to the memory of its devices."""

import os
from functools import partial
from pathlib import Path

import psutil
import torch

from experiments.commands import TrainCommand
from experiments.memory.choice import DoesNotFit, Hardware, cautious, choose, layouts, remedies
from experiments.memory.estimate import count_parameters, estimate
from experiments.memory.footprint import Layout, Shapes
from experiments.ranks import Ranks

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
    if not hardware.is_gpu and count_parameters(command.backbone) < SMALL:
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
