"""The contract of a dataset reader, and the subsets that all runs share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octap.errors import require

SUBSET_SEED = 42  # the published subsets' own


class Trajectory(NamedTuple):
    """An episode's raw rows. Each action is the one taken on seeing that row's observation."""

    state: np.ndarray
    actions: np.ndarray
    instructions: list[tuple[str, ...]]  # each row's, in all its paraphrases


class Demonstrations(ABC):
    """A folder's episodes as raw observations and actions, whatever the file format.

    Opening one reads its metadata alone. It must be picklable.
    """

    stride = 1  # only the frames at multiples of this have images

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def trajectory(self, episode: int) -> Trajectory:
        """Also checks that every row has its images."""

    @abstractmethod
    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        """Camera name → RGB bytes."""

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that the samples depend on, in a fixed order."""

    @abstractmethod
    def where(self, episode: int) -> str:
        """The episode's number and file, for messages."""

    def settings(self) -> object:
        """What decides how the files are read, beyond their contents, as JSON can hold it."""
        return None


class Folder(NamedTuple):
    name: str  # seeds its subsets, so it does not depend on where the dataset lies
    demonstrations: Demonstrations

    def divide(self, percent: int, holdout: float) -> tuple[np.ndarray, np.ndarray]:
        """The episodes to train on, and those held out. A smaller percentage gives a subset."""
        name = int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:8], "little")
        order = np.random.default_rng(name ^ SUBSET_SEED).permutation(len(self.demonstrations))
        kept = len(order) - (max(1, round(holdout * len(order))) if holdout else 0)
        require(kept > 0, f"benchmark.holdout leaves no episode of '{self.name}' to train on")
        return np.sort(order[: max(1, kept * percent // 100)]), np.sort(order[kept:])


def require_root(root: Path) -> None:
    hint = (
        f"; a dataset on the hub is hf://{root}"
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(root))
        else ""
    )
    require(root.is_dir(), f"data.root {root} is not a folder{hint}")


def find_folders(root: Path, is_dataset: Callable[[Path], bool]) -> list[Path]:
    """The datasets at or under `root`, through links too. None is searched for further ones."""
    require_root(root)

    def search(place: Path, above: frozenset[Path]) -> list[Path]:
        require(place.exists(), f"{place} is a broken link")
        if not place.is_dir() or place.resolve() in above:
            return []
        if is_dataset(place):
            return [place]
        children = sorted(place.glob("[!.]*"))
        return [found for child in children for found in search(child, above | {place.resolve()})]

    return search(root, frozenset())
