"""A benchmark with a scripted expert, whose demonstrations Octap writes as a LeRobot dataset."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from envs.benchmark import Episode, Provenance, SimulatedBenchmark, TrainingData
from envs.demonstrations import Folder, require_root
from envs.readers.lerobot_reader import RECIPE, LeRobotDemonstrations
from octap.errors import naming, require
from octap.formats import read_json

RECIPE_KINDS = {
    "tasks": list, "episodes": int, "randomised": bool, "image_size": int, "seed": int,
    "version": int,
}  # fmt: skip


class CollectedBenchmark(SimulatedBenchmark):
    """Its simulator has `demonstrate`."""

    default_tasks: ClassVar[tuple[str, ...]]  # to collect
    demonstrations: ClassVar[int]  # of each task, by default
    idle: ClassVar[tuple[str, ...]] = ()  # `collect` options that do nothing here
    by_task: ClassVar[bool] = False  # collected one task after another, as each has a model to load

    @abstractmethod
    def embodiment(self, image_size: int) -> dict[str, Any]: ...

    @abstractmethod
    def demonstration_episode(self, task: str, index: int, seed: int, randomised: bool) -> Episode:
        """A training scene, which is never a test's."""

    def recipe(self, root: Path) -> dict[str, Any]:
        # Without it, nothing shows that the held-out splits really were held out.
        require(
            (root / RECIPE).is_file(),
            f"{root} is not a {self.name} dataset: it has no {RECIPE}. `octap collect` makes one.",
        )
        content = read_json(root / RECIPE)
        with naming(f"{root / RECIPE} is damaged", (KeyError,)):
            for key, kind in RECIPE_KINDS.items():
                require(isinstance(content[key], kind), f"its '{key}' is of the wrong type")
        made_on = content.get("benchmark", "tabletop")
        require(made_on == self.name, f"{root} is a {made_on} dataset; give benchmark={made_on}")
        return {
            key: content[key] for key in (*RECIPE_KINDS, "stride", "benchmark") if key in content
        }

    def training_data(self, root: Path) -> TrainingData:
        require_root(root)
        recipe = self.recipe(root)
        require(recipe["version"] <= self.version, f"{root} was collected by a newer Octap")
        return TrainingData(
            [Folder(self.name, LeRobotDemonstrations(root))],
            Provenance(recipe["tasks"], recipe["randomised"]),
            self.embodiment(recipe["image_size"]),
        )
