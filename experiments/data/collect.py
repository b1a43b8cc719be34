"""`octap collect`: the scripted expert's episodes. All but RoboTwin's become a LeRobot dataset."""

import shutil
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import batched, count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from envs.benchmark import Installation
from envs.collected import CollectedBenchmark
from envs.readers.lerobot_reader import RECIPE
from envs.readers.lerobot_writer import EPISODES_PER_FILE, Recording, join_parts, write_part
from envs.registry import get_benchmark
from envs.robotwin.benchmark import RoboTwin
from envs.workers import Worker, call_each, start_workers
from experiments.config.commands import CollectCommand
from experiments.config.options import Job
from experiments.config.sections import CollectConfig, installation, require_options
from experiments.config.settings import require_same
from experiments.data.collect_robotwin import collect_robotwin
from experiments.runtime.cores import usable_cores
from experiments.runtime.digests import digest_files
from experiments.runtime.files import exclusive
from octap.console import progress, say
from octap.errors import OctapError, chosen, naming, require
from octap.formats import digest, read_lines, staged, write_json, write_lines

SCENES, CHECKSUM = "scenes.jsonl", "checksum"  # in a part

type Scene = tuple[str, int]  # its task and number


def collect(job: Job[CollectCommand]) -> None:
    command = job.config
    benchmark, config = get_benchmark(asdict(command.benchmark)), command.collect
    if not isinstance(benchmark, CollectedBenchmark | RoboTwin):
        raise OctapError(f"{benchmark.name} has no scripted expert")
    require_options(benchmark, command.eval)
    for idle in ("image_size",) if isinstance(benchmark, RoboTwin) else benchmark.idle:
        require(
            getattr(config, idle) == getattr(CollectConfig, idle),
            f"collect.{idle} does nothing on {benchmark.name}",
        )
    usual = benchmark.tasks if isinstance(benchmark, RoboTwin) else benchmark.default_tasks
    tasks = chosen("task", usual if config.tasks is None else config.tasks, benchmark.tasks)
    write: Any = collect_robotwin if isinstance(benchmark, RoboTwin) else _collect_lerobot
    write(benchmark, tasks, config, installation(command.eval), Path(command.out).resolve())


def _collect_lerobot(
    benchmark: CollectedBenchmark,
    tasks: list[str],
    config: CollectConfig,
    installed: Installation,
    out: Path,
) -> None:
    episodes = config.episodes or benchmark.demonstrations
    recipe = asdict(config) | {"episodes": episodes, "tasks": tasks, "version": benchmark.version}
    del recipe["workers"]
    if benchmark.name == "tabletop":  # whose recipes have never had these two
        del recipe["stride"]
    else:
        recipe["benchmark"] = benchmark.name
    with exclusive(out.with_name(f".{out.name}.lock"), out):
        if (out / RECIPE).exists():
            require_same(out, {"collect": benchmark.recipe(out)}, {"collect": recipe})
            say(f"{out} already holds these demonstrations.")
            return
        require(
            not out.exists() or not any(out.iterdir()), f"{out} is not empty; name a new folder"
        )
        quota = Counter(dict.fromkeys(tasks, episodes))
        embodiment = benchmark.embodiment(config.image_size)
        processes = config.workers or min(usable_cores(), 8)
        begun = out.with_name(f".{out.name}.begun")
        with (
            start_workers(benchmark.simulator(embodiment, installed), processes) as workers,
            naming(f"cannot write {out}", (OSError,)),
            staged(out) as draft,
            closing(_parts(benchmark, quota, config, workers, begun / digest(recipe))) as parts,
        ):
            join_parts(draft, parts, embodiment, benchmark.fps)
            write_json(draft / RECIPE, recipe)
        shutil.rmtree(begun)
    say(f"Saved {len(tasks) * episodes} demonstrations to {out}")


def _parts(
    benchmark: CollectedBenchmark,
    quota: Counter[str],
    config: CollectConfig,
    workers: list[Worker],
    home: Path,
) -> Generator[Path]:
    """Those that an interrupted collection left in `home`, and then new ones."""
    kept = list(takewhile(_is_intact, (home / str(number) for number in count())))
    if rest := sorted(set(home.glob("[0-9]*")) - set(kept)):  # each carries on from the last
        say(f"{home / str(len(kept))} is damaged or has no checksum; collecting again from there.")
        for part in rest:
            shutil.rmtree(part)
    done = [(row["task"], row["index"]) for part in kept for row in read_lines(part / SCENES)]
    if done:
        say(f"Resuming after {len(done)} demonstrations.")
    yield from kept
    with progress("Collecting", quota.total(), len(done)) as bar:
        recorded = bar.track(_successes(benchmark, quota, config, workers, done))
        for number, group in enumerate(batched(recorded, EPISODES_PER_FILE), len(kept)):
            with staged(home / str(number)) as draft:
                write_part(draft, [recording for _, recording in group], benchmark.fps)
                write_lines(draft / SCENES, [{"task": t, "index": i} for (t, i), _ in group])
                (draft / CHECKSUM).write_bytes(_checksum(draft))
            yield home / str(number)


def _checksum(part: Path) -> bytes:
    files = sorted(file for file in part.glob("[!.]*") if file.name != CHECKSUM)
    return digest([part.name, [file.name for file in files], digest_files(files)]).encode()


def _is_intact(part: Path) -> bool:
    return (part / CHECKSUM).is_file() and (part / CHECKSUM).read_bytes() == _checksum(part)


def _successes(
    benchmark: CollectedBenchmark,
    quota: Counter[str],
    config: CollectConfig,
    workers: list[Worker],
    done: list[Scene],
) -> Iterator[tuple[Scene, Recording]]:
    """The expert's after `done`, in an order that does not depend on the number of workers."""
    wanted = quota - Counter(task for task, _ in done)
    order = ((task, index) for index in count() for task in quota)
    if benchmark.by_task:
        order = ((task, index) for task in quota for index in range(2 * quota[task] + 101))
    if done:
        next(scene for scene in order if scene == done[-1])
    scenes: Iterator[dict[str, Any]] = (
        asdict(benchmark.demonstration_episode(task, index, config.seed, config.randomised))
        | {"stride": config.stride}
        for task, index in order
        if wanted[task]
    )
    answers = call_each(workers, "demonstrate", scenes)
    while wanted.total():
        episode, demonstration = next(answers)
        require(
            episode["index"] < 2 * quota[episode["task"]] + 100 or not wanted[episode["task"]],
            f"the expert fails on most scenes of {episode['task']}",
        )
        if demonstration["success"] and wanted[episode["task"]]:
            wanted[episode["task"]] -= 1
            state, drawn = demonstration["state"], demonstration["images"]
            images = {c: np.zeros((len(state), *x.shape[1:]), np.uint8) for c, x in drawn.items()}
            for camera, frames in drawn.items():  # the others stay black, and are never read
                images[camera][:: config.stride] = frames
            rows = images, state, demonstration["actions"]
            yield (episode["task"], episode["index"]), Recording(*rows, episode["instruction"])
