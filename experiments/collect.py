"""`octap collect`: the scripted expert's episodes, as a LeRobot dataset."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from pathlib import Path

from envs.benchmark import Installation
from envs.lerobot_writer import Recording, write_dataset
from envs.registry import get_benchmark
from envs.tabletop.benchmark import RECIPE, Tabletop
from envs.workers import Worker, call_each, start_workers
from experiments.commands import CollectCommand
from experiments.config import CollectConfig
from experiments.cores import usable_cores
from experiments.files import exclusive
from experiments.names import chosen
from experiments.settings import require_same
from octap.console import progress, say
from octap.errors import OctapError, require
from octap.formats import staged, write_json


def collect(command: CollectCommand) -> None:
    benchmark, config, out = (
        get_benchmark(asdict(command.benchmark)),
        command.collect,
        Path(command.out).resolve(),
    )
    if not isinstance(benchmark, Tabletop):
        raise OctapError(f"{benchmark.name} has no scripted expert")
    tasks = chosen(
        "task", benchmark.tasks if config.tasks is None else config.tasks, benchmark.tasks
    )
    recipe = asdict(config) | {"tasks": tasks, "version": benchmark.version}
    del recipe["workers"]
    with exclusive(out.with_name(f".{out.name}.lock"), out):
        if (out / RECIPE).exists():
            require_same(out, {"collect": benchmark.recipe(out)}, {"collect": recipe})
            say(f"{out} already holds these demonstrations.")
            return
        require(
            not out.exists() or not any(out.iterdir()), f"{out} is not empty; name a new folder"
        )
        embodiment = benchmark.embodiment(config.image_size)
        processes = config.workers or min(usable_cores(), 8)
        with (
            start_workers(benchmark.simulator(embodiment, Installation()), processes) as workers,
            staged(out) as draft,
        ):
            write_dataset(
                draft, _recordings(benchmark, tasks, config, workers), embodiment, benchmark.fps
            )
            write_json(draft / RECIPE, recipe)
    say(f"Saved {len(tasks) * config.episodes} demonstrations to {out}")


def _recordings(
    benchmark: Tabletop, tasks: list[str], config: CollectConfig, workers: list[Worker]
) -> Iterator[Recording]:
    """The expert's successes, in an order that does not depend on the number of workers."""
    wanted = dict.fromkeys(tasks, config.episodes)
    scenes = (
        asdict(benchmark.demonstration_episode(task, index, config.seed, config.randomised))
        for index in count()
        for task in tasks
        if wanted[task]
    )
    with progress("Collecting", len(tasks) * config.episodes) as bar:
        for episode, played in call_each(workers, "demonstrate", scenes):
            require(episode["index"] < 2 * config.episodes + 100, "the expert fails on most scenes")
            if played["success"] and wanted[episode["task"]]:
                wanted[episode["task"]] -= 1
                yield Recording(
                    played["images"], played["state"], played["actions"], episode["instruction"]
                )
                bar.advance()
            if not any(wanted.values()):
                return
