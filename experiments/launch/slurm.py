"""Follows Slurm jobs through `squeue`. submitit asks `sacct`, which not every cluster has."""

import getpass
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from time import monotonic

from submitit import SlurmJob
from submitit.core.core import InfoWatcher

from octap.errors import naming, require
from octap.formats import read_json, write_json

TASKS = "octap-tasks.json"  # in a launch's folder: each task's `work`, by number
FORGOTTEN = "FORGOTTEN"
# A job in any other state may yet be requeued. If it is not, Slurm soon forgets it.
ENDED = ("CANCELLED", "COMPLETED", "FAILED", FORGOTTEN)
PATIENCE = 120  # seconds for a new job to show in the queue


def squeue(*options: str) -> list[str]:
    return ["squeue", f"--user={getpass.getuser()}", "--all", "--array", "--noheader", *options]


class QueueWatcher(InfoWatcher):  # type: ignore[misc]
    def __init__(self, delay_s: int = 60) -> None:
        super().__init__(delay_s)
        self.due: dict[str, float] = {}

    def register_job(self, job_id: str) -> None:
        self.due.setdefault(job_id, monotonic() + PATIENCE)
        super().register_job(job_id)

    def _make_command(self) -> list[str]:
        return squeue("--states=all", "--format=%i %T")

    def read_info(self, string: bytes) -> dict[str, dict[str, str]]:
        listed = (line.partition(" ") for line in string.decode().splitlines())
        known = [*self._info_dict, *(job for job, due in self.due.items() if due < monotonic())]
        states = dict.fromkeys(known, FORGOTTEN) | {job: s for job, _, s in listed}
        return {job: {"State": state} for job, state in states.items()}

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return str(self.get_info(job_id, mode).get("State", "UNKNOWN"))

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in ENDED


def begin(folder: Path, work: list[str]) -> None:
    """Before a launch from this folder is submitted."""
    SlurmJob.watcher = QueueWatcher()
    write_json(folder / TASKS, {"work": work})


def jobs_in(folder: Path) -> list[SlurmJob]:
    names = [file.parent.name for file in folder.glob(".submitit/[0-9]*/*_submitted.pkl")]
    return [SlurmJob(folder / ".submitit/%j", name) for name in names]


def require_not_queued(work: Iterable[str]) -> None:
    """A second job for a run would wait its turn, and then fail or make the first one fail."""
    with naming("cannot read Slurm's queue", (OSError, subprocess.CalledProcessError)):
        listed = subprocess.check_output(squeue("--format=%i %o"), errors="surrogateescape")
    wanted, queued, read = set(work), [], cache(read_json)
    for job, _, script in (line.partition(" ") for line in listed.splitlines()):
        if (file := Path(script).parent.parent / TASKS).is_file():  # or it is another program's
            queued += [job] * (read(file)["work"][int(job.partition("_")[2] or 0)] in wanted)
    require(
        not queued,
        "some of these runs are still in Slurm's queue. Repeat the command once they have ended, "
        f"or first run: scancel {' '.join(queued)}",
    )
