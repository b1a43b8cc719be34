"""A run's state and progress, from its files and locks alone. It writes nothing."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from experiments.config.commands import EvalCommand
from experiments.config.options import Job, Options
from experiments.launch.logs import Launches
from experiments.runs.attempts import Attempt, count_played, read_attempts
from experiments.runs.run import METRICS, RUN_FILE, Run
from experiments.runs.study import PlannedCondition
from experiments.runtime.files import is_locked, modified
from experiments.study.tally import (
    Tally,
    evaluations,
    is_playing,
    planned_job,
    tally_begun,
    tally_planned,
)
from octap.errors import OctapError, first_line

WAITING, RUNNING, FAILED, DONE = STATES = "waiting", "running", "failed", "done"
TAIL = 2**14  # bytes of metrics.jsonl: the last few dozen lines at most
RECENT = 5  # lines, over which the speed is taken
KILLED = "it was killed, or ended without saying why"


@dataclass
class Progress:
    state: str = WAITING
    trained: bool = False
    update: int = 0
    updates: int | None = None
    kept: int = 0  # the update that it would carry on from
    episode: int = 0
    episodes: int | None = None  # 0 where no evaluation is planned or begun
    update_seconds: float | None = None
    episode_seconds: float | None = None
    reason: str | None = None
    log: Path | None = None

    @property
    def doing(self) -> str:
        """Such as "update 20 of 100"."""
        if not self.trained and self.updates:
            return f"update {self.update:,} of {self.updates:,}"
        if self.trained and self.episodes:
            return f"episode {self.episode:,} of {self.episodes:,}"
        if self.trained:
            return f"episode {self.episode:,}" if self.episode else "trained"
        return "starting" if self.state == RUNNING else ""


class Watcher:
    """Looks at many runs, and reads once what they share."""

    def __init__(self) -> None:
        self.launches, self.jobs = Launches(), dict[str, Job[EvalCommand]]()

    @cached_property
    def options(self) -> Options:
        return Options("eval")

    def look(self, folder: Path, planned: PlannedCondition | None = None) -> Progress:
        """A study's run is done once it has the `planned` evaluation; another, once trained."""
        now = Progress(episodes=None if planned else 0)
        try:
            self._fill(now, folder, planned)
        except (OctapError, OSError) as error:  # one damaged run hides no other
            now.state, now.reason = FAILED, first_line(error)
        return now

    def _fill(self, now: Progress, folder: Path, planned: PlannedCondition | None) -> None:
        # The locks come first, so that a run which ends meanwhile does not seem killed.
        attempts = read_attempts(folder)
        live = [attempt for attempt in attempts if attempt.live]
        playing = next(filter(is_playing, begun := evaluations(folder)), None)
        busy = bool(live or playing) or is_locked(folder / ".lock")
        now.trained, tally = (folder / "policy").exists(), None
        if (folder / RUN_FILE).exists():
            run = Run.read(folder)
            now.trained |= bool(run.policy and begun)  # results may be kept without the weights
            _read_training(now, folder, run)
            tally = tally_planned(folder, self._job(planned)) if planned else None
            if playing and not (tally and tally.folder == playing):
                tally = tally_begun(playing, run)
            elif begun and not tally:
                tally = tally_begun(begun[0], run)
        if tally:
            now.episode, now.episodes = tally.done, tally.planned
            fresh = count_played(folder) - min(a.played for a in live) if live else tally.done
            now.episode_seconds = tally.seconds / fresh if fresh > 0 and tally.seconds else None
        if busy:
            now.state, now.kept = RUNNING, now.update
        elif now.trained and tally and tally.whole:
            now.state = DONE
        else:
            step = "eval" if now.trained else "train"
            _explain(now, folder, tally, [each for each in attempts if each.command == step])
        if now.state != DONE:
            self._ask_launcher(now, folder, tally, attempts)

    def _job(self, planned: PlannedCondition) -> Job[EvalCommand]:
        if (key := repr([planned.evaluation, planned.splits])) not in self.jobs:
            self.jobs[key] = planned_job(self.options, planned)
        return self.jobs[key]

    def _ask_launcher(
        self, now: Progress, folder: Path, tally: Tally | None, attempts: list[Attempt]
    ) -> None:
        """It has the log, saw what killed a process, and may have queued the run again."""
        if not (launch := self.launches.newest(folder)):
            return
        if launch.latest < max((attempt.began for attempt in attempts), default=0) - 1:
            return  # the command was repeated by hand since
        now.log = launch.log
        worked = max(modified(folder / METRICS), tally.latest if tally else 0)
        if now.state == RUNNING or launch.latest < worked:
            return
        if failure := launch.failure:
            now.state, now.reason = FAILED, failure if now.reason in (None, KILLED) else now.reason
        elif not now.log and now.state == FAILED:
            now.state, now.reason = WAITING, f"queued again, after: {now.reason}"


def _read_training(now: Progress, folder: Path, run: Run) -> None:
    rows = []
    with suppress(FileNotFoundError), (folder / METRICS).open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - TAIL))
        for line in file.readlines()[-RECENT:]:
            with suppress(ValueError):  # the first or the last may be cut off
                rows += [row] if isinstance(row := json.loads(line), dict) else []
    saved = [int(each.name) for each in folder.glob("checkpoints/*") if each.name.isdecimal()]
    now.updates = run.settings["train.updates"]
    now.kept = run.settings["train.updates"] if now.trained else max(saved, default=0)
    now.update = max([now.kept, *(row.get("update", 0) for row in rows)])
    if rates := [row["samples_per_s"] for row in rows if row.get("samples_per_s")]:
        now.update_seconds = run.settings["train.batch_size"] / median(rates)


def _explain(now: Progress, folder: Path, tally: Tally | None, attempts: list[Attempt]) -> None:
    """Why no process is working on a run that may lack something."""
    # The first rank to fail has the reason. The others only lost their peer.
    ended = sorted((each for each in attempts if each.ended), key=lambda each: each.ended or 0)
    failure = next((each.failure for each in ended if each.failure), None)
    if failure or (not ended and tally and tally.error):
        now.state, now.reason = FAILED, failure or (tally.error if tally else None)
    elif len(ended) < len(attempts):
        now.state, now.reason = FAILED, KILLED
    elif ended:
        now.reason = "it was stopped; the same command carries on"
    elif not now.trained:
        now.state, now.reason = (FAILED, KILLED) if now.updates else (WAITING, None)
    elif not tally:
        now.state = DONE
    elif any(tally.folder.glob("shard-*")):
        now.reason = "some shards have yet to be played"
    elif tally.latest:
        now.state, now.reason = FAILED, KILLED
