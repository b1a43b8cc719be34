"""`octap collect benchmark=robotwin`: a folder for each task, which appears once it is whole."""

from pathlib import Path
from typing import Any

from envs.benchmark import Installation
from envs.robotwin import collector
from envs.robotwin.benchmark import CLEAN, RANDOMISED, RoboTwin
from envs.robotwin.reader import FAULTS, RECIPE
from envs.workers import start_workers
from experiments.config.sections import CollectConfig
from experiments.config.settings import require_same
from experiments.runtime.cores import usable_cores
from experiments.runtime.files import exclusive
from octap.console import counted, progress, say
from octap.errors import naming, require

PUBLISHED = {CLEAN: 50, RANDOMISED: 500}  # episodes of a task


def collect_robotwin(
    benchmark: RoboTwin, tasks: list[str], config: CollectConfig, installed: Installation, out: Path
) -> None:
    kind = RANDOMISED if config.randomised else CLEAN
    episodes = config.episodes or PUBLISHED[kind]
    seeds = len(collector.scene_seeds(config.seed))
    require(episodes <= seeds, f"collect.episodes may be {seeds:,} at most on robotwin")
    spec = benchmark.simulator(benchmark.embodiment(), installed)
    processes = min(config.workers or min(usable_cores(), spec.workers), episodes)
    simulator = benchmark.identify(installed)
    recipe = {"seed": config.seed, "stride": config.stride, "simulator": simulator}
    for task in tasks:
        folder, begun = out / task / kind, out / task / f".{kind}.begun"
        with exclusive(out / task / f".{kind}.lock", folder):
            if folder.exists():
                found = _count(folder, recipe)
                require(found, f"{folder} exists, and Octap did not collect it; name a new folder")
                require_same(folder, {"collect.episodes": found}, {"collect.episodes": episodes})
                say(f"{folder} already holds these demonstrations.")
                continue
            done = _count(begun, recipe)
            require(done <= episodes, f"{begun} holds {done} episodes, more than collect.episodes")
            if done:
                say(f"Resuming {task} after {counted(done, 'demonstration')}.")
            with start_workers(spec, processes) as workers, progress(task, episodes, done) as bar:
                scene = {"task": task, "config": kind}
                for _ in collector.record(workers, scene, recipe, episodes, begun):
                    bar.advance()
            begun.rename(folder)
        say(f"Saved {counted(episodes, 'demonstration')} to {folder}")


def _count(folder: Path, recipe: dict[str, Any]) -> int:
    """The episodes that Octap recorded there, which must all be by this recipe."""
    with naming(f"cannot read {folder}", FAULTS):
        made = [note[RECIPE] for note in collector.recorded(folder) if RECIPE in note]
    for each in made:
        stored = each | {"simulator": each["simulator"] | {"commit": recipe["simulator"]["commit"]}}
        require_same(folder, {"collect": stored}, {"collect": recipe})  # by code, not by commit
    return len(made)
