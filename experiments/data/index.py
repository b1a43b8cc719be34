"""One folder's episodes, read and checked once, and kept in the cache.

An entry holds `rows.bin`, a raw record for each frame; `text.bin`, the instructions that the
records point to; and each episode's length and moments. Rows are read from disk as they are
needed, so memory does not grow with the frames.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from backbones.tensor_files import read_tensors, write_tensors
from envs.demonstrations import Demonstrations
from experiments.data.caches.holds import Hold
from experiments.data.contents import Files
from experiments.runtime.digests import CACHE_VERSION
from experiments.runtime.files import make_missing
from experiments.runtime.prefetch import load_ahead
from octap.console import Progress
from octap.errors import naming, require
from octap.formats import digest
from policy.embodiments import Embodiment
from policy.embodiments.base import Encoding
from policy.scaling import Moments

GROUP = 16  # episodes for a loader worker at a time


class Scanned(NamedTuple):
    state: np.ndarray
    actions: np.ndarray
    paraphrases: list[tuple[str, ...]]  # the episode's distinct instructions
    said: list[int]  # which of them each row has


@dataclass
class Index:
    demonstrations: Demonstrations
    embodiment: Embodiment
    cache: Path
    max_gb: float  # of the whole cache

    def __post_init__(self) -> None:
        self.files = Files(self.demonstrations.files(), self.cache)
        # One episode is read each time, so that a change in how files are read changes the key.
        [first] = _scan(self.demonstrations, self.embodiment, False, (0,))
        sample = [first.state.tolist(), first.actions.tolist(), *first[2:]]
        how = [self.demonstrations.settings(), self.embodiment.describe(), CACHE_VERSION]
        self.folder = self.cache / "index" / digest([self.files.key, *how, sample])
        self.holds = Hold(self.folder), Hold(self.files.entry.with_suffix(""))
        values = [("state", "f4", first.state.shape[1:]), ("action", "f4", first.actions.shape[1:])]
        self.record = np.dtype([*values, ("text", "u8", 3), ("check", "u8")])

    def open(self) -> None:
        with self._reading():
            summary = read_tensors(self.folder / "summary.safetensors")
            self.lengths: np.ndarray = summary["lengths"].numpy().copy()
            size = (self.folder / "rows.bin").stat().st_size
            require(size == self.lengths.sum() * self.record.itemsize, "rows.bin has changed size")
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.wordiest = bytes(summary["wordiest"].tolist()).decode()

    def rows(self, episode: int, frame: int = 0, count: int | None = None) -> np.ndarray:
        """Up to `count` records, and none past the episode's end."""
        first, left = self.starts[episode] + frame, self.lengths[episode] - frame
        with self._reading():
            path, count = self.folder / "rows.bin", min(count or left, left)
            rows = np.fromfile(path, self.record, count, offset=first * self.record.itemsize)
            intact = len(rows) == count and (rows["check"] == _checks(rows, first)).all()
            require(intact, "a row has changed")
        return rows

    def paraphrases(self, episode: int, frame: int) -> list[str]:
        offset, size, check = self.rows(episode, frame, 1)[0]["text"].tolist()
        with self._reading():
            text = np.fromfile(self.folder / "text.bin", np.uint8, size, offset=offset).tobytes()
            require(xxh3_64_intdigest(text) == check, "an instruction has changed")
        return list(json.loads(text))

    def moments(self, kind: str, episodes: np.ndarray, horizon: int, how: Encoding) -> Moments:
        """Of the "state" or "action" of these episodes, as the model takes them."""
        sample = [x.tolist() for x in self._encoded(0, horizon, how)] + [
            ["relative"]
        ] * how.relative
        path = self.folder / f"moments-{digest([horizon, sample])}.safetensors"
        make_missing({path: partial(self._write_moments, horizon, how)})
        with self._reading():
            stored = read_tensors(path)[kind].numpy()
        return Moments.merge([Moments(*each) for each in stored[episodes]])

    def fingerprints(self, episode: int) -> np.ndarray:
        """A hash of each row's state and action."""
        rows = self.rows(episode)
        return _hashes(np.hstack([rows["state"], rows["action"]]))

    def build(self, draft: Path, workers: int, bar: Progress, glance: bool) -> None:
        """With `glance`, only one episode of each group has an image decoded: most of the cost."""
        draft.mkdir()
        lengths, wordiest = [], ""
        groups = list(batched(range(len(self.demonstrations)), GROUP))
        scan = partial(_scan, self.demonstrations, self.embodiment, glance)
        with (draft / "rows.bin").open("wb") as rows, (draft / "text.bin").open("wb") as text:
            for group in load_ahead(scan, groups, min(workers, len(groups) - 1)):
                for episode in group:
                    lines = (json.dumps(each).encode() for each in episode.paraphrases)
                    spans = [(text.tell(), text.write(x), xxh3_64_intdigest(x)) for x in lines]
                    records = np.zeros(len(episode.state), self.record)
                    records["state"], records["action"] = episode.state, episode.actions
                    records["text"] = np.array(spans, np.uint64)[episode.said]
                    records["check"] = _checks(records, rows.tell() // self.record.itemsize)
                    rows.write(records.tobytes())
                    lengths.append(len(records))
                    wordiest = max(
                        wordiest, *(t for ts in episode.paraphrases for t in ts), key=len
                    )
                bar.advance(len(group))
        summary = {"lengths": lengths, "wordiest": list(wordiest.encode())}
        write_tensors(
            draft / "summary.safetensors", {k: torch.tensor(v) for k, v in summary.items()}
        )

    def _encoded(self, episode: int, horizon: int, how: Encoding) -> tuple[np.ndarray, np.ndarray]:
        """Its states, and its actions in the chunks that follow one another from the start."""
        rows = self.rows(episode)
        steps = np.arange(0, len(rows), horizon)[:, None] + np.arange(horizon)
        chunks = how.encode(
            rows["state"][steps[:, 0]], rows["action"][np.minimum(steps, len(rows) - 1)]
        )
        return self.embodiment.state(rows["state"]), chunks[steps < len(rows)]

    def _write_moments(self, horizon: int, how: Encoding, draft: Path) -> None:
        episodes = range(len(self.lengths))
        each = [list(map(Moments.of, self._encoded(e, horizon, how))) for e in episodes]
        state, action = (torch.from_numpy(np.array(side)) for side in zip(*each, strict=True))
        write_tensors(draft, {"state": state, "action": action})

    def _reading(self) -> AbstractContextManager[None]:
        return naming(f"the cache entry {self.folder} is damaged; delete it", (OSError, ValueError))


def _checks(records: np.ndarray, first: int) -> np.ndarray:
    """Of all but their last field, and their place, so that neither zeros nor a move passes."""
    words = records.view(np.uint32).reshape(len(records), -1)[:, :-2]
    return np.asarray(_hashes(words) + np.arange(first + 1, first + 1 + len(records), dtype="u8"))


def _hashes(rows: np.ndarray) -> np.ndarray:
    words = rows.view(np.uint32).astype(np.uint64)
    return np.asarray(words @ _multipliers(words.shape[1]))  # which wraps round


@cache
def _multipliers(count: int) -> np.ndarray:
    return np.array([xxh3_64_intdigest(b"", n) | 1 for n in range(count)], np.uint64)


def _scan(
    demonstrations: Demonstrations, embodiment: Embodiment, glance: bool, episodes: tuple[int, ...]
) -> list[Scanned]:
    scanned: list[Scanned] = []
    for episode in episodes:
        state, actions, instructions = demonstrations.trajectory(episode)
        cameras = None if glance and scanned else demonstrations.images(episode, 0)
        with naming(demonstrations.where(episode), (TypeError,)):
            if cameras is not None:  # the embodiment refuses what it cannot take
                embodiment.images(cameras)
            embodiment.state(state), embodiment.encode_chunk(state[0], actions)
            numbers = {text: number for number, text in enumerate(dict.fromkeys(instructions))}
            paraphrases = [tuple(map(embodiment.instruction, text)) for text in numbers]
        scanned.append(Scanned(state, actions, paraphrases, [numbers[t] for t in instructions]))
    return scanned
