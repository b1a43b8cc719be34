"""Sends a run's logged lines to TensorBoard or Weights & Biases."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from experiments.digests import digest
from experiments.runs import Run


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
