"""Which episodes an evaluation rolls out. They follow from its settings, so all runs share them."""

from dataclasses import replace

from envs.benchmark import (
    Episode,
    Provenance,
    SimulatedBenchmark,
)
from experiments.config.sections import EvalConfig, installation, require_options
from octap.errors import chosen, require
from octap.fields import to_stored
from octap.formats import digest

type Tasks = dict[str, list[str]]  # by split


def plan_tasks(benchmark: SimulatedBenchmark, config: EvalConfig, trained: Provenance) -> Tasks:
    require_options(benchmark, config)
    splits = chosen(
        "split", benchmark.splits if config.splits is None else config.splits, benchmark.splits
    )
    allowed = benchmark.splits_for(trained)
    for split in splits if config.splits else ():
        require(
            split in allowed,
            f"{split} needs a run that trained on clean scenes only, and this one saw randomised "
            "scenes",
        )
    tasks = {split: allowed[split] for split in splits if split in allowed}
    if config.tasks is None:
        return tasks
    wanted = chosen("task", config.tasks, benchmark.tasks)
    possible = {task for s in benchmark.splits for task in benchmark.split_tasks(s, trained)}
    untrained = [task for task in wanted if task not in possible]
    require(
        not untrained, f"no split applies to {', '.join(untrained)}: the run never trained on it"
    )
    tasks = {split: [task for task in names if task in wanted] for split, names in tasks.items()}
    empty = [split for split, names in tasks.items() if not names]
    require(config.splits is None or not empty, f"eval.tasks names no task of {', '.join(empty)}")
    return {split: names for split, names in tasks.items() if names}


def plan_episodes(
    benchmark: SimulatedBenchmark, config: EvalConfig, trained: Provenance
) -> dict[str, list[Episode]]:
    tasks, count = plan_tasks(benchmark, config, trained), config.episodes or benchmark.episodes
    plan: dict[str, list[Episode]] = {split: [] for split in tasks}
    for episode in benchmark.test_episodes(
        tasks, count, config.seed, trained, installation(config)
    ):
        plan[episode.split].append(
            replace(episode, step_limit=config.step_limit or episode.step_limit)
        )
    return plan


def protocol(benchmark: SimulatedBenchmark, config: EvalConfig, episodes: list[Episode]) -> str:
    executed = [] if config.execute is None else [config.execute]
    return digest([benchmark.version, config.control, *map(to_stored, episodes), *executed])[:16]
