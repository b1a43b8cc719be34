"""A LeRobot dataset to train on, and a user's environment to play."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from envs.benchmark import (
    Episode,
    Installation,
    Provenance,
    SimulatedBenchmark,
    TrainingData,
    episode_stream,
    lerobot_seed,
)
from envs.custom import Custom
from envs.workers import SimulatorSpec
from octap.errors import require

TASK = "task"
IN_DISTRIBUTION = "in_distribution"


@dataclass
class Gym(Custom, SimulatedBenchmark):
    name = "gym"
    holdout: float = 0
    tasks = (TASK,)
    splits = (IN_DISTRIBUTION,)
    episodes = 50
    version = 1
    shares_scenes = True
    fps = 4  # its videos hold the images that the policy was asked on
    sources = ("environment",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.holdout, "benchmark.holdout does nothing on gym")
        self.scenes: dict[str, dict[str, Any]] = {}  # by split
        self.said = ""

    def playing(self, env: str, instruction: str, splits: Mapping[str, Any]) -> Self:
        """`splits` has the environment's arguments. Others add to those of `in_distribution`."""
        played, usual = copy(self), splits.get(IN_DISTRIBUTION, {})
        played.scenes = {
            split: {"env": env, "arguments": usual | arguments}
            for split, arguments in {IN_DISTRIBUTION: {}, **splits}.items()
        }
        vars(played).update(splits=tuple(played.scenes), said=instruction)
        return played

    def training_data(self, root: Path) -> TrainingData:
        return super().training_data(root)._replace(provenance=self.published())

    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        return [self._episode(split, index, seed) for split in tasks for index in range(count)]

    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        return {}, self._episode(IN_DISTRIBUTION, 0, 0)

    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        options = {
            "env": self._scene(IN_DISTRIBUTION)["env"],
            "cameras": embodiment.get("cameras", []),
            "stateless": embodiment.get("state_names") == [],
        }
        folder, python = Path(__file__).with_name("sim"), installation.python
        return SimulatorSpec(folder, options, python, timeout=installation.timeout)

    def _scene(self, split: str) -> dict[str, Any]:
        require(self.scenes, "name the environment to play: eval.env=MODULE:ID")
        return self.scenes[split]

    def _episode(self, split: str, index: int, seed: int) -> Episode:
        noise = int(episode_stream(split, index, seed).integers(2**48))
        scene = self._scene(split) | {"seed": lerobot_seed(index, seed)}
        return Episode(split, TASK, index, noise, self.said, "", 0, scene)  # 0: its own limit
