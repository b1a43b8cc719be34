"""Finds what the launchers did with a run, among their logs."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from experiments.launch.task import Runner, Task
from experiments.runtime.files import modified
from octap.errors import OctapError
from octap.formats import read_json, write_json

TASKS = "octap-tasks.json"  # in a launch's folder: each task's `work`, by number
SHARD = re.compile(r" \S* \(\d+, \d+\)$")  # follows the run, in an evaluation's `work`


@dataclass(frozen=True)
class Launch:
    folder: Path
    number: int  # of the run's task

    @property
    def log(self) -> Path | None:
        """None until the task has begun."""
        return log if (log := self.folder / f"{self.number}.0.log").exists() else None

    @property
    def latest(self) -> float:
        """When it last did anything for the task."""
        own = (self.folder / f"{self.number}.0.{ending}" for ending in ("log", "outcome"))
        return modified(self.folder / TASKS, *own)

    @property
    def failure(self) -> str | None:
        if not (self.folder / f"{self.number}.0.outcome").exists():
            return None
        reason = Runner([], self.folder, 1, [], False).failure(self.number)
        return reason and reason.rsplit(" (see ", 1)[0]


def list_tasks(folder: Path, tasks: list[Task]) -> None:
    """Logs are named by number, so this is all that ties them to runs."""
    write_json(folder / TASKS, {"work": [task.work for task in tasks]})


class Launches:
    def __init__(self) -> None:
        self.read: dict[Path, dict[str, Launch]] = {}  # runs share their folders of logs

    def newest(self, run: Path) -> Launch | None:
        """Of the run alone, or of its sweep or study."""
        places = [run / ".logs", *(above / "logs" for above in run.absolute().parents[:3])]
        name = str(run.resolve())
        found = [launch for logs in places if (launch := self._by_run(logs).get(name))]
        return max(found, key=lambda launch: modified(launch.folder / TASKS), default=None)

    def _by_run(self, logs: Path) -> dict[str, Launch]:
        if logs not in self.read:
            self.read[logs] = {}
            for file in sorted(logs.glob(f"*/{TASKS}"), key=modified):
                with suppress(OctapError, KeyError):
                    for number, work in enumerate(read_json(file)["work"]):
                        self.read[logs][SHARD.sub("", work)] = Launch(file.parent, number)
        return self.read[logs]
