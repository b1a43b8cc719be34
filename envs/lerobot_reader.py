"""Reads LeRobot v2.0, v2.1 and v3.0 datasets in place. Stored statistics are never read."""

import io
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from envs.demonstrations import Demonstrations, Trajectory, find_folders
from envs.lerobot_layout import Clip, read_layout
from envs.video import count_frames, read_frame
from octap.errors import naming, require

STATE, ACTION, CAMERA = "observation.state", "action", "observation.images."
DESCRIPTION = "annotation.human.action.task_description"
FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException)
LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def find_datasets(root: Path) -> list[Path]:
    # A folder with half of a dataset counts too, so that it is refused and not passed over.
    found = find_folders(root, lambda p: (p / "meta").is_dir() or any(p.glob("[dv]*/chunk-000")))
    require(found, f"there is no LeRobot dataset at or under {root}: none has meta/info.json")
    return found


class LeRobotDemonstrations(Demonstrations):
    """Finds frames by number, never by timestamp. `cameras` picks some; by default all."""

    def __init__(self, root: Path, cameras: Sequence[str] | None = None) -> None:
        self.root = root
        self.info = _read_json(root / "meta" / "info.json")
        self.described = root / "meta" / "modality.json"
        self.modality = _read_json(self.described) if self.described.exists() else {}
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
            rows = _read_table(self.root / entry.table, columns)
            rows = rows.take(_own_rows(self.root / entry.table, entry.number))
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
                numbers = _numbers(rows, task, 1).ravel().tolist()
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
                found |= _read_pictures(table, keys, _own_rows(table, entry.number)[frame])
        return {camera: found[key] for camera, key in self.cameras.items()}

    def detour(self) -> float:
        """Roughly how many times more a frame costs at random than in order, by the first files."""
        entry = self.layout.episodes[0]
        with naming(self.where(0), FAULTS):
            videos = [self.root / clip.file for clip in entry.videos.values()]
            spans = [count_frames(v) / max(1, count_frames(v, keys_only=True)) for v in videos]
            if len(videos) < len(self.cameras):
                table = self.root / entry.table
                spans.append(np.diff(_group_starts(table, table.stat().st_ctime_ns)).mean())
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
        parts += [_numbers(rows, key, self._width(key)).astype(np.float32) for key in keys]
        return np.concatenate(parts, axis=1)


def _is_depth(feature: dict[str, Any]) -> bool:
    details = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(details.get("is_depth_map") or details.get("video.is_depth_map"))


def _numbers(rows: pa.Table, key: str, width: int) -> np.ndarray:
    """(row, width), from a column of lists or of single numbers. A null number becomes NaN."""
    cells, widths = rows[key].combine_chunks(), np.ones(len(rows), int)
    if isinstance(cells, LISTS):
        cells, widths = cells.flatten(), pc.list_value_length(cells).fill_null(0).to_numpy()
    row = np.argmax(widths != width)
    require(
        widths[row] == width,
        f"'{key}' is {widths[row]} wide in row {row}, and info.json says {width}",
    )
    return np.reshape(cells.to_numpy(zero_copy_only=False), (len(rows), width))


def _read_json(path: Path) -> dict[str, Any]:
    with naming(f"cannot read {path}", FAULTS):
        return dict(json.loads(path.read_bytes()))


def _read_table(path: Path, columns: tuple[str, ...]) -> pa.Table:
    return _read_columns(path, columns, path.stat().st_ctime_ns)


@lru_cache(maxsize=2)  # version 3 keeps many episodes in one file
def _read_columns(path: Path, columns: tuple[str, ...], _version: int) -> pa.Table:
    with pq.ParquetFile(path) as file:
        missing = [name for name in columns if name not in file.schema_arrow.names]
        require(not missing, f"it has no column {', '.join(missing)}")
        return file.read(list(columns), use_threads=False).combine_chunks()


def _own_rows(path: Path, episode: int) -> np.ndarray:
    order, episodes = _rows_by_episode(path, path.stat().st_ctime_ns)
    return order[episodes.searchsorted(episode) : episodes.searchsorted(episode, side="right")]


@lru_cache(maxsize=2)
def _rows_by_episode(path: Path, version: int) -> tuple[np.ndarray, np.ndarray]:
    episodes = _read_columns(path, ("episode_index",), version)["episode_index"].to_numpy()
    return (order := np.argsort(episodes, kind="stable")), episodes[order]


def _read_pictures(path: Path, keys: tuple[str, ...], row: int) -> dict[str, np.ndarray]:
    """Pictures that are stored in the table itself."""
    starts = _group_starts(path, version := path.stat().st_ctime_ns)
    group = int(starts.searchsorted(row, side="right")) - 1
    cells = _read_group(path, keys, group, version)
    stored = {key: cells[key][row - starts[group]]["bytes"].as_py() for key in keys}
    return {key: np.array(Image.open(io.BytesIO(stored[key])).convert("RGB")) for key in keys}


@lru_cache(maxsize=64)
def _group_starts(path: Path, _version: int) -> np.ndarray:
    """Each row group's first row, and then the number of rows."""
    about = pq.read_metadata(path)
    return np.cumsum([0, *(about.row_group(i).num_rows for i in range(about.num_row_groups))])


@lru_cache(maxsize=1)  # Parquet gives no less than a row group, and the next frame is in it too
def _read_group(path: Path, keys: tuple[str, ...], group: int, _version: int) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, list(keys), use_threads=False)
