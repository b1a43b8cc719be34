"""One folder's episodes, read and checked once, and kept in the cache as the model takes them.

An entry holds `rows.bin`, a record for each frame; `text.bin`, the instructions that the records
point to; and each episode's length and moments. Rows are read from disk as they are needed, so
memory does not grow with the frames.
"""

import json
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs.demonstrations import Demonstrations
from envs.readers import lerobot_layout, parquet, video
from experiments.data.contents import Files
from experiments.runtime.digests import digest, digest_code
from experiments.runtime.prefetch import load_ahead
from octap.console import Progress
from octap.errors import naming, require
from octap.formats import write_json
from policy.embodiments import Embodiment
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
    max_gb: float  # of frames that a run may keep there

    def __post_init__(self) -> None:
        state, action = self.embodiment.widths
        self.record = np.dtype(
            [("state", "f4", (state,)), ("action", "f4", (action,)), ("text", "i8", (2,))]
        )
        kinds = (*type(self.demonstrations).__mro__, *type(self.embodiment).__mro__)
        ours = [kind for kind in kinds if kind.__module__.startswith(("envs", "policy"))]
        self.code = digest_code(*ours, lerobot_layout, parquet, video, Index, Moments)
        self.files = Files(self.demonstrations.files(), self.cache)
        how = [self.demonstrations.settings(), self.embodiment.describe(), self.code]
        self.folder = self.cache / "index" / digest([self.files.key, *how])

    def open(self) -> None:
        with naming(f"the cache entry {self.folder} is damaged; delete it", (OSError, ValueError)):
            summary = json.loads((self.folder / "index.json").read_bytes())
            for name, size in summary["sizes"].items():
                require((self.folder / name).stat().st_size == size, f"{name} has changed size")
            self.lengths: np.ndarray = np.load(self.folder / "lengths.npy")
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.wordiest: str = summary["wordiest"]

    def rows(self, episode: int, frame: int, count: int) -> np.ndarray:
        """Up to `count` records, and none past the episode's end."""
        count = min(count, self.lengths[episode] - frame)
        offset = (self.starts[episode] + frame) * self.record.itemsize
        return np.fromfile(self.folder / "rows.bin", self.record, count, offset=offset)

    def paraphrases(self, episode: int, frame: int) -> list[str]:
        offset, size = self.rows(episode, frame, 1)[0]["text"]
        text = np.fromfile(self.folder / "text.bin", np.uint8, size, offset=offset)
        return list(json.loads(text.tobytes()))

    def moments(self, kind: str, episodes: np.ndarray) -> Moments:
        """Of the "state" or "action" of these episodes."""
        return Moments.merge([Moments(*each) for each in self._moments(kind)[episodes]])

    def fingerprints(self, episodes: np.ndarray) -> list[bytes]:
        """Equal statistics of every value mean equal rows."""
        both = np.concatenate([self._moments(kind) for kind in ("state", "action")], axis=-1)
        return [each.tobytes() for each in both[episodes]]

    def _moments(self, kind: str) -> np.ndarray:
        return np.asarray(np.load(self.folder / f"{kind}.npy"))

    def build(self, draft: Path, workers: int, bar: Progress, glance: bool) -> None:
        """With `glance`, only one episode of each group has an image decoded: most of the cost."""
        draft.mkdir()
        lengths, states, actions, wordiest = [], [], [], ""
        groups = list(batched(range(len(self.demonstrations)), GROUP))
        scan = partial(_scan, self.demonstrations, self.embodiment, glance)
        with (draft / "rows.bin").open("wb") as rows, (draft / "text.bin").open("wb") as text:
            for group in load_ahead(scan, groups, min(workers, len(groups) - 1)):
                for episode in group:
                    spans = [
                        (text.tell(), text.write(json.dumps(paraphrases).encode() + b"\n"))
                        for paraphrases in episode.paraphrases
                    ]
                    records = np.empty(len(episode.state), self.record)
                    records["state"], records["action"] = episode.state, episode.actions
                    records["text"] = np.array(spans)[episode.said]
                    rows.write(records.tobytes())
                    lengths.append(len(records))
                    states.append(Moments.of(episode.state))
                    actions.append(Moments.of(episode.actions))
                    wordiest = max(
                        wordiest, *(max(w, key=len) for w in episode.paraphrases), key=len
                    )
                bar.advance(len(group))
        for name, values in (("lengths", lengths), ("state", states), ("action", actions)):
            np.save(draft / f"{name}.npy", np.array(values))
        sizes = {path.name: path.stat().st_size for path in draft.iterdir()}
        write_json(draft / "index.json", {"wordiest": wordiest, "sizes": sizes})


def _scan(
    demonstrations: Demonstrations, embodiment: Embodiment, glance: bool, episodes: tuple[int, ...]
) -> list[Scanned]:
    scanned: list[Scanned] = []
    for episode in episodes:
        state, actions, instructions = demonstrations.trajectory(episode)
        cameras = None if glance and scanned else demonstrations.images(episode, 0)
        with naming(demonstrations.where(episode), (TypeError,)):
            if cameras is not None:
                embodiment.images(cameras)
            numbers = {text: number for number, text in enumerate(dict.fromkeys(instructions))}
            paraphrases = [tuple(map(embodiment.instruction, text)) for text in numbers]
            said = [numbers[text] for text in instructions]
            scanned.append(
                Scanned(embodiment.state(state), embodiment.to_model(actions), paraphrases, said)
            )
    return scanned
