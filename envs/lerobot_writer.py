"""Writes demonstrations as a LeRobot v3 dataset.

lerobot keeps the metadata. Tables and videos are written here, many episodes to a file, since
its own writer copies the growing video once for every episode.
"""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import av.logging
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot.datasets.dataset_metadata import LeRobotDatasetMetadata

from envs.lerobot_reader import ACTION, CAMERA, STATE
from envs.video import write_video

EPISODES_PER_FILE = 50


class Recording(NamedTuple):
    images: dict[str, np.ndarray]  # camera → (frame, height, width, 3)
    state: np.ndarray
    actions: np.ndarray
    instruction: str


def write_dataset(
    root: Path, recordings: Iterable[Recording], embodiment: dict[str, Any], fps: int
) -> None:
    """`root` must not exist yet."""
    meta = LeRobotDatasetMetadata.create("octap/local", fps, _features(embodiment), root=root)
    for number, group in enumerate(batched(recordings, EPISODES_PER_FILE)):
        chunk, file = divmod(number, meta.chunks_size)
        place = {"chunk_index": chunk, "file_index": file}
        tables: list[pa.Table] = []
        for recording in group:
            tables.append(_add_episode(meta, recording, place, sum(map(len, tables))))
        path = root / meta.data_path.format(**place)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.concat_tables(tables), path)
        for camera in embodiment["cameras"]:
            path = root / str(meta.video_path).format(video_key=CAMERA + camera, **place)
            write_video(path, np.concatenate([r.images[camera] for r in group]), fps, lossless=True)
        if number == 0:
            meta.update_video_info()
            av.logging.set_level(None)  # lerobot has just turned FFmpeg's chatter on
    meta.finalize()


def _features(embodiment: dict[str, Any]) -> dict[str, Any]:
    shape = (*embodiment["image_size"], 3)
    video = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    vectors = {STATE: embodiment["state_names"], ACTION: embodiment["action_names"]}
    return {CAMERA + camera: video for camera in embodiment["cameras"]} | {
        key: {"dtype": "float32", "shape": (len(names),), "names": names}
        for key, names in vectors.items()
    }


def _add_episode(
    meta: LeRobotDatasetMetadata, recording: Recording, place: dict[str, int], offset: int
) -> pa.Table:
    """Enters the episode, which starts `offset` frames into its file, and returns its rows."""
    episode, frames = meta.total_episodes, np.arange(len(recording.actions))
    meta.save_episode_tasks([recording.instruction])
    vectors = {STATE: recording.state, ACTION: recording.actions}
    rows = {k: pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) for k, v in vectors.items()}
    rows |= {
        "timestamp": (frames / meta.fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, episode),
        "index": meta.total_frames + frames,
        "task_index": np.full_like(frames, meta.get_task_index(recording.instruction)),
    }
    stats = {key: _statistics(values, len(frames)) for key, values in vectors.items()}
    entry: dict[str, float] = {f"data/{name}": index for name, index in place.items()}
    for camera, images in recording.images.items():
        key = CAMERA + camera
        stats[key] = _statistics(images[::4, ::4, ::4].reshape(-1, 3, 1, 1) / 255, len(frames))
        entry |= {f"videos/{key}/{name}": index for name, index in place.items()}
        entry[f"videos/{key}/from_timestamp"] = offset / meta.fps
        entry[f"videos/{key}/to_timestamp"] = (offset + len(frames)) / meta.fps
    meta.save_episode(episode, len(frames), [recording.instruction], stats, entry)
    return pa.table(rows)


def _statistics(values: np.ndarray, frames: int) -> dict[str, np.ndarray]:
    stats = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    return stats | {"count": np.array([frames])}
