"""`octap eval`: a run's policy in closed loop, one record for each episode."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from backbones import hardware
from envs.benchmark import Episode, SimulatedBenchmark
from envs.registry import get_benchmark
from envs.video import write_video
from envs.workers import ATTEMPTS, start_workers
from experiments.config import EvalCommand, EvalConfig, chosen, usable_cores
from experiments.episode_plan import installation, plan_episodes, plan_tasks, protocol
from experiments.files import exclusive, find_files, short_name
from experiments.held_out import held_out_error
from experiments.records import FORMAT_VERSION, RECORDS, Record, read_records
from experiments.report.summary import as_row, summarise
from experiments.rollouts import Rollout, play
from experiments.runs import Run, bearing, digest_policy, find_runs, label
from octap.console import print_table, progress, say
from octap.errors import require
from octap.formats import append_line, staged, write_lines
from policy.policy import Policy

HOPELESS = 5  # errors before a single episode has ended

type Row = dict[str, Any]


def evaluate(command: EvalCommand, changes: dict[str, Any]) -> None:
    """Evaluates a run, or every run under a folder."""
    top = Path(command.run)
    runs = find_runs(top)
    require(runs, f"{top} is not a training run, and holds none")
    for place in runs:
        require(
            (place / "policy").is_dir(),
            f"{place} has not finished training; repeat its `octap train` command",
        )
    rows, errors = [], list[Record]()
    for place in runs:
        name = {} if place == top else {"run": str(place.relative_to(top))}
        scores, failed = evaluate_run(replace(command, run=str(place)), changes)
        rows += [name | row for row in scores]
        errors += failed
    print_table(rows, command.format)
    require_no_errors(errors)


def require_no_errors(errors: list[Record]) -> None:
    for record in errors[-1:]:
        require(
            False,
            f"{len(errors)} episodes failed {ATTEMPTS} times, so their splits have no score. The "
            "same command tries them again. In episode {episode} of {task}, {error}".format(
                **record
            ),
        )


def evaluate_run(command: EvalCommand, changes: dict[str, Any]) -> tuple[list[Row], list[Record]]:
    """A row for each split, and the records of episodes that could not be played.

    Each choice of settings has its own folder and variant, so that two never pool.
    """
    run_folder = Path(command.run)
    run = Run.read(run_folder)
    require(
        digest_policy(run_folder / "policy") == run.policy,
        f"{run_folder / 'policy'} was changed after training, and is no longer this run's",
    )
    dtype = hardware.pick_dtype(command.eval.precision, hardware.pick_device(command.device))
    benchmark, changes = get_benchmark(run.section("benchmark")), bearing(changes)
    if isinstance(benchmark, SimulatedBenchmark):
        command = replace(command, eval=_plainest(command.eval, benchmark, run))
        for key in ("tasks", "episodes", "execute"):
            changes[f"eval.{key}"] = getattr(command.eval, key)
    changes = {key: value for key, value in changes.items() if value is not None}
    folder = run_folder / "eval" / short_name(label(changes).replace("eval.", "") or "default")
    identity = {
        "format_version": FORMAT_VERSION,
        "benchmark": benchmark.name,
        "backbone": run.settings["backbone.name"],
        "variant": ",".join(filter(None, [run.variant, label(changes)])),
        "seed": run.settings["seed"],
        "training": run.training,
        "weights": run.policy,
        "precision": [run.precision, str(dtype).removeprefix("torch.")],
    }
    if isinstance(benchmark, SimulatedBenchmark):
        return _closed_loop(command, benchmark, run, identity, folder)
    return [held_out_error(command, run, identity, folder)], []


def _plainest(config: EvalConfig, benchmark: SimulatedBenchmark, run: Run) -> EvalConfig:
    """Drops what only spells out a default, so that it names no variant of its own."""
    horizon, whole = run.settings["policy.horizon"], replace(config, tasks=None)
    require((config.execute or 1) <= horizon, f"eval.execute cannot exceed the horizon, {horizon}")
    same = plan_tasks(benchmark, config, run.provenance) == plan_tasks(
        benchmark, whole, run.provenance
    )
    return replace(
        config,
        tasks=None if same else chosen("task", config.tasks or (), benchmark.tasks),
        episodes=None if config.episodes == benchmark.episodes else config.episodes,
        execute=None if config.execute == horizon else config.execute,
    )


def _closed_loop(
    command: EvalCommand, benchmark: SimulatedBenchmark, run: Run, identity: Record, folder: Path
) -> tuple[list[Row], list[Record]]:
    config = command.eval
    plan = plan_episodes(benchmark, config, run.provenance)
    if run.randomised and "clean2random" in benchmark.splits and config.splits is None:
        say("Leaving out clean2random: this run trained on randomised scenes.")
    common = {
        split: identity
        | {"split": split, "planned": len(listed), "protocol": protocol(benchmark, config, listed)}
        for split, listed in plan.items()
    }
    number, shards = config.share
    own = folder / f"shard-{number}-of-{shards}" if shards > 1 else folder
    mine = [episode for listed in plan.values() for episode in listed][number - 1 :: shards]
    with exclusive(own / ".lock", own):
        records = _earlier_records(folder, common)
        done = {(r["split"], r["task"], r["episode"]) for r in records if not r.get("error")}
        todo = [e for e in mine if (e.split, e.task, e.index) not in done]
        played: list[Record] = []
        if todo:
            again = {(e.split, e.task, e.index) for e in todo}
            kept = [
                r
                for r in read_records(own / RECORDS)
                if (r["split"], r["task"], r["episode"]) not in again
            ]
            write_lines(own / RECORDS, kept)  # less errors, and a line that a kill cut off
            for split, listed in plan.items():
                write_lines(own / "scenes" / f"{split}.jsonl", map(asdict, listed))
            played = _play(command, benchmark, todo, common, records, own)
    say(f"The records are in {own / RECORDS if todo else folder}")
    scores = summarise(r for r in _earlier_records(folder, common) if r["split"] in plan)
    return list(map(as_row, scores)), [record for record in played if record.get("error")]


def _earlier_records(folder: Path, common: dict[str, Record]) -> list[Record]:
    """Those of every shard."""
    records = [record for file in find_files(folder, RECORDS) for record in read_records(file)]
    for record in records:
        differing = [k for k, v in common.get(record["split"], {}).items() if record.get(k) != v]
        require(
            not differing,
            f"{folder} holds results with another {' and '.join(differing)}; move it away",
        )
    return records


def _play(
    command: EvalCommand,
    benchmark: SimulatedBenchmark,
    episodes: list[Episode],
    common: dict[str, Record],
    earlier: list[Record],
    folder: Path,
) -> list[Record]:
    """Adds each episode's record to the file as it ends."""
    config, records = command.eval, []
    policy = Policy.load(Path(command.run) / "policy", command.device, config.precision)
    spec = benchmark.simulator(policy.embodiment.describe(), installation(config))
    processes = min(
        config.workers or min((1 + spec.quick) * usable_cores(), spec.workers), len(episodes)
    )
    filmed = Counter((r["split"], r["task"], r["success"]) for r in earlier if r.get("video"))
    works = any(not record.get("error") for record in earlier)
    with (
        start_workers(replace(spec, patience=config.timeout), processes) as workers,
        progress("Evaluating", len(episodes)) as bar,
    ):
        for rollout in play(policy, workers, episodes, config.control, config.execute):
            episode = rollout.episode
            record = common[episode.split] | {"task": episode.task, "episode": episode.index}
            if rollout.error:
                record |= {"success": None, "error": rollout.error}
            else:
                works, success = True, bool(rollout.status["success"])
                record |= {
                    "success": success,
                    "steps": rollout.status["steps"],
                    "instruction": rollout.instruction,
                    "simulator": rollout.worker.versions,
                    "video": None,
                }
                if filmed[kind := (episode.split, episode.task, success)] < config.videos:
                    record["video"] = _save_video(rollout, folder, benchmark.fps)
                    filmed[kind] += record["video"] is not None
            append_line(folder / RECORDS, record)
            records.append(record)
            bar.advance(note=episode.split)
            if not works and len(records) >= HOPELESS:
                break
    return records


def _save_video(rollout: Rollout, folder: Path, fps: int) -> str | None:
    if (frames := rollout.film()) is None:
        return None
    name = f"videos/{rollout.episode.split}-{rollout.episode.task}-{rollout.episode.index}.mp4"
    with staged(folder / name) as draft:
        write_video(draft, frames, fps, lossless=False)
    return name
