"""RoboTwin's datasets, splits and episodes."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from envs.benchmark import (
    STOCK_PLANNER,
    Episode,
    Installation,
    Provenance,
    SimulatedBenchmark,
    TrainingData,
    episode_stream,
)
from envs.demonstrations import Folder, find_folders
from envs.robotwin import checkout
from envs.robotwin.reader import RoboTwinDemonstrations, has_episodes, shows_randomisation
from envs.robotwin.seeds import accepted_scenes
from envs.workers import SimulatorSpec
from octap.errors import require, require_choices

HERE = Path(__file__).parent
RANDOMISED_TASK = ".randomized"  # ends the name of a task in its second kind of scene
STEP_LIMITS = {
    row["task"]: int(row["step_limit"])
    for row in csv.DictReader((HERE / "tasks.csv").read_text().split())
}
CLEAN, RANDOMISED = "demo_clean", "demo_randomized"
KIND = re.compile(r"_(clean|randomized)(?:_(\d+))?$")
OTHER_ROBOT = re.compile("franka|piper|ur5|arx", re.IGNORECASE)


@dataclass
class RoboTwin(SimulatedBenchmark):
    name = "robotwin"
    tasks = tuple(STEP_LIMITS)
    splits = ("in_distribution", "clean2random")
    episodes = 100
    version = 1
    fps = 4
    searches_seeds = True
    has_planner = True
    sources = checkout.NAMING
    jitter: ClassVar = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2}
    scenes: str = "all"
    actions: str = "ee"

    def __post_init__(self) -> None:
        choices: dict[str, tuple[str, ...]] = {
            "scenes": ("all", "clean"),
            "actions": ("ee", "joints"),
        }
        require_choices("benchmark.", self, choices)

    def embodiment(self) -> dict[str, Any]:
        return {"kind": "aloha", "actions": self.actions}

    def training_data(self, root: Path) -> TrainingData:
        found = find_folders(root, has_episodes)
        ours = [path for path in found if not OTHER_ROBOT.match(path.absolute().name)]
        paths: dict[tuple[str, str], Path] = {}
        for path in ours:
            twin = paths.setdefault(_contents(path), path)
            require(twin == path, f"{twin} and {path} hold the same scenes; name a root with one")
        wanted = (CLEAN,) if self.scenes == "clean" else (CLEAN, RANDOMISED)
        tasks = [task for task in self.tasks if any((task, kind) in paths for kind in wanted)]
        require(
            tasks,
            f"there are no such aloha-agilex episodes at or under {root}. Unpack each "
            "<task>/aloha-agilex_*.zip where it lies.",
        )
        # All tasks or none have randomised scenes, or one split would mean two things.
        kinds = [kind for kind in wanted if any((task, kind) in paths for task in tasks)]
        missing = [
            f"{task}/{kind}" for task in tasks for kind in kinds if (task, kind) not in paths
        ]
        require(not missing, f"{root} lacks {', '.join(missing[:5])}, which other tasks have")
        require(
            CLEAN in kinds,
            f"{root} holds randomised scenes alone, which is neither Full nor Clean2Random; add "
            "each task's clean episodes",
        )
        readers = {
            f"{task}/{kind}": RoboTwinDemonstrations(paths[task, kind], self.actions == "ee")
            for task in tasks
            for kind in kinds
        }
        folders = [Folder(*each) for each in readers.items()]
        planners = sorted({reader.planner for reader in readers.values()} - {STOCK_PLANNER})
        notes = [f"Leaving out {len(found) - len(ours)} folders of other robots."] * (found != ours)
        for folder, path in zip(folders, (paths[t, k] for t in tasks for k in kinds), strict=True):
            count, named = len(folder.demonstrations), KIND.search(path.absolute().name)
            if named and named[2] and int(named[2]) != count:
                notes.append(f"{path} holds {count} episodes, not the {named[2]} of its name.")
        if len(tasks) < len(self.tasks) or len(kinds) < len(wanted):
            notes.append(f"{root} holds {len(tasks)} of the 50 tasks, in {' and '.join(kinds)}.")
        provenance = Provenance(tasks, RANDOMISED in kinds, " and ".join(planners) or None)
        return TrainingData(folders, provenance, self.embodiment(), notes)

    def published(self) -> Provenance:
        return Provenance(list(self.tasks), self.scenes == "all")

    def scene_kinds(self, split: str, trained: Provenance) -> int:
        return len(_kinds(split, trained))

    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        parts = [(s, task, kind) for s in tasks for task in tasks[s] for kind in _kinds(s, trained)]
        spec = self.simulator(self.embodiment(), installation)
        assert installation.seeds
        wanted, identity = [part[1:] for part in parts], checkout.identify(installation)
        scenes = accepted_scenes(spec, identity, wanted, count, seed, installation.seeds)
        return [
            _episode(split, task, kind, index, seed, scene)
            for split, task, kind in parts
            for index, scene in enumerate(scenes[task, kind])
        ]

    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        options = {
            "root": str(checkout.find_root(installation)),
            "poses": embodiment["actions"] == "ee",
            "planner": installation.planner,
        }
        most = 2 if installation.planner == STOCK_PLANNER else 16  # cuRobo's fill a GPU
        return SimulatorSpec(
            HERE / "sim", options, installation.python, workers=most, timeout=installation.timeout
        )

    def identify(self, installation: Installation) -> dict[str, str]:
        return checkout.identify(installation)

    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        tasks = {"clean2random": [task]}  # randomised scenes need the most assets
        [episode] = self.test_episodes(tasks, 1, 0, Provenance([], False), installation)
        return self.embodiment(), episode


def _kinds(split: str, trained: Provenance) -> tuple[str, ...]:
    if split == "clean2random":
        return (RANDOMISED,)
    return (CLEAN, RANDOMISED) if trained.randomised else (CLEAN,)


def _contents(folder: Path) -> tuple[str, str]:
    """A folder's task and kind of scene, from its path or else from where its links lead."""
    paths = folder.absolute(), folder.resolve()
    tasks = [name for path in paths for name in path.parts[:-4:-1] if name in STEP_LIMITS]
    # Above the folder only the exact names count: robotwin_clean/ may hold anything.
    names = [n for p in paths for n in (p.name, *{CLEAN, RANDOMISED}.intersection(p.parts[-3:]))]
    kinds = [f"demo_{found[1]}" for name in names if (found := KIND.search(name))]
    require(
        tasks and kinds,
        f"cannot tell what {folder} holds: its path must end like "
        "adjust_bottle/aloha-agilex_clean_50 or demo_randomized/adjust_bottle/aloha_agilex",
    )
    require(
        kinds[0] == RANDOMISED or not shows_randomisation(folder),
        f"{folder} is named as clean, but its scene_info.json lists clutter or textures",
    )
    return tasks[0], kinds[0]


def _episode(
    split: str, task: str, kind: str, index: int, seed: int, scene: dict[str, Any]
) -> Episode:
    # In the Full setting a task is tested in both kinds of scene, and each counts as a task.
    both = split == "in_distribution" and kind == RANDOMISED
    return Episode(
        split=split,
        task=task + RANDOMISED_TASK if both else task,
        index=index,
        seed=int(episode_stream(f"test/{task}/{kind}", index, seed).integers(2**48)),
        instruction=scene["instruction"],
        wrong_instruction="",
        step_limit=STEP_LIMITS[task],
        scene={"task": task, "config": kind, "seed": scene["seed"]},
    )
