"""`octap eval`: a run's policy in closed loop, one record for each episode."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from backbones import hardware
from envs.benchmark import SimulatedBenchmark
from envs.workers import ATTEMPTS
from experiments.config.arguments import to_arguments
from experiments.config.commands import EvalCommand
from experiments.config.options import Job, Options
from experiments.config.settings import result_settings
from experiments.evaluation.closed_loop import closed_loop
from experiments.evaluation.folder import Evaluation
from experiments.evaluation.held_out import held_out_error
from experiments.runs.integrity import require_unchanged
from experiments.runs.records import CHANGE_THE_TEST, FINAL_UPDATE, FORMAT_VERSION, SNAPSHOT, Record
from experiments.runs.run import digest_policy, finished_runs
from experiments.runs.study import planned_for
from experiments.runtime.distributed import Ranks
from octap.console import Row, counted, print_table, say
from octap.errors import OctapError, explain, require, require_no_failures


def print_scores(job: Job[EvalCommand]) -> None:
    rows: list[Row] = []
    try:
        evaluate(job, rows)
    finally:
        if rows:
            print_table(rows, job.config.format)


def evaluate(job: Job[EvalCommand], rows: list[Row]) -> None:
    """Evaluates a run, or every run under a folder. `rows` gets the scores, even if some fail.

    Under torchrun, each rank takes a shard.
    """
    top, ranks, failures = Path(job.config.run), Ranks.here(), {}
    require(
        ranks.count == 1 or job.config.eval.shard is None,
        "each rank takes a shard itself; leave out eval.shard",
    )
    for folder in (runs := finished_runs(top)):
        name = {} if folder == top else {"run": str(folder.relative_to(top))}
        try:
            own = _with_its_studys(job, folder)
            command = replace(
                own.config, run=str(folder), device=str(ranks.device(own.config.device))
            )
            scores, errors = evaluate_run(command, own.changes, ranks)
            rows += [name | row for row in scores]
            require_no_errors(errors)
        except OctapError as error:
            failures[str(folder)] = explain(error)
    require_no_failures(failures, len(runs))


def _with_its_studys(job: Job[EvalCommand], run: Path) -> Job[EvalCommand]:
    """A study's run is evaluated as the study does it, but for the options that are given."""
    if not (planned := planned_for(run)):
        return job
    # Only what affects the result: a stored file never names a program to run.
    settings = result_settings(planned.evaluation) | {"eval.splits": planned.splits}
    settings.pop("eval.env", None)
    given = [text for text in job.line[1:] if not text.startswith("--config-dir")]
    return Options("eval", job.config_dir).jobs([*to_arguments(settings), *given])[0]


def require_no_errors(errors: list[Record]) -> None:
    if errors:
        last = errors[-1]
        raise OctapError(
            f"{counted(len(errors), 'episode')} failed {ATTEMPTS} times, and a split with one has "
            f"no score. The same command tries again. In episode {last['episode']} of "
            f"{last['task']}, {last['error']}"
        )


def evaluate_run(
    command: EvalCommand, changes: dict[str, Any], ranks: Ranks
) -> tuple[list[Row], list[Record]]:
    """A row for each split, and the records of episodes that could not be rolled out."""
    final = Evaluation(command, changes)
    require_unchanged(final.policy, final.run)
    if (final.config.execute or 0) % (stride := final.run.settings["data.stride"]):
        say(
            f"This run trained on one frame in {stride}, and is asked every "
            f"{final.config.execute} steps, so at moments that it has not seen."
        )
    earlier = final.of_snapshots()
    rows, errors = _evaluate_policy(command, final, ranks)
    if command.eval.checkpoints:
        rows = [{"checkpoint": "final"} | row for row in rows]
    for evaluation in earlier:
        if errors:  # the machine may be at fault
            break
        say(f"Scoring the policy of update {evaluation.update}.")
        scores, errors = _evaluate_policy(command, evaluation, ranks)
        rows += [{"checkpoint": str(evaluation.update)} | row for row in scores]
    return rows, errors


def _evaluate_policy(
    command: EvalCommand, evaluation: Evaluation, ranks: Ranks
) -> tuple[list[Row], list[Record]]:
    run, benchmark = evaluation.run, evaluation.benchmark
    command = replace(command, eval=evaluation.config)
    dtype = hardware.pick_acting(command.device, command.eval.precision)[1]
    identity = {
        "format_version": FORMAT_VERSION,
        "benchmark": benchmark.name,
        "backbone": run.settings["backbone.name"],
        "variant": evaluation.variant,
        "settings": evaluation.settings,
        "seed": run.settings["seed"],
        "training": run.training,
        "weights": run.policy,
        "precision": [run.precision, hardware.precision_name(dtype)],
    }
    if evaluation.update is not None:
        identity |= {SNAPSHOT: evaluation.update, FINAL_UPDATE: run.settings["train.updates"]}
        identity["weights"] = digest_policy(evaluation.policy)
    for key, usual in CHANGE_THE_TEST.items():  # the variant may name only a group's file
        if (value := getattr(command.eval, key)) != usual:
            identity[key] = value
    if isinstance(benchmark, SimulatedBenchmark):
        apart = command.eval.shard or ranks.on_several_nodes
        require(
            not (apart and benchmark.searches_seeds) or command.eval.seeds_dir,
            "shards and nodes must have the same scenes; give them one eval.seeds_dir=FOLDER",
        )
        share = (ranks.number + 1, ranks.count) if ranks.count > 1 else command.eval.share
        return closed_loop(command, benchmark, evaluation, identity, share)
    # This is quick enough for one rank.
    return [held_out_error(command, evaluation, identity)] if ranks.is_main else [], []
