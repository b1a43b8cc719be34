"""Chooses the fastest layout that fits the GPUs, or says what would fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from backbones.config import BackboneConfig
from experiments.commands import TrainCommand
from experiments.config import MICRO_BATCH
from experiments.memory.footprint import GB, Footprint, Layout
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
        return footprint and fitting(footprint, Layout(), command.train.batch_size, ranks, capacity)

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
