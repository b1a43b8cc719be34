"""What is measured during training."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from experiments.runs.run import Run
from experiments.training.objective import Callback
from octap.formats import digest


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


class Tracker(Callback):
    """Sends each line of `metrics.jsonl` to TensorBoard or Weights & Biases. Close it after."""

    def __init__(self, name: str, out: Path, project: str, on_cpu: bool) -> None:
        self.tracker = _tracker(name, out, project, on_cpu)
        self.tracker.start()

    def on_log(self, row: dict[str, Any]) -> None:
        self.tracker.log(row, step=row["update"])

    def close(self) -> None:
        self.tracker.finish()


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
