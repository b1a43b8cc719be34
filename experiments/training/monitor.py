"""What is measured during training."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from experiments.runs.run import Run
from experiments.runtime.digests import digest
from policy.heads.layers import Attention
from policy.policy import Policy

WATCHED = 16  # rows of a micro-batch whose attention is measured


class Meter:
    """Times the work since the last logged line, and how much of it was waiting for data."""

    def __init__(self) -> None:
        self.start, self.waited, self.samples = time.perf_counter(), 0.0, 0

    def waiting_for[T](self, items: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    def read(self) -> dict[str, float]:
        elapsed = time.perf_counter() - self.start
        rates = {"samples_per_s": self.samples / elapsed, "data_wait_share": self.waited / elapsed}
        self.start, self.waited, self.samples = time.perf_counter(), 0.0, 0
        return rates


@contextmanager
def entropies(policy: Policy, wanted: bool) -> Iterator[dict[str, float]]:
    """Filled by the next forward pass. Near 0, attention has collapsed onto single keys."""
    found: dict[str, float] = {}

    def measure(name: str, layer: Attention, inputs: tuple[Tensor | None, ...]) -> None:
        if name not in found:
            rows: list[Any] = [x if x is None else x[:WATCHED] for x in inputs]
            found[name] = float(layer.entropy(rows[0], rows[1], rows[3]))

    owners = {
        "resampler_entropy": policy.head.conditioner.resampler,
        "first_block_entropy": policy.head.dit.blocks[0],
    }
    with ExitStack() as hooks:
        for name, owner in owners.items():
            if wanted and owner is not None:
                layer = owner.get_submodule("attend")
                hooks.enter_context(layer.register_forward_pre_hook(partial(measure, name)))
        yield found


@contextmanager
def tracking(
    names: list[str], out: Path, project: str, on_cpu: bool
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that sends a line of `metrics.jsonl` to each of these trackers."""
    trackers = [_tracker(name, out, project, on_cpu) for name in names]

    def send(row: dict[str, Any]) -> None:
        for tracker in trackers:
            tracker.log(row, step=row["update"])

    with ExitStack() as stack:
        for tracker in trackers:
            tracker.start()
            stack.callback(tracker.finish)
        yield send


def _tracker(name: str, out: Path, project: str, on_cpu: bool) -> Any:
    from accelerate import PartialState
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    PartialState(cpu=on_cpu)  # its trackers refuse to log without one
    if name == "tensorboard":
        return TensorBoardTracker("tensorboard", out)
    run = Run.read(out)
    return WandBTracker(
        project,
        id=digest([run.settings, run.contents, str(out.resolve())]),  # a resumed run carries on
        resume="allow",
        name=f"{run.settings['backbone.name']} seed={run.settings['seed']}",
        group=run.training,
        config=run.settings,
        dir=out,
    )
