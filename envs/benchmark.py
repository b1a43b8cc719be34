"""The contract of a benchmark."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from envs.demonstrations import Folder
from envs.workers import SimulatorSpec

STOCK_PLANNER = "curobo"  # RoboTwin's own, which its published data and scores come from


@dataclass(frozen=True)
class Episode:
    """One test or demonstration, whole: the same fields always give the same episode."""

    split: str
    task: str
    index: int
    seed: int  # of the policy's noise, or the expert's
    instruction: str  # empty where the simulator words it from the scene
    wrong_instruction: str  # names another object in the scene; empty where none is known
    step_limit: int
    scene: dict[str, Any]  # for the simulator to read


@dataclass(frozen=True)
class Provenance:
    """What a dataset holds, which decides the splits that are out of distribution for it."""

    tasks: list[str]
    randomised: bool
    planner: str | None = None  # that moved the expert's arms, if not the benchmark's own
    source: str | None = None  # of the demonstrations, if not the benchmark's own dataset

    @classmethod
    def merge(cls, parts: Sequence["Provenance"]) -> "Provenance":
        def joined(names: Iterable[str | None]) -> str | None:
            return "+".join(dict.fromkeys(filter(None, names))) or None

        return cls(
            list(dict.fromkeys(task for part in parts for task in part.tasks)),
            any(part.randomised for part in parts),
            joined(part.planner for part in parts),
            joined(part.source for part in parts),
        )


class TrainingData(NamedTuple):
    folders: list[Folder]
    provenance: Provenance
    embodiment: dict[str, Any]  # its description, since `envs` does not import `policy`
    notes: Sequence[str] = ()  # for the user: what was left out, and why


@dataclass(frozen=True)
class Installation:
    """Where a simulator is on this machine."""

    python: str | None = None
    root: Path | None = None
    seeds: Path | None = None  # where scene seeds that passed an expert's check are kept
    timeout: float = SimulatorSpec.timeout
    planner: str = STOCK_PLANNER


class Benchmark(ABC):
    """A subclass is a dataclass, whose fields are its `benchmark.*` options."""

    name: ClassVar[str]
    jitter: ClassVar[dict[str, float]]  # strengths of colour augmentation
    has_wrong_instructions: ClassVar[bool] = False
    has_planner: ClassVar[bool] = False  # that `eval.planner` chooses
    holdout: float = 0  # the share of episodes that is kept from training

    @abstractmethod
    def training_data(self, root: Path) -> TrainingData: ...

    def require_alike(self, folders: Sequence[Folder]) -> None:  # noqa: B027
        """That these may be mixed, beyond having one embodiment."""


class SimulatedBenchmark(Benchmark):
    tasks: ClassVar[tuple[str, ...]]
    splits: ClassVar[tuple[str, ...]]
    episodes: ClassVar[int]  # of each task, by default
    version: ClassVar[int]  # raised whenever a change to the simulator could move a score
    # By split, and 1 where absent: raised when a change could move only that split's scores.
    revisions: ClassVar[dict[str, int]] = {}
    fps: ClassVar[int]  # of its videos
    searches_seeds: ClassVar[bool] = False  # its episodes depend on `Installation.seeds`
    shares_scenes: ClassVar[bool] = False  # between its splits, whose episodes then go together
    groups: ClassVar[dict[str, tuple[str, ...]]] = {}  # of tasks, where papers average over them
    sources: ClassVar[tuple[str, ...]] = ()  # facts of a simulator that change a seed's scene

    def published(self) -> Provenance:
        """What its whole dataset holds, for planning without it."""
        return Provenance(list(self.tasks), False)

    def scene_kinds(self, split: str, trained: Provenance) -> int:
        """In how many kinds of scene each of a split's tasks is tested."""
        return 1

    def split_tasks(self, split: str, trained: Provenance) -> list[str]:
        """The tasks of a split, for a run that trained on these."""
        return trained.tasks

    def splits_for(self, trained: Provenance) -> dict[str, list[str]]:
        """With their tasks. Randomised scenes are nothing new to a run that trained on some."""
        splits = (s for s in self.splits if not (s == "clean2random" and trained.randomised))
        return {split: self.split_tasks(split, trained) for split in splits}

    def baselines(self, episode: Episode) -> dict[str, float]:
        """The expected success, 0 to 1, of solvers with perfect control and partial knowledge."""
        return {}

    def identify(self, installation: Installation) -> dict[str, str]:
        """What tells this installation from others, beyond the versions of its libraries."""
        return {}

    @abstractmethod
    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        """`count` episodes for each split's tasks."""

    @abstractmethod
    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        """The simulator that gives the observations this embodiment expects."""

    @abstractmethod
    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        """An embodiment and an episode with which to check an installation."""


def episode_stream(name: str, index: int, seed: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), index, seed])


def lerobot_seed(index: int, seed: int) -> int:
    """Of a test scene. At `eval.seed=0` these are the ones that `lerobot-eval` gives."""
    return 1000 + 10**6 * seed + index
