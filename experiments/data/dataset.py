"""A benchmark's demonstrations, indexed, and the frames of them that a run trains on."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from envs.registry import get_benchmark
from experiments.config.sections import CacheConfig, TrainConfig
from experiments.data.contents import Contents
from experiments.data.frame_cache import FrameCache, cached_frames
from experiments.data.index import Index
from experiments.data.roots import read_roots
from experiments.data.twins import find_twins
from experiments.runs.run import UNREAD, Run
from experiments.runtime.cores import usable_cores
from experiments.runtime.files import make_missing
from octap.console import progress, say
from octap.errors import OctapError, naming, require
from octap.formats import digest
from policy.embodiments import Embodiment, build_embodiment
from policy.embodiments.base import Encoding
from policy.scaling import Moments

MANY = 1000  # episodes, which are indexed on idle cores even if a run wants no loader workers
MOST_WORKERS = 16


class Part(NamedTuple):
    """Some of one folder's episodes."""

    name: str
    source: Index
    episodes: np.ndarray


def hash_episodes(parts: Sequence[Part]) -> list[str]:
    """By their actions, which are the same wherever a dataset lies and whichever state is read."""
    rows = (part.source.rows(episode) for part in parts for episode in part.episodes)
    return [xxh3_64_hexdigest(each["action"].tobytes()) for each in rows]


class Dataset:
    def __init__(
        self,
        benchmark: Mapping[str, Any],
        root: str | Path,
        cache: Path,
        workers: int,
        max_gb: float = CacheConfig.max_gb,
    ) -> None:
        self.benchmark = get_benchmark(benchmark)
        data, self.origins = read_roots(self.benchmark, root)
        self.folders, self.provenance, described, notes = data
        for note in notes:
            say(note)
        self.embodiment = build_embodiment(described)
        self.indexes = [
            Index(folder.demonstrations, self.embodiment, cache, max_gb) for folder in self.folders
        ]
        self.contents = Contents([index.files for index in self.indexes])
        new = sum(len(index.demonstrations) for index in self.indexes if not index.folder.exists())
        if new > MANY:
            workers = max(workers, min(usable_cores(), MOST_WORKERS))
        with progress("Indexing", new) as bar:
            build = partial(Index.build, workers=workers, bar=bar, glance=self.contents.large)
            make_missing({index.folder: partial(build, index) for index in self.indexes})
        for index in self.indexes:
            index.open()

    @property
    def digest(self) -> str:
        """Of the contents, so that the dataset may move."""
        return self.contents.digests().saved

    def digest_for(self, run: Run) -> str:
        """Of the kind that this run knows its dataset by."""
        known = run.contents["data.root"]
        if known.endswith(UNREAD):
            require(
                known == self.contents.stamp,
                "the dataset changed after the run was begun, or was copied or touched before "
                "all of it had been read\nNothing shows that it is the same data, so begin "
                "again with another out=.",
            )
            return known
        digests = self.contents.digests()
        return known if known in digests else digests.saved

    def parts(self, percent: int = 100, held_out: bool = False) -> list[Part]:
        """A dataset is divided alike whether it is alone or among others."""
        return [
            Part(
                f"{origin}/{folder.name}" if any(self.origins) else folder.name,
                index,
                folder.divide(percent, self.benchmark.holdout)[held_out],
            )
            for folder, index, origin in zip(self.folders, self.indexes, self.origins, strict=True)
        ]

    def shares(self, samples: "Samples", weights: list[float] | None) -> list[tuple[int, float]]:
        """Each dataset's samples, which follow one another, and its share of the draws."""
        if weights is None:
            return []
        count = self.origins[-1] + 1
        require(count > 1, "data.weights needs several datasets: data.root=[A,B]")
        require(len(weights) == count, f"data.weights must have {count} numbers, as data.root has")
        sizes = np.bincount(np.take(self.origins, samples.part), samples.counts)
        return [(int(n), w / sum(weights)) for n, w in zip(sizes, weights, strict=True)]

    def require_unseen(self) -> None:
        """A copied, trimmed or merged recording would put held-out episodes into training."""
        held, trained = (
            [(index, e) for _, index, episodes in self.parts(held_out=side) for e in episodes]
            for side in (True, False)
        )
        episodes = held + trained
        if twins := find_twins([index.fingerprints(e) for index, e in episodes], len(held)):
            a, b = (index.demonstrations.where(e) for index, e in map(episodes.__getitem__, twins))
            raise OctapError(
                f"{a} is held out, but is the same as {b}, whole or in part; remove one"
            )


