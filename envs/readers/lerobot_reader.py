"""Reads LeRobot v2.0, v2.1 and v3.0 datasets in place. Stored statistics are never read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from envs.demonstrations import Demonstrations, Trajectory, find_folders
from envs.readers.lerobot_layout import Clip, read_layout
from envs.readers.parquet import mean_group_size, own_rows, read_images, read_numbers, read_table
from envs.readers.video import count_frames, read_frame
from octap.errors import naming, require
from octap.formats import read_json

STATE, ACTION, CAMERA = "observation.state", "action", "observation.images."
DESCRIPTION = "annotation.human.action.task_description"
FAULTS = (
    OSError,
    ValueError,
    ArithmeticError,
    LookupError,
    TypeError,
    AttributeError,
    pa.ArrowException,
)


def find_datasets(root: Path) -> list[Path]:
    # A folder with half of a dataset counts too, so that it is refused and not passed over.
    found = find_folders(root, lambda p: (p / "meta").is_dir() or any(p.glob("[dv]*/chunk-000")))
    require(found, f"there is no LeRobot dataset at or under {root}: none has meta/info.json")
    return found


class LeRobotDemonstrations(Demonstrations):
    """Finds frames by number, never by timestamp. `cameras` picks some; by default all."""

    def __init__(self, root: Path, cameras: Sequence[str] | None = None) -> None:
        self.root = root
        self.info = read_json(root / "meta" / "info.json")
        self.described = root / "meta" / "modality.json"
        self.modality = read_json(self.described) if self.described.exists() else {}
        with naming(f"cannot read the dataset at {root}", FAULTS):
            self.features = self.info["features"]
            self.columns = {
                "state": self._columns("state", STATE, "state"),
                "action": self._columns("action", ACTION, "actions"),
            }
            require(self.columns["action"], "its features have no 'action'")
            self.cameras = self._cameras(cameras)
            videos = [k for k in self.cameras.values() if self.features[k]["dtype"] == "video"]
            self.layout = read_layout(root, self.info, videos)

    def __len__(self) -> int:
        return len(self.layout.episodes)

    def where(self, episode: int) -> str:
        entry = self.layout.episodes[episode]
        return f"episode {entry.number} ({self.root / entry.table})"

    def settings(self) -> object:
        return [self.info, self.cameras]

    def files(self) -> list[Path]:
        tables = {entry.table for entry in self.layout.episodes}
        videos = {clip.file for entry in self.layout.episodes for clip in entry.videos.values()}
        names = [*self.layout.files, *sorted(tables), *sorted(videos)]
        return [self.root / name for name in names] + [self.described] * bool(self.modality)

    def names(self, kind: str) -> list[str]:
        """Of each value in a "state" or an "action"."""
        names: list[str] = []
        for key in self.columns[kind]:
            given = self.features[key].get("names") or []
            if isinstance(given, dict):
                given = [name for group in given.values() for name in group]
            width = self._width(key)
            names += (
                map(str, given) if len(given) == width else (f"{key}[{i}]" for i in range(width))
            )
        return names

    def groups(self, kind: str) -> dict[str, range]:
        """Where `modality.json` puts each part of the robot within a "state" or an "action"."""
        keys, usual = self.columns[kind], STATE if kind == "state" else ACTION
        starts = {key: sum(map(self._width, keys[:i])) for i, key in enumerate(keys)}
        with naming(f"cannot read {self.described}", FAULTS):
            return {
                name: range(first + group["start"], first + group["end"])
                for name, group in self.modality.get(kind, {}).items()
                for first in [starts[group.get("original_key") or usual]]
            }

    def trajectory(self, episode: int) -> Trajectory:
        entry = self.layout.episodes[episode]
        task = DESCRIPTION if DESCRIPTION in self.features else "task_index"
        columns = (task, *self.columns["state"], *self.columns["action"])
        with naming(self.where(episode), FAULTS):
            rows = read_table(self.root / entry.table, columns)
            rows = rows.take(own_rows(self.root / entry.table, entry.number))
            require(
                len(rows) == entry.length > 0,
                f"it has {len(rows)} rows of that episode_index, and the episode list says "
                f"{entry.length}",
            )
            for clip in entry.videos.values():
                self._check_frames(clip, entry.length)
            if entry.remarks:
                texts = [entry.remarks] * len(rows)
            else:
                numbers = read_numbers(rows, task, 1).ravel().tolist()
                unknown = set(numbers) - self.layout.tasks.keys()
                require(not unknown, f"the task list has no task {min(unknown, default=0)}")
                texts = [self.layout.tasks[number] for number in numbers]
            state, actions = (self._vectors(rows, keys) for keys in self.columns.values())
        return Trajectory(state, actions, [(text,) for text in texts])

    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        entry, found = self.layout.episodes[episode], {}
        with naming(self.where(episode), FAULTS):
            for key, clip in entry.videos.items():
                found[key] = read_frame(self.root / clip.file, clip.first + frame)
            if keys := tuple(key for key in self.cameras.values() if key not in found):
                table = self.root / entry.table
                found |= read_images(table, keys, own_rows(table, entry.number)[frame])
        return {camera: found[key] for camera, key in self.cameras.items()}

    def detour(self) -> float:
        """Roughly how many times more a frame costs at random than in order, by the first files."""
        entry = self.layout.episodes[0]
        with naming(self.where(0), FAULTS):
            videos = [self.root / clip.file for clip in entry.videos.values()]
            spans = [count_frames(v) / max(1, count_frames(v, keys_only=True)) for v in videos]
            if len(videos) < len(self.cameras):
                table = self.root / entry.table
                spans.append(mean_group_size(table))
        return max(spans) / 4  # half of the way on average, and half of those frames are skipped

    def _check_frames(self, clip: Clip, rows: int) -> None:
        found = max(0, count_frames(self.root / clip.file) - clip.first)
        found = found if clip.frames is None else min(found, clip.frames)
        # Some recorders add a closing frame. Any more, and rows and frames may not match.
        require(
            rows <= found <= rows + 1,
            f"{self.root / clip.file} has {found} frames for its {rows} rows",
        )

    def _columns(self, kind: str, usual: str, other: str) -> list[str]:
        if groups := self.modality.get(kind):
            return list(dict.fromkeys(g.get("original_key") or usual for g in groups.values()))
        whole = [key for key in (usual, other) if key in self.features]
        return whole[:1] or [key for key in self.features if key.startswith(f"{usual}.")]

    def _cameras(self, wanted: Sequence[str] | None) -> dict[str, str]:
        found = {
            name: entry.get("original_key") or CAMERA + name
            for name, entry in self.modality.get("video", {}).items()
        } or {
            key.removeprefix(CAMERA).removeprefix("observation."): key
            for key, feature in self.features.items()
            if feature["dtype"] in ("video", "image")
        }
        found = {n: key for n, key in found.items() if not _is_depth(self.features.get(key, {}))}
        require(found, "it has no colour camera")
        for name in wanted or ():
            require(name in found, f"it has no colour camera '{name}', only {', '.join(found)}")
        return {name: found[name] for name in wanted or sorted(found)}

    def _width(self, key: str) -> int:
        return int(np.prod(self.features[key]["shape"]))

    def _vectors(self, rows: pa.Table, keys: list[str]) -> np.ndarray:
        parts = [np.empty((len(rows), 0), np.float32)]
        parts += [read_numbers(rows, key, self._width(key)).astype(np.float32) for key in keys]
        return np.concatenate(parts, axis=1)


def _is_depth(feature: dict[str, Any]) -> bool:
    details = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(details.get("is_depth_map") or details.get("video.is_depth_map"))
