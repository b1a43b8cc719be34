"""A benchmark's demonstrations, indexed, and the frames of them that a run trains on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envs.registry import get_benchmark
from experiments.config import CacheConfig, TrainConfig
from experiments.digests import digest
from experiments.frame_cache import FrameCache, cached_frames
from experiments.index import Index
from experiments.runs import RUN_FILE, Run
from octap.console import progress, say
from octap.errors import naming, require
from policy.embodiments import Embodiment, build_embodiment
from policy.scaling import Moments


class Part(NamedTuple):
    """Some of one folder's episodes."""

    name: str
    source: Index
    episodes: np.ndarray


class Dataset:
    def __init__(
        self,
        benchmark: Mapping[str, Any],
        root: Path,
        cache: Path,
        workers: int,
        max_gb: float = CacheConfig.max_gb,
    ) -> None:
        self.benchmark = get_benchmark(benchmark)
        self.folders, self.provenance, described, notes = self.benchmark.training_data(root)
        for note in notes:
            say(note)
        self.embodiment = build_embodiment(described)
        self.indexes = [
            Index(folder.demonstrations, self.embodiment, cache, max_gb) for folder in self.folders
        ]
        new = sum(len(index.demonstrations) for index in self.indexes if not index.folder.exists())
        with progress("Indexing", new) as bar:
            pairs = [pair for index in self.indexes for pair in index.open(workers, bar)]
        # Of the contents, so that the dataset may move.
        self.digest, self._of_bytes = map(digest, zip(*pairs, strict=True))

    def digest_for(self, run: Run) -> str:
        """A run from before 0.3.0 knows a dataset by its exact bytes."""
        return self._of_bytes if run.contents["data.root"] == self._of_bytes else self.digest

    def digest_beside(self, out: Path) -> str:
        """For a new run, which must pool with such runs in its study or sweep."""
        if self._of_bytes != self.digest:
            for file in out.absolute().parent.parent.glob(f"*/*/{RUN_FILE}"):
                with suppress(OSError):
                    if self._of_bytes.encode() in file.read_bytes():
                        return self._of_bytes
        return self.digest

    def parts(self, percent: int = 100, held_out: bool = False) -> list[Part]:
        return [
            Part(folder.name, index, folder.divide(percent, self.benchmark.holdout)[held_out])
            for folder, index in zip(self.folders, self.indexes, strict=True)
        ]

    def require_unseen(self) -> None:
        """A copied or merged recording would put held-out episodes into training."""
        held, trained = (
            {
                mark: index.demonstrations.where(episode)
                for _, index, episodes in self.parts(held_out=side)
                for episode, mark in zip(episodes, index.fingerprints(episodes), strict=True)
            }
            for side in (True, False)
        )
        for mark, place in held.items():
            twin = trained.get(mark)
            require(not twin, f"{place} is held out, but is the same as {twin}; remove one")


class Samples:
    """Every `stride`-th frame of each episode, with the chunk of actions that follows it."""

    def __init__(self, parts: list[Part], embodiment: Embodiment, stride: int) -> None:
        self.parts, self.embodiment, self.stride = parts, embodiment, stride
        self.part = np.repeat(np.arange(len(parts)), [len(part.episodes) for part in parts])
        self.episode = np.concatenate([part.episodes for part in parts])
        self.lengths = np.concatenate([part.source.lengths[part.episodes] for part in parts])
        counts = -(-self.lengths // stride)
        self.firsts, self.count = np.cumsum(counts) - counts, int(counts.sum())
        self.caches: dict[Path, FrameCache] = {}  # by the index's folder

    def __len__(self) -> int:
        return self.count

    @property
    def choice(self) -> str:
        """A digest of which episodes these are."""
        return digest([part.episodes.tolist() for part in self.parts])

    @property
    def wordiest(self) -> str:
        return max((part.source.wordiest for part in self.parts), key=len)

    def instructions(self) -> Iterator[str]:
        return (text for part in self.parts for text in part.source.instructions())

    def moments(self, kind: str) -> Moments:
        return Moments.merge([part.source.moments(kind, part.episodes) for part in self.parts])

    def cache_frames(self, train: TrainConfig) -> None:
        """Readies the pictures to be read in any order, where this run would repay that."""
        self.caches = cached_frames([part[1:] for part in self.parts], self.stride, train)

    def steps_left(self, indices: Sequence[int]) -> np.ndarray:
        places, frames = self._locate(indices)
        return np.asarray(self.lengths[places] - frames)

    def observe(
        self, indices: Sequence[int], rngs: Sequence[np.random.Generator] | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """Images (batch, view, height, width, 3) and instructions.

        `rngs` draw each sample's crop and wording. Without them, a sample is always the same.
        """
        images, instructions = [], []
        for number, (source, episode, frame) in enumerate(self._frames(indices)):
            rng = rngs[number] if rngs else None
            cameras = self.caches.get(source.folder, source.demonstrations).images(episode, frame)
            with naming(source.demonstrations.where(episode)):
                images.append(self.embodiment.images(cameras, rng))
            wordings = source.wordings(episode, frame)
            turn = rng.integers(len(wordings)) if rng else frame // self.stride
            instructions.append(wordings[turn % len(wordings)])
        return np.stack(images), instructions

    def chunks(self, indices: Sequence[int], horizon: int) -> tuple[np.ndarray, ...]:
        """States; actions (batch, step, width), the last repeated past the end; which are real."""
        steps, states, actions, valid = np.arange(horizon), [], [], []
        for source, episode, frame in self._frames(indices):
            rows = source.rows(episode, frame, horizon)
            states.append(rows["state"][0])
            actions.append(rows["action"][np.minimum(steps, len(rows) - 1)])
            valid.append(steps < len(rows))
        return np.stack(states), np.stack(actions), np.stack(valid)

    def _locate(self, indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.firsts, indices, side="right") - 1
        return places, (np.asarray(indices) - self.firsts[places]) * self.stride

    def _frames(self, indices: Sequence[int]) -> Iterator[tuple[Index, int, int]]:
        for place, frame in zip(*self._locate(indices), strict=True):
            yield self.parts[self.part[place]].source, int(self.episode[place]), int(frame)
