"""Simulators in worker processes."""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from octap.errors import OctapError

PATIENCE = 600  # seconds to wait for one reply

# Workers are the parallelism, so each keeps to one thread (Mesa counts its extra ones).
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


@dataclass(frozen=True)
class SimulatorSpec:
    """A package folder whose `make_simulator(**options)` returns an object with these methods.

    - `reset(episode)` and `step(chunk)` return `done`, `success`, `steps` and, until the episode
      is done, `observation`.
    - `film(episode, actions)` replays an episode, and returns `frames` and `success`.
    - `demonstrate(episode)`, where there is an expert, returns `images`, `state`, `actions` and
      `success`.
    """

    folder: Path
    options: dict[str, Any]


class Worker:
    """One simulator. `send` returns at once, so several workers run side by side."""

    def __init__(self, spec: SimulatorSpec, python: str | None) -> None:
        self.connection, theirs = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the worker
        main = Path(__file__).with_name("worker_main.py")
        with theirs:
            try:
                self.process = subprocess.Popen(
                    [python or sys.executable, main, spec.folder, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=self.log,
                    stderr=self.log,
                    env=os.environ | ONE_THREAD | {"PYTHONHASHSEED": "0"},
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
            except OSError as error:
                raise OctapError(f"cannot run the simulator's Python: {error}") from error
        self._post(spec.options)

    def send(self, method: str, *arguments: Any) -> None:
        self._post((method, arguments))

    def receive(self) -> Any:
        try:
            if not self.connection.poll(PATIENCE):
                raise OctapError(f"the simulator gave no answer in {PATIENCE} s")
            worked, reply = self.connection.recv()
        except (EOFError, ConnectionError) as error:
            code = self.process.wait()
            self.log.seek(0)
            last_words = self.log.read()[-1500:].decode(errors="replace")
            raise OctapError(f"the simulator died with exit code {code}:\n{last_words}") from error
        if not worked:
            raise OctapError(f"the simulator {reply}")
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        self.log.close()

    def _post(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` reports a dead worker, with its output
            self.connection.send(message)


@contextmanager
def start_workers(
    spec: SimulatorSpec, count: int, python: str | None = None
) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(spec, python))) for _ in range(count)]
        for worker in workers:
            worker.receive()
        yield workers


def call_each[T](
    workers: list[Worker], method: str, arguments: Iterable[T]
) -> Iterator[tuple[T, Any]]:
    """Each argument with its result, in order. A worker always has its next call waiting."""
    pending: deque[tuple[T, Worker]] = deque()
    for argument, worker in zip(arguments, cycle(workers)):
        worker.send(method, argument)
        pending.append((argument, worker))
        if len(pending) == 2 * len(workers):
            argument, worker = pending.popleft()
            yield argument, worker.receive()
    for argument, worker in pending:
        yield argument, worker.receive()
