"""The tabletop benchmark's episodes, dataset and simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from envs.benchmark import (
    Episode,
    Installation,
    Provenance,
    episode_stream,
)
from envs.collected import CollectedBenchmark
from envs.tabletop.baselines import baselines
from envs.tabletop.scenes import SPLITS, draw_scene, instruction, nameable
from envs.workers import SimulatorSpec

# Three times what the expert takes.
STEP_LIMITS = {"lift": 48, "place": 96, "select": 48, "relate": 48}


@dataclass
class Tabletop(CollectedBenchmark):
    name = "tabletop"
    tasks = tuple(STEP_LIMITS)
    default_tasks = ("lift",)  # to collect: what the default recipe has the updates to learn
    demonstrations = 2000
    idle = ("stride",)
    splits = SPLITS
    episodes = 100
    version = 1
    revisions: ClassVar = {
        "unseen_appearance": 2,
        "unseen_object_types": 2,
        "unseen_combinations": 2,
    }
    has_wrong_instructions = True
    fps = 10
    jitter: ClassVar = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2}

    def embodiment(self, image_size: int) -> dict[str, Any]:
        return {
            "kind": "direct",
            "cameras": ["front"],
            "image_size": [image_size, image_size],
            "state_names": ["x", "y", "z", "opening"],
            "action_names": ["x", "y", "z", "open"],
        }

    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        return [
            self.test_episode(s, t, i, seed) for s in tasks for t in tasks[s] for i in range(count)
        ]

    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        return self.embodiment(112), self.demonstration_episode(task, 0, 0, False)

    def test_episode(self, split: str, task: str, index: int, seed: int) -> Episode:
        return _episode("test", split, task, index, seed)

    def practice_episode(self, split: str, task: str, index: int) -> Episode:
        """A scene like the split's test scenes, but never one of them."""
        return _episode("practice", split, task, index, 0)

    def demonstration_episode(self, task: str, index: int, seed: int, randomised: bool) -> Episode:
        """A training scene. With `randomised`, every second one has textures and clutter."""
        split = "clean2random" if randomised and index % 2 else "in_distribution"
        return _episode("demonstration", split, task, index, seed)

    def baselines(self, episode: Episode) -> dict[str, float]:
        return baselines(episode.scene)

    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        folder = Path(__file__).with_name("sim")
        options = {"image_size": embodiment["image_size"][0]}
        python, timeout = installation.python, installation.timeout
        return SimulatorSpec(folder, options, python, deterministic=True, timeout=timeout, egl=True)


def _episode(purpose: str, split: str, task: str, index: int, seed: int) -> Episode:
    # Each purpose draws from a stream of its own, so no choice of seeds makes two meet.
    rng = episode_stream(f"{purpose}/{split}/{task}", index, seed)
    scene = draw_scene(task, split, rng)
    named = nameable(scene, task, split)
    other = named[(named.index(scene["target"]) + rng.integers(1, len(named))) % len(named)]
    return Episode(
        split=split,
        task=task,
        index=index,
        seed=int(rng.integers(2**48)),
        instruction=instruction(scene, scene["target"]),
        wrong_instruction=instruction(scene, other),
        step_limit=STEP_LIMITS[task],
        scene=scene,
    )
