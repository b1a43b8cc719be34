"""`octap demo`: collect, train, evaluate and report. Each stage resumes."""

import time
from dataclasses import asdict, fields, replace
from pathlib import Path

from backbones.hardware import pick, pick_acting
from envs.benchmark import Provenance
from envs.registry import get_benchmark
from envs.tabletop.benchmark import Tabletop
from experiments.config.commands import CollectCommand, DemoCommand, EvalCommand, TrainCommand
from experiments.config.options import Job
from experiments.data.collect import collect
from experiments.evaluation.episodes import plan_tasks
from experiments.evaluation.evaluate import print_scores
from experiments.report.page import report
from experiments.runs.run import earlier_run
from experiments.training.train import train
from octap.console import say
from octap.errors import OctapError


def demo(job: Job[DemoCommand]) -> None:
    """Seeds given the same `out` share its dataset and its report."""
    command, changes = job.config, job.changes
    start, out = time.monotonic(), Path(command.out)
    data = replace(command.data, root=command.data.root or str(out / "data"))
    run = str(out / f"seed={command.seed}")
    shared = {entry.name: getattr(command, entry.name) for entry in fields(TrainCommand)}
    training = replace(TrainCommand(**shared), data=data, out=run)

    # Refuse now what a later stage would refuse minutes from now.
    earlier_run(training)
    pick(command.device, command.train.precision)
    pick_acting(command.device, command.eval.precision)
    benchmark = get_benchmark(asdict(command.benchmark))
    if not isinstance(benchmark, Tabletop):
        raise OctapError(f"{benchmark.name} has no scripted expert; use `octap train`")
    tasks = command.collect.tasks or list(benchmark.default_tasks)
    plan_tasks(benchmark, command.eval, Provenance(tasks, command.collect.randomised))

    def section(key: str) -> str:
        return key.partition(".")[0]

    collect(Job(CollectCommand(command.benchmark, command.eval, command.collect, data.root)))
    train(
        Job(training, {k: v for k, v in changes.items() if section(k) not in ("collect", "eval")})
    )
    print_scores(
        Job(
            EvalCommand(command.eval, command.device, run, format=command.format),
            {k: v for k, v in changes.items() if section(k) == "eval"},
        )
    )
    report(out)
    say(f"Done in {(time.monotonic() - start) / 60:.1f} minutes.")
