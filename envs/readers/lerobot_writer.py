"""Writes demonstrations as a LeRobot v3 dataset.

lerobot keeps the metadata. Tables and videos are written here, many episodes to a file, since
its own writer copies the growing video once for every episode.
"""

import shutil
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import av.logging
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot.datasets.dataset_metadata import LeRobotDatasetMetadata

from envs.readers.lerobot_features import ACTION, CAMERA, STATE
from envs.readers.video import write_video
from octap.formats import read_lines, write_lines

EPISODES_PER_FILE = 50
EPISODES = "rows.jsonl"  # in a part


class Recording(NamedTuple):
    images: dict[str, np.ndarray]  # camera → (frame, height, width, 3)
    state: np.ndarray
    actions: np.ndarray
    instruction: str


def write_dataset(
    root: Path, recordings: Iterable[Recording], embodiment: dict[str, Any], fps: int
) -> None:
    """`root` must not exist yet."""
    with TemporaryDirectory() as scratch:
        groups = enumerate(batched(recordings, EPISODES_PER_FILE))
        parts = (write_part(Path(scratch, str(number)), group, fps) for number, group in groups)
        join_parts(root, parts, embodiment, fps)


def write_part(folder: Path, recordings: Sequence[Recording], fps: int) -> Path:
    """The episodes of one of a dataset's files, with their images encoded. Returns `folder`."""
    for camera in recordings[0].images:
        video = np.concatenate([recording.images[camera] for recording in recordings])
        write_video(folder / f"{camera}.mp4", video, fps, lossless=True)
    write_lines(folder / EPISODES, map(_without_images, recordings))
    return folder


def join_parts(root: Path, parts: Iterable[Path], embodiment: dict[str, Any], fps: int) -> None:
    meta = LeRobotDatasetMetadata.create("octap/local", fps, _features(embodiment), root=root)
    for number, part in enumerate(parts):
        chunk, file = divmod(number, meta.chunks_size)
        place = {"chunk_index": chunk, "file_index": file}
        tables: list[pa.Table] = []
        for episode in read_lines(part / EPISODES):
            tables.append(_add_episode(meta, episode, place, sum(map(len, tables))))
        path = root / meta.data_path.format(**place)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.concat_tables(tables), path)
        for camera in embodiment["cameras"]:
            path = root / str(meta.video_path).format(video_key=CAMERA + camera, **place)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(part / f"{camera}.mp4", path)
        if number == 0:
            meta.update_video_info()
            av.logging.set_level(None)  # lerobot has just turned FFmpeg's chatter on
    meta.finalize()


def _without_images(recording: Recording) -> dict[str, Any]:
    stats = {
        CAMERA + camera: _statistics(images[::4, ::4, ::4].reshape(-1, 3, 1, 1) / 255)
        for camera, images in recording.images.items()
    }
    return {
        "instruction": recording.instruction,
        STATE: recording.state.tolist(),
        ACTION: recording.actions.tolist(),
        "cameras": {key: {k: x.tolist() for k, x in each.items()} for key, each in stats.items()},
    }


def _features(embodiment: dict[str, Any]) -> dict[str, Any]:
    shape = (*embodiment["image_size"], 3)
    video = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    vectors = {STATE: embodiment["state_names"], ACTION: embodiment["action_names"]}
    return {CAMERA + camera: video for camera in embodiment["cameras"]} | {
        key: {"dtype": "float32", "shape": (len(names),), "names": names}
        for key, names in vectors.items()
    }


def _add_episode(
    meta: LeRobotDatasetMetadata, episode: dict[str, Any], place: dict[str, int], offset: int
) -> pa.Table:
    """Enters the episode, which starts `offset` frames into its file, and returns its rows."""
    number, frames = meta.total_episodes, np.arange(len(episode[ACTION]))
    meta.save_episode_tasks([episode["instruction"]])
    vectors = {key: np.array(episode[key], np.float32) for key in (STATE, ACTION)}
    rows = {k: pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) for k, v in vectors.items()}
    rows |= {
        "timestamp": (frames / meta.fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, number),
        "index": meta.total_frames + frames,
        "task_index": np.full_like(frames, meta.get_task_index(episode["instruction"])),
    }
    stats = {key: _statistics(values) for key, values in vectors.items()}
    entry: dict[str, float] = {f"data/{name}": index for name, index in place.items()}
    for key, found in episode["cameras"].items():
        stats[key] = {name: np.array(values) for name, values in found.items()}
        entry |= {f"videos/{key}/{name}": index for name, index in place.items()}
        entry[f"videos/{key}/from_timestamp"] = offset / meta.fps
        entry[f"videos/{key}/to_timestamp"] = (offset + len(frames)) / meta.fps
    counted = {key: found | {"count": np.array([len(frames)])} for key, found in stats.items()}
    meta.save_episode(number, len(frames), [episode["instruction"]], counted, entry)
    return pa.table(rows)


def _statistics(values: np.ndarray) -> dict[str, np.ndarray]:
    return {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
