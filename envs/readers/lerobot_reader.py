"""Reads LeRobot v2.0, v2.1 and v3.0 datasets in place. Stored statistics are never read."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from envs.demonstrations import Demonstrations, Trajectory, find_folders
from envs.readers import parquet
from envs.readers.damage import reading
from envs.readers.lerobot_features import Features
from envs.readers.lerobot_layout import FAULTS, Entry, read_layout
from envs.readers.video import count_frames, read_frame, read_header
from octap.errors import OctapError, naming, require
from octap.formats import read_json

ON_CUSTOM = "On benchmark=custom"  # which alone has the options that a refusal names
RECIPE = "meta/octap.json"  # in a dataset that Octap collected: its settings
LOOKED_AT = 50  # episodes, evenly spaced, whose timestamps are held to the stated rate


def find_datasets(root: Path) -> list[Path]:
    # A folder with half of a dataset counts too, so that it is refused and not passed over.
    found = find_folders(root, lambda p: (p / "meta").is_dir() or any(p.glob("[dv]*/chunk-000")))
    require(found, f"there is no LeRobot dataset at or under {root}: none has meta/info.json")
    return found


class LeRobotDemonstrations(Demonstrations):
    """`cameras`, `state` and `action` pick features. `instruction` is for rows that have none."""

    def __init__(
        self,
        root: Path,
        cameras: Sequence[str] | None = None,
        state: Sequence[str] | None = None,
        action: Sequence[str] | None = None,
        instruction: str | None = None,
    ) -> None:
        self.root, self.instruction = root, instruction
        self.described = root / "meta" / "modality.json"
        self.frames: dict[tuple[int, str], Sequence[int]] = {}  # by episode and video
        needed = (path for path in root.glob("meta/**/*") if "stats" not in path.name)
        with reading(f"cannot read the dataset at {root}", FAULTS, needed):
            self.info = read_json(root / "meta" / "info.json")
            if (root / RECIPE).exists():
                self.stride = read_json(root / RECIPE).get("stride", 1)
            self.modality = read_json(self.described) if self.described.exists() else {}
            with naming("info.json" + " or modality.json" * bool(self.modality), FAULTS):
                self.features = features = Features(self.info["features"], self.modality)
                wanted = {"state": state, "action": action}
                self.columns = {kind: features.columns(kind, keys) for kind, keys in wanted.items()}
                self.names = {
                    kind: [name for key in keys for name in features.names(key)]
                    for kind, keys in self.columns.items()
                }
                self.unused = features.unused([*self.columns["state"], *self.columns["action"]])
                self.cameras = features.cameras(cameras)
                keys = self.cameras.values()
                videos = [key for key in keys if features.declared[key]["dtype"] == "video"]
            require(
                self.columns["action"],
                f"its features have no 'action'. {ON_CUSTOM}, choose with "
                f"benchmark.action_columns=A,B from {', '.join(features.numeric())}",
            )
            self.layout = read_layout(root, self.info, videos)
        if not cameras:
            self._drop_depth_maps()
        require(self.cameras, f"the dataset at {root} has no colour camera")

    def __len__(self) -> int:
        return len(self.layout.episodes)

    def where(self, episode: int) -> str:
        entry = self.layout.episodes[episode]
        return f"episode {entry.number} ({entry.table})"

    def settings(self) -> object:
        return [self.info, self.cameras, self.columns, self.instruction]

    def files(self) -> list[Path]:
        tables = {entry.table for entry in self.layout.episodes}
        videos = {clip.file for entry in self.layout.episodes for clip in entry.videos.values()}
        lists = [self.root / name for name in self.layout.files]
        contents = [*sorted(tables, key=str), *sorted(videos, key=str)]
        return lists + contents + [self.described] * bool(self.modality)

    def groups(self, kind: str) -> dict[str, range]:
        """Where `modality.json` puts each part of the robot within a "state" or an "action"."""
        with naming(f"cannot read {self.described}", FAULTS):
            return self.features.groups(kind, self.columns[kind])

    def trajectory(self, episode: int) -> Trajectory:
        entry = self.layout.episodes[episode]
        with self._reading(episode):
            task = self.features.instruction_column(parquet.column_names(entry.table))
            rows = self._rows(entry, task, *self.columns["state"], *self.columns["action"])
            for key, clip in entry.videos.items():
                count, frames = count_frames(clip.file), self._frames(entry, key)
                require(
                    frames[-1] < count,
                    f"{clip.file} has {max(0, count - frames[0])} frames for its {len(rows)} rows",
                )
            texts = [entry.remarks] * len(rows) if entry.remarks else self._texts(entry, rows, task)
            state, actions = (self._vectors(rows, keys) for keys in self.columns.values())
        return Trajectory(state, actions, [(text,) for text in texts])

    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        entry, found = self.layout.episodes[episode], {}
        with self._reading(episode):
            require(frame < entry.length, f"it has no frame {frame}")
            require(
                frame % self.stride == 0, f"collect.stride={self.stride} left frame {frame} undrawn"
            )
            for key, clip in entry.videos.items():
                found[key] = read_frame(clip.file, self._frames(entry, key)[frame])
            for key, image in self._in_table(entry, frame).items():
                if image is None:
                    raise OctapError(f"'{key}' is a depth map, not a colour image")
                found[key] = image
        return {camera: found[key] for camera, key in self.cameras.items()}

    def detour(self) -> float:
        """Roughly how many times more a frame costs at random than in order, by the first files."""
        entry = self.layout.episodes[0]
        with self._reading(0):
            videos = [clip.file for clip in entry.videos.values()]
            spans = [count_frames(v) / max(1, count_frames(v, keys_only=True)) for v in videos]
            if len(videos) < len(self.cameras):
                spans.append(parquet.mean_group_size(entry.table))
        return max(spans) / 4  # half of the way on average, and half of those frames are skipped

    def doubts(self) -> list[str]:
        """What may not be as the user thinks, though the samples can be read."""
        notes, fps, episodes = [], self.info.get("fps"), self.layout.episodes
        for episode in range(0, len(self), len(self) // LOOKED_AT + 1):
            with self._reading(episode):
                steps = np.diff(self._column(episodes[episode], "timestamp"))
            if fps and len(steps) and (step := np.median(steps)) > 0 and abs(step * fps - 1) > 0.25:
                notes.append(
                    f"The timestamps of {self.where(episode)} give {1 / step:.3g} steps a second, "
                    f"and info.json says {fps:g}, which the policy will record as its rate."
                )
                break
        rows = sum(entry.length for entry in episodes)
        if (stated := self.info.get("total_frames", rows)) != rows:
            notes.append(f"{self.root} lists {rows} frames, and its info.json says {stated}.")
        for camera, image in self.images(0, 0).items():
            shape = self.features.declared[self.cameras[camera]].get("shape") or image.shape
            if not {*image.shape[:2]} <= {*shape}:
                notes.append(f"'{camera}' has shape {image.shape}, and info.json says {shape}.")
        texts = [key for key, own in self.features.declared.items() if own["dtype"] == "string"]
        with self._reading(0):
            used = self.features.instruction_column(parquet.column_names(episodes[0].table))
        if texts and used not in texts:
            notes.append(f"The instructions come from {used}, not from {', '.join(texts)}.")
        if self.unused:
            options = "benchmark.state_columns and benchmark.action_columns"
            notes.append(f"Not using the columns {', '.join(self.unused)}; see {options}.")
        return notes

    def _reading(self, episode: int) -> AbstractContextManager[None]:
        entry = self.layout.episodes[episode]
        files = [entry.table, *(clip.file for clip in entry.videos.values())]
        return reading(self.where(episode), FAULTS, files)

    def _drop_depth_maps(self) -> None:
        """Those that info.json does not flag. Their first image shows what they are."""
        first = self.layout.episodes[0]
        with self._reading(0):
            deep = {key for key, clip in first.videos.items() if read_header(clip.file)[2]}
            deep |= {key for key, image in self._in_table(first, 0).items() if image is None}
        self.cameras = {name: key for name, key in self.cameras.items() if key not in deep}
        for entry in self.layout.episodes:
            for key in deep:
                entry.videos.pop(key, None)

    def _in_table(self, entry: Entry, frame: int) -> dict[str, np.ndarray | None]:
        keys = tuple(key for key in dict.fromkeys(self.cameras.values()) if key not in entry.videos)
        return parquet.read_images(entry.table, keys, _own_rows(entry)[frame]) if keys else {}

    def _rows(self, entry: Entry, *columns: str) -> pa.Table:
        return parquet.read_table(entry.table, tuple(dict.fromkeys(columns))).take(_own_rows(entry))

    def _frames(self, entry: Entry, key: str) -> Sequence[int]:
        if (entry.number, key) not in self.frames:
            found = entry.videos[key].frames(
                entry.length, self.info.get("fps"), partial(self._column, entry)
            )
            self.frames[entry.number, key] = found
        return self.frames[entry.number, key]

    def _column(self, entry: Entry, name: str) -> np.ndarray:
        """Empty where the table has none."""
        if name not in parquet.column_names(entry.table):
            return np.empty(0)
        return parquet.read_numbers(self._rows(entry, name), name, 1)[:, 0].astype("f8")

    def _texts(self, entry: Entry, rows: pa.Table, column: str) -> list[str]:
        """The column holds the instructions themselves, or their numbers in the task list."""
        values, tasks = parquet.read_numbers(rows, column, 1).ravel().tolist(), self.layout.tasks
        numbers = {value for value in values if not isinstance(value, str | None)}
        unknown = numbers - tasks.keys()
        require(not unknown, f"{self.layout.files[0]} has no task {min(unknown, default=0)}")
        texts = [tasks.get(value, value) for value in values]
        # A merge that renumbers the tasks but not the rows. A reworded task is no such thing.
        if column == "task_index" and isinstance(entry.tasks, list) and entry.tasks:
            require(
                any(task in texts or task not in tasks.values() for task in entry.tasks),
                f"its task_index means {texts[0]!r}, and the episode list says {entry.tasks[0]!r}",
            )
        texts = [text if str(text or "").strip() else self.instruction for text in texts]
        require(
            None not in texts,
            f"its instruction is empty. {ON_CUSTOM}, give such rows one with "
            "benchmark.instruction=TEXT",
        )
        return texts

    def _vectors(self, rows: pa.Table, keys: list[str]) -> np.ndarray:
        parts = [parquet.read_numbers(rows, key, self.features.width(key)) for key in keys]
        return np.hstack([np.empty((len(rows), 0), "f4"), *(part.astype("f4") for part in parts)])


def _own_rows(entry: Entry) -> np.ndarray:
    rows = parquet.own_rows(entry.table, entry.number)
    require(
        len(rows) == entry.length > 0,
        f"it has {len(rows)} rows of that episode_index, and the episode list says {entry.length}",
    )
    return rows
