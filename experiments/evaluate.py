"""`octap eval`: a run's policy in closed loop, one record for each episode."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from backbones import hardware
from envs.benchmark import Benchmark, Episode
from envs.registry import get_benchmark
from envs.video import write_video
from envs.workers import start_workers
from experiments.config import EvalCommand, EvalConfig, chosen, usable_cores
from experiments.console import print_table, progress, say
from experiments.files import append_line, digest, exclusive, staged, write_lines
from experiments.records import FORMAT_VERSION, RECORDS, Record, read_records
from experiments.report.summary import Score, as_row, summarise
from experiments.rollouts import Rollout, play
from experiments.runs import Run, bearing, digest_policy, find_runs, label
from octap.errors import require
from policy.policy import Policy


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
    rows = [
        ({} if place == top else {"run": str(place.relative_to(top))}) | as_row(score)
        for place in runs
        for score in _evaluate_run(replace(command, run=str(place)), changes)
    ]
    print_table(rows, command.format)


def _evaluate_run(command: EvalCommand, changes: dict[str, Any]) -> list[Score]:
    """Each choice of settings has its own folder and variant, so that two never pool."""
    run_folder, config = Path(command.run), command.eval
    run = Run.read(run_folder)
    require(
        digest_policy(run_folder / "policy") == run.policy,
        f"{run_folder / 'policy'} was changed after training, and is no longer this run's",
    )
    dtype = hardware.pick_dtype(config.precision, hardware.pick_device(command.device))
    benchmark = get_benchmark(run.settings["benchmark.name"])
    plan = plan_episodes(benchmark, config, run.tasks, run.randomised)
    changes = bearing(changes)
    if config.tasks is not None:
        changes["eval.tasks"] = chosen("task", config.tasks, benchmark.tasks)
        if changes["eval.tasks"] == run.tasks:
            del changes["eval.tasks"]
    folder = run_folder / "eval" / (label(changes).replace("eval.", "") or "default")
    common = {
        split: {
            "format_version": FORMAT_VERSION,
            "benchmark": benchmark.name,
            "backbone": run.settings["backbone.name"],
            "variant": ",".join(filter(None, [run.variant, label(changes)])),
            "seed": run.settings["seed"],
            "split": split,
            "planned": len(episodes),
            "protocol": digest([benchmark.version, config.control, *map(asdict, episodes)])[:16],
            "training": run.training,
            "weights": run.policy,
            "precision": [run.precision, str(dtype).removeprefix("torch.")],
        }
        for split, episodes in plan.items()
    }
    with exclusive(folder / ".lock", folder):
        records = read_records(folder / RECORDS)
        for record in records:
            differing = [
                k for k, v in common.get(record["split"], {}).items() if record.get(k) != v
            ]
            require(
                not differing,
                f"{folder} holds results with another {' and '.join(differing)}; move it away",
            )
        done = {(record["split"], record["task"], record["episode"]) for record in records}
        todo = [
            e
            for episodes in plan.values()
            for e in episodes
            if (e.split, e.task, e.index) not in done
        ]
        if todo:
            write_lines(folder / RECORDS, records)  # less a line that a kill cut off
            for split, episodes in plan.items():
                write_lines(folder / "scenes" / f"{split}.jsonl", map(asdict, episodes))
            _play(command, benchmark, todo, common, records, folder)
    say(f"The records are in {folder / RECORDS}")
    return summarise(record for record in records if record["split"] in plan)


def plan_episodes(
    benchmark: Benchmark, config: EvalConfig, trained_tasks: list[str], randomised: bool
) -> dict[str, list[Episode]]:
    """Each split's episodes. They depend on `config` alone, so every run gets the same ones."""
    splits = chosen(
        "split", benchmark.splits if config.splits is None else config.splits, benchmark.splits
    )
    tasks = chosen("task", trained_tasks if config.tasks is None else config.tasks, benchmark.tasks)
    untrained = [task for task in tasks if task not in trained_tasks]
    require(
        not untrained, f"no split applies to {', '.join(untrained)}: the run never trained on it"
    )
    if randomised and "clean2random" in splits:
        reason = "clean2random needs a run that trained on clean scenes only"
        require(config.splits is None, f"{reason}, and this one saw randomised scenes")
        say(f"Leaving out a split: {reason}.")
        splits.remove("clean2random")
    return {
        split: [
            benchmark.test_episode(split, task, index, config.seed)
            for task in tasks
            for index in range(config.episodes)
        ]
        for split in splits
    }


def _play(
    command: EvalCommand,
    benchmark: Benchmark,
    episodes: list[Episode],
    common: dict[str, Record],
    records: list[Record],
    folder: Path,
) -> None:
    """Adds each episode's record to `records` and to the file as it ends."""
    config = command.eval
    policy = Policy.load(Path(command.run) / "policy", command.device, config.precision)
    simulator = benchmark.simulator(policy.embodiment.describe())
    processes = min(config.workers or min(2 * usable_cores(), 16), len(episodes))
    filmed = Counter((r["split"], r["task"], r["success"]) for r in records if r.get("video"))
    with (
        start_workers(simulator, processes, config.python) as workers,
        progress("Evaluating", len(episodes)) as bar,
    ):
        for rollout in play(policy, workers, episodes, config.control):
            episode, success = rollout.episode, bool(rollout.status["success"])
            video = None
            if filmed[kind := (episode.split, episode.task, success)] < config.videos:
                video = _save_video(rollout, folder, benchmark.fps)
                filmed[kind] += video is not None
            record = common[episode.split] | {
                "task": episode.task,
                "episode": episode.index,
                "success": success,
                "steps": rollout.status["steps"],
                "instruction": rollout.instruction,
                "video": video,
            }
            append_line(folder / RECORDS, record)
            records.append(record)
            bar.advance(note=episode.split)


def _save_video(rollout: Rollout, folder: Path, fps: int) -> str | None:
    if (frames := rollout.film()) is None:
        return None
    name = f"videos/{rollout.episode.split}-{rollout.episode.task}-{rollout.episode.index}.mp4"
    with staged(folder / name) as draft:
        write_video(draft, frames, fps, lossless=False)
    return name
