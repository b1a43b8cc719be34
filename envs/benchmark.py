"""The contracts of a benchmark and of its demonstrations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from envs.workers import SimulatorSpec


@dataclass(frozen=True)
class Episode:
    """One test or demonstration, whole: the same fields always give the same episode."""

    split: str
    task: str
    index: int
    seed: int  # of the policy's noise, or the expert's
    instruction: str
    wrong_instruction: str  # names another object in the scene
    step_limit: int
    scene: dict[str, Any]  # for the simulator to read


class Trajectory(NamedTuple):
    """An episode's raw rows. Each action is the one taken on seeing that row's observation."""

    state: np.ndarray
    actions: np.ndarray
    instructions: list[str]


@dataclass(frozen=True)
class Provenance:
    """What a dataset holds, which decides the splits that are out of distribution for it."""

    tasks: list[str]
    randomised: bool


class Demonstrations(ABC):
    """Episodes as raw observations and actions, whatever the file format. Picklable."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def trajectory(self, episode: int) -> Trajectory: ...

    @abstractmethod
    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        """Camera name → RGB bytes."""

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that the samples depend on, in a fixed order."""


class TrainingData(NamedTuple):
    demonstrations: Demonstrations
    provenance: Provenance
    embodiment: dict[str, Any]  # its description, since `envs` does not import `policy`


class Benchmark(ABC):
    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]
    splits: ClassVar[tuple[str, ...]]
    version: ClassVar[int]  # raised whenever a change to the simulator could move a score
    fps: ClassVar[int]
    jitter: ClassVar[dict[str, float]]  # strengths of colour augmentation

    @abstractmethod
    def training_data(self, root: Path) -> TrainingData: ...

    @abstractmethod
    def test_episode(self, split: str, task: str, index: int, seed: int) -> Episode: ...

    @abstractmethod
    def simulator(self, embodiment: dict[str, Any]) -> SimulatorSpec:
        """The simulator that gives the observations this embodiment expects."""
