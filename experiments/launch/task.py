"""One run's commands, each in a process of its own, so that no crash reaches another run."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from experiments.runtime.cores import CORES, usable_cores
from experiments.runtime.signals import REQUEUE, TETHERED, Stopped, holding
from octap.console import say
from octap.formats import append_line, read_lines

LINGER = 600  # seconds that a signalled job may take to end
THREADS = (CORES, "OMP_NUM_THREADS", "MKL_NUM_THREADS")
PEER_CHECK = 30  # seconds between looks at other processes' outcomes


@dataclass(frozen=True)
class Task:
    name: str
    steps: list[list[str]]  # arguments of `octap`, run until one fails
    work: str = ""  # equal for tasks that write the same files, however they were spelled


class Neighbours(NamedTuple):
    """What tasks share that run in threads, since only the main thread hears a signal."""

    signals: list[int]
    children: list[subprocess.Popen[str]]
    cores: int  # for each


@dataclass(frozen=True)
class Runner:
    """What a launcher calls, on whichever machine it chose. Outcomes come back as files."""

    tasks: list[Task]
    folder: Path
    processes: int
    slots: list[str]  # where tasks share a machine: the GPUs that each may have
    submitted: bool  # through submitit
    neighbours: Neighbours | None = None

    def side_by_side(self, count: int) -> None:
        """Each on its share of the cores, even the last: threads change a run's rounding."""
        runner = replace(self, neighbours=(shared := Neighbours([], [], usable_cores() // count)))

        def stop() -> None:
            for child in shared.children:
                child.terminate()

        with holding(shared.signals, then=stop), ThreadPoolExecutor(count) as pool:
            list(pool.map(runner, (SimpleNamespace(task=n) for n in range(len(self.tasks)))))

    def __call__(self, config: Any) -> None:
        number, cluster = config.task, self._cluster()
        rank, ranks = int(cluster.get("RANK", 0)), int(cluster.get("WORLD_SIZE", 1))
        outcome = self.folder / f"{number}.{rank}.outcome"
        outcome.unlink(missing_ok=True)  # from before a requeue
        heard = self.neighbours.signals if self.neighbours else None
        with self.slot() as gpus, holding(heard) as signals:
            failure = None
            for step in self.tasks[number].steps:
                if not (failure or signals):
                    failure = self._run(number, rank, step, cluster | gpus, signals)
            if not signals:
                append_line(outcome, {"failure": failure})
            # Only the first rank can requeue the job, so it stays until the others are done.
            while rank == 0 and not signals and len(self._outcomes(number)) < ranks:
                time.sleep(1)
        if signals:
            self._pass_on(signals)

    def failure(self, number: int) -> str | None:
        outcomes = self._outcomes(number)
        if not outcomes or not (self.folder / f"{number}.0.outcome").exists():
            log = self.folder / f"{number}.0.log"
            return f"it was killed or cancelled (see {log if log.exists() else self.folder})"
        # A rank that only lost its peer has less to tell than the peer.
        return min(filter(None, outcomes), key=lambda text: text.startswith("it "), default=None)

    @contextmanager
    def announcing(self, ranks: int) -> Iterator[None]:
        """Says how each task ends, as it does. Submitted jobs print nowhere that a user looks."""

        def watch() -> None:
            left = set(range(len(self.tasks)))
            while not over.wait(PEER_CHECK):
                begun = {int(file.name.split(".")[0]) for file in self.folder.glob("*.outcome")}
                for number in sorted(left & begun):
                    if len(self._outcomes(number)) == ranks:
                        left.remove(number)
                        name, reason = self.tasks[number].name, self.failure(number)
                        say(f"[{name}] Failed: {reason}" if reason else f"[{name}] Finished.")

        over = Event()
        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _outcomes(self, number: int) -> list[str | None]:
        files = self.folder.glob(f"{number}.*.outcome")
        return [row["failure"] for file in files for row in read_lines(file)[-1:]]

    def _run(
        self, number: int, rank: int, step: list[str], variables: dict[str, str], signals: list[int]
    ) -> str | None:
        """Why the step failed, if it did."""
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        torchrun += [f"--nproc-per-node={self.processes}", f"--shutdown-timeout={LINGER}"]
        wrapper = torchrun if self.processes > 1 else []
        log, reason, last = self.folder / f"{number}.{rank}.log", None, ""
        with (
            log.open("a", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                [sys.executable, *wrapper, "-m", "octap", *step],
                env=os.environ | variables | {"PYTHONSAFEPATH": "1", TETHERED: "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as child,
            holding(signals, then=child.terminate),
        ):
            assert child.stdout
            if self.neighbours:
                self.neighbours.children.append(child)
            if signals:  # which came as it started
                child.terminate()
            if self.submitted and step[0] == "train":
                Thread(target=self._end_with_peers, args=(number, child), daemon=True).start()
            for line in filter(str.strip, child.stdout):
                file.write(line)
                say(f"[{self.tasks[number].name}] {(last := line.rstrip())}")
                if line.startswith("octap: "):
                    reason = reason or last.removeprefix("octap: ")
            code = child.wait()
        if code == 0:
            return None
        time.sleep(0.5)  # Slurm signals every process, and may have reached the child first
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"failed: {last}"
        return f"{reason or f'it {ending}'} (see {log})"

    def _end_with_peers(self, number: int, child: subprocess.Popen[str]) -> None:
        """A rank that waits for a failed one would hold its GPU until NCCL gives up."""
        while child.poll() is None:
            time.sleep(PEER_CHECK)
            if any(self._outcomes(number)):
                child.kill()

    def _cluster(self) -> dict[str, str]:
        """The variables that torchrun would set, where submitit started several tasks."""
        if not self.submitted:
            return {}
        from submitit.helpers import TorchDistributedEnvironment

        job = TorchDistributedEnvironment()
        names = ("master_addr", "master_port", "rank", "world_size", "local_rank")
        return {name.upper(): str(getattr(job, name)) for name in names}

    @contextmanager
    def slot(self) -> Iterator[dict[str, str]]:
        for number, gpus in cycle(enumerate(self.slots)):
            with suppress(Timeout), FileLock(self.folder / f"slot-{number}.lock", timeout=0.1):
                yield {"CUDA_VISIBLE_DEVICES": gpus}
                return
        yield dict.fromkeys(THREADS, str(self.neighbours.cores)) if self.neighbours else {}

    def _pass_on(self, signals: list[int]) -> None:
        """Once the checkpoint is safe."""
        if not self.submitted:
            raise Stopped(signals[0])
        if REQUEUE in signals:
            signal.raise_signal(REQUEUE)  # submitit's handler requeues, and ends the first rank
        if "SLURM_JOB_ID" in os.environ:
            time.sleep(LINGER)  # a job that ended by itself would not be requeued
        sys.exit(128 + signals[0])  # with no result, which would mark the job as done
