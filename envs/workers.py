"""Simulators in worker processes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from envs import gpus
from octap.errors import OctapError

ATTEMPTS = 3  # at one episode, each in a new process
STARTING = 300  # seconds more for a new process's first reply
RECYCLE_AFTER = 200  # episodes; this bounds what leaks on a GPU, which is not measured
RECYCLE_GROWTH = 2e9  # bytes beyond what the first episode needed

# Workers are the parallelism, so each keeps to one thread (Mesa counts its extra ones).
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


class SimulatorFault(OctapError):
    """It raised an error, died or hung. That says nothing about the policy."""


@dataclass(frozen=True)
class SimulatorSpec:
    """A package folder whose `make_simulator(**options)` returns an object with these methods.

    - `reset(episode)` and `step(chunk)` return `done`, `success`, `steps` and, at least until the
      episode is done, `observation`.
    - `record_video(episode, actions)`, if it is `deterministic`, replays an episode:
      `frames` and `success`.
    - `demonstrate(episode)`, where there is an expert, returns `images`, `state`, `actions` and
      `success`.

    Its `versions`, if it has any, go into each record.
    """

    folder: Path
    options: dict[str, Any]
    python: str | None = None
    deterministic: bool = False  # and a reset costs about as much as a step
    workers: int = 16  # the most to start by default
    timeout: float = 600  # seconds to wait for one reply
    judges_chunks: bool = False  # so `step` is told, by a second argument, of a part that ends none
    egl: bool = False  # it draws with MuJoCo, and has no use for CUDA


class Worker:
    """One simulator. `send` returns at once, so several workers run side by side."""

    versions: dict[str, str] | None  # of its libraries, once it has started
    fault: SimulatorFault | None
    episodes: int
    usual_size: int
    deadline: float

    def __init__(self, spec: SimulatorSpec) -> None:
        self.spec = spec
        self._start()

    def send(self, method: str, *arguments: Any) -> None:
        self._post((method, arguments))

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def ready(self) -> bool:
        """Whether `receive` would return or raise at once."""
        if self.fault:
            return True
        if self.versions is None and self.connection.poll():
            try:
                self.versions = self._read()
            except SimulatorFault as fault:
                self.fault = fault
                return True
            self.deadline = time.monotonic() + self.spec.timeout
        answered = self.versions is not None and self.connection.poll()
        return answered or self.process.poll() is not None or time.monotonic() > self.deadline

    def wait_until_started(self) -> None:
        self._wait_for_message()
        self.versions = self._read()

    def receive(self) -> Any:
        wait_for_any([self])
        if self.fault:
            raise self.fault
        self._wait_for_message()
        self.deadline = time.monotonic() + self.spec.timeout  # for a call that is queued
        return self._read()

    def recycle(self) -> None:
        """Between episodes: starts afresh if the process is old, or has grown."""
        self.episodes += 1
        if self.episodes > 1:
            with suppress(psutil.NoSuchProcess):
                size = psutil.Process(self.process.pid).memory_info().rss
                self.usual_size = self.usual_size or size
                if self.episodes > RECYCLE_AFTER or size > self.usual_size + RECYCLE_GROWTH:
                    self.restart()

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        assert self.process.stdin
        if not self.process.stdin.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)  # with any planner that it started
            self.process.wait()
            for resource in (self.process.stdin, self.connection, self.log, self.seat):
                resource.close()

    def _start(self) -> None:
        self.versions = self.fault = None
        self.episodes = self.usual_size = 0
        self.connection, theirs = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        main, python = Path(__file__).with_name("worker_main.py"), self.spec.python
        line = [python or sys.executable, str(main), str(self.spec.folder), str(theirs.fileno())]
        self.seat = ExitStack()
        gpu = self.seat.enter_context(gpus.seat())
        with theirs:
            try:
                self.process = subprocess.Popen(
                    line + ["egl"] * self.spec.egl,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,  # never written: its end tells that we have ended
                    stdout=self.log,
                    stderr=self.log,
                    env=os.environ | ONE_THREAD | gpu | {"PYTHONHASHSEED": "0"},
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
            except OSError as error:
                self.seat.close()
                raise OctapError(f"cannot run the simulator's Python: {error}") from error
        self._post(self.spec.options)

    def _post(self, message: Any) -> None:
        starting = STARTING if self.versions is None else 0
        self.deadline = time.monotonic() + self.spec.timeout + starting
        with suppress(ConnectionError):  # `receive` reports a dead worker, with its output
            self.connection.send(message)

    def _wait_for_message(self) -> None:
        while not self.connection.poll(0.05):
            if self.process.poll() is not None and not self.connection.poll():
                raise self._death()
            if time.monotonic() > self.deadline:
                raise SimulatorFault(f"the simulator gave no answer in {self.spec.timeout:g} s")

    def _read(self) -> Any:
        try:
            worked, reply = self.connection.recv()
        except (EOFError, OSError) as error:
            raise self._death() from error
        if not worked:
            raise SimulatorFault(f"the simulator {reply}")
        return reply

    def _death(self) -> SimulatorFault:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - 1500))
        last_words = self.log.read().decode(errors="replace")
        return SimulatorFault(
            f"the simulator died with exit code {self.process.returncode}:\n{last_words}"
        )


def wait_for_any(workers: list[Worker]) -> list[Worker]:
    """Those of the workers that have answered, died or run out of time; at least one."""
    while not (ready := [worker for worker in workers if worker.ready()]):
        wait([worker.connection for worker in workers], timeout=0.2)
    return ready


@contextmanager
def start_workers(spec: SimulatorSpec, count: int) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(spec))) for _ in range(count)]
        for worker in workers:
            worker.wait_until_started()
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
