"""A command's jobs: in this process in turn, or through a launcher if one is named."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.config.arguments import split_argument
from experiments.config.options import Job, Options
from experiments.config.settings import label, result_settings
from experiments.launch.launcher import Launcher, is_for_launcher
from experiments.launch.task import Task
from octap.console import say
from octap.errors import explain, require_no_failures


def sweep(
    options: Options, arguments: list[str], multirun: bool, run: Callable[[Job[Any]], None]
) -> None:
    launches = options.command in ("train", "eval")
    given = dict(map(split_argument, arguments))
    theirs = {key: value for key, value in given.items() if launches and is_for_launcher(key)}
    jobs = options.jobs([f"{k}={v}" for k, v in given.items() if k not in theirs], multirun)
    if multirun and options.command == "train":
        for job in jobs:  # so that a report sees the seeds that never started
            Path(job.config.out).mkdir(parents=True, exist_ok=True)
    if theirs:
        launcher, (tasks, logs) = Launcher(theirs), _tasks(options.command, jobs, multirun)
        launcher.require_not_queued(tasks)
        require_no_failures(launcher.run(tasks, logs), len(tasks))
    elif len(jobs) == 1:
        run(jobs[0])
    else:
        failures = {}
        for job, name in zip(jobs, _names(jobs), strict=True):
            try:
                run(job)
            except Exception as error:  # whatever one run does, the others go on
                failures[name] = explain(error)
                say(f"Failed: {failures[name]}")
            gc.collect()  # a model holds cycles, and would otherwise stay on the GPU
        require_no_failures(failures, len(jobs))


def _tasks(command: str, jobs: list[Job[Any]], multirun: bool) -> tuple[list[Task], Path]:
    """With the folder for their logs, which is hidden where it lies in a run's."""
    if command == "train":
        out = Path(jobs[0].config.out)
        tasks = [
            Task(Path(job.config.out).name, [job.line], str(Path(job.config.out).resolve()))
            for job in jobs
        ]
        return tasks, out.parent / "logs" if multirun else out / ".logs"
    from experiments.runs.run import finished_runs

    top = Path(jobs[0].config.run)
    runs = finished_runs(top)
    return [
        Task(
            f"{folder} {name}".strip(),
            [[*job.line, f"run={folder}"]],
            f"{folder.resolve()} {label(result_settings(job.changes))} {job.config.eval.share}",
        )
        for job, name in zip(jobs, _names(jobs), strict=True)
        for folder in runs
    ], top / (".logs" if top in runs else "logs")


def _names(jobs: list[Job[Any]]) -> list[str]:
    """What sets each apart."""
    shared = set.intersection(*(set(job.line) for job in jobs))
    return [
        " ".join(text for text in job.line if text not in shared and not text.startswith("out="))
        for job in jobs
    ]