class Samples:
    """Every `stride`-th frame of each episode, with the chunk of actions that follows it."""

    def __init__(
        self, parts: list[Part], embodiment: Embodiment, stride: int, relative: bool = False
    ) -> None:
        self.encoding = Encoding(embodiment, relative)
        self.parts, self.embodiment, self.stride = parts, embodiment, stride
        self.part = np.repeat(np.arange(len(parts)), [len(part.episodes) for part in parts])
        self.episode = np.concatenate([part.episodes for part in parts])
        self.lengths = np.concatenate([part.source.lengths[part.episodes] for part in parts])
        self.counts = counts = -(-self.lengths // stride)
        self.firsts, self.count = np.cumsum(counts) - counts, int(counts.sum())
        self.caches: dict[Path, FrameCache] = {}  # by the index's folder
        self.contents = Contents([part.source.files for part in parts])

    def __len__(self) -> int:
        return self.count

    @property
    def choice(self) -> str:
        """A digest of which episodes these are."""
        return digest([part.episodes.tolist() for part in self.parts])

    @property
    def wordiest(self) -> str:
        return max((part.source.wordiest for part in self.parts), key=len)

    def moments(self, kind: str, horizon: int) -> Moments:
        return Moments.merge(
            [p.source.moments(kind, p.episodes, horizon, self.encoding) for p in self.parts]
        )

    def require_untouched(self) -> None:
        """Before anything that was learnt from them is saved."""
        for files in self.contents.folders:
            files.require_untouched()

    def cache_frames(self, train: TrainConfig) -> None:
        """Readies the images to be read in any order, where this run would repay that."""
        self.caches = cached_frames([part[1:] for part in self.parts], self.stride, train)

    def observe(
        self, indices: Sequence[int], rngs: Sequence[np.random.Generator] | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """Images (batch, view, height, width, 3) and instructions.

        `rngs` draw each sample's crop and paraphrase. Without them, a sample is always the same.
        """
        images = []
        for number, (source, episode, frame) in enumerate(self._frames(indices)):
            rng = rngs[number] if rngs else None
            cameras = self.caches.get(source.folder, source.demonstrations).images(episode, frame)
            with naming(source.demonstrations.where(episode)):
                images.append(self.embodiment.images(cameras, rng))
        return np.stack(images), list(self.instructions(indices, rngs))

    def instructions(
        self, indices: Sequence[int], rngs: Sequence[np.random.Generator] | None = None
    ) -> Iterator[str]:
        """As `observe` gives them: no embodiment has both random crops and several paraphrases."""
        for number, (source, episode, frame) in enumerate(self._frames(indices)):
            paraphrases = source.paraphrases(episode, frame)
            turn = rngs[number].integers(len(paraphrases)) if rngs else frame // self.stride
            yield paraphrases[turn % len(paraphrases)]

    def chunks(self, indices: Sequence[int], horizon: int) -> tuple[np.ndarray, ...]:
        """States; actions (batch, step, width), the last repeated past the end; which are valid."""
        steps, states, actions, valid = np.arange(horizon), [], [], []
        for source, episode, frame in self._frames(indices):
            rows = source.rows(episode, frame, horizon)
            states.append(rows["state"][0])
            actions.append(rows["action"][np.minimum(steps, len(rows) - 1)])
            valid.append(steps < len(rows))
        raw = np.stack(states)
        encoded = self.encoding.encode(raw, np.stack(actions))
        return self.embodiment.state(raw), encoded, np.stack(valid)

    def earlier(self, indices: Sequence[int], ages: Sequence[int]) -> list[int]:
        """For each, the samples that many steps before it, or else its episode's first."""
        back = np.minimum(self._locate(indices)[1][:, None], ages) // self.stride
        return list((np.asarray(indices)[:, None] - back).ravel().tolist())

    def _locate(self, indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.firsts, indices, side="right") - 1
        return places, (np.asarray(indices) - self.firsts[places]) * self.stride

    def _frames(self, indices: Sequence[int]) -> Iterator[tuple[Index, int, int]]:
        for place, frame in zip(*self._locate(indices), strict=True):
            yield self.parts[self.part[place]].source, int(self.episode[place]), int(frame)
