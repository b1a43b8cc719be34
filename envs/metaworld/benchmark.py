"""Meta-World's tasks, episodes and held-out looks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from envs.benchmark import Episode, Installation, Provenance, episode_stream, lerobot_seed
from envs.collected import CollectedBenchmark
from envs.workers import SimulatorSpec
from octap.errors import require
from octap.formats import read_json

STEP_LIMIT = 500
# By difficulty, as LeRobot divides them.
GROUPS = {
    "easy": """button-press button-press-topdown button-press-topdown-wall button-press-wall
        coffee-button dial-turn door-close door-lock door-open door-unlock drawer-close drawer-open
        faucet-close faucet-open handle-press handle-press-side handle-pull handle-pull-side
        lever-pull peg-unplug-side plate-slide plate-slide-back plate-slide-back-side
        plate-slide-side reach reach-wall window-close window-open""",
    "medium": """basketball bin-picking box-close coffee-pull coffee-push hammer peg-insert-side
        push-wall soccer sweep sweep-into""",
    "hard": "assembly hand-insert pick-out-of-hole pick-place push push-back",
    "very_hard": "disassemble pick-place-wall shelf-place stick-pull stick-push",
}
TASKS = tuple(" ".join(GROUPS.values()).split())


@dataclass
class MetaWorld(CollectedBenchmark):
    name = "metaworld"
    groups: ClassVar = {group: tuple(tasks.split()) for group, tasks in GROUPS.items()}
    tasks = default_tasks = TASKS
    demonstrations = 50
    idle = ("randomised",)
    by_task = True
    splits = ("in_distribution", "unseen_camera", "unseen_lighting", "unseen_textures")
    episodes = 10
    version = 1
    shares_scenes = True
    fps = 80
    sources = ("metaworld",)
    jitter: ClassVar = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2}

    def embodiment(self, image_size: int) -> dict[str, Any]:
        return {
            "kind": "direct",
            "cameras": ["corner2"],
            "image_size": [image_size, image_size],
            "state_names": ["x", "y", "z", "opening"],
            "action_names": ["dx", "dy", "dz", "grip"],
        }

    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        """All splits have the same objects and goals, so a drop is the look's alone."""
        return [
            _episode(split, task, index, lerobot_seed(index, seed))
            for split in tasks
            for task in tasks[split]
            for index in range(count)
        ]

    def demonstration_episode(self, task: str, index: int, seed: int, randomised: bool) -> Episode:
        scene = episode_stream(f"demonstration/{task}", index, seed).integers(2**61, 2**62)
        return _episode("in_distribution", task, index, int(scene))

    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        return self.embodiment(112), self.demonstration_episode(task, 0, 0, False)

    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        folder, options = Path(__file__).with_name("sim"), {"side": embodiment["image_size"][0]}
        python, timeout = installation.python, installation.timeout
        return SimulatorSpec(folder, options, python, deterministic=True, timeout=timeout, egl=True)


@cache
def instructions() -> dict[str, str]:
    """LeRobot's own wording, read without importing it."""
    found = find_spec("lerobot")
    files = (
        list(Path(found.origin).parent.glob("**/metaworld_config.json"))
        if found and found.origin
        else []
    )
    require(files, "Meta-World's instructions come from the package lerobot; install it")
    said = read_json(files[0])["TASK_DESCRIPTIONS"]
    return {task: said[f"{task}-v3"] for task in TASKS}


def _episode(split: str, task: str, index: int, scene: int) -> Episode:
    rng = episode_stream(f"{split}/{task}", index, scene)
    seed, described = int(rng.integers(2**48)), {"seed": scene, "look": _look(split, rng)}
    return Episode(split, task, index, seed, instructions()[task], "", STEP_LIMIT, described)


def _look(split: str, rng: np.random.Generator) -> dict[str, Any]:
    def direction(length: float) -> list[float]:
        vector = rng.standard_normal(3)
        return list(np.round(length * vector / np.linalg.norm(vector), 4).tolist())

    def uniform(low: float, high: float, *shape: int) -> Any:
        return np.round(rng.uniform(low, high, shape), 4).tolist()

    if split == "unseen_camera":  # metres, and a rotation vector in radians
        return {
            "shift": direction(rng.uniform(0.04, 0.08)),
            "turn": direction(rng.uniform(0.03, 0.08)),
        }
    if split == "unseen_lighting":  # a gain for each colour, and how far the lamps' aim moves
        level = rng.choice([0.5, 1.5])
        return {"gain": uniform(0.8 * level, 1.2 * level, 3), "aim": direction(1)}
    if split == "unseen_textures":  # for the table and the floor: two colours, and cells a side
        return {
            "textures": [
                {"colours": uniform(0.1, 0.9, 2, 3), "cells": int(rng.integers(4, 17))}
                for _ in range(2)
            ]
        }
    return {}
