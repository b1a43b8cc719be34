"""Small LeRobot datasets in each version, whose images say which frame they are."""

import json
from typing import NamedTuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS, BITS = 30, 16
CAMERA = "observation.images."
CAMERAS = {"front": (64, 64), "wrist": (64, 96)}
TASKS = ("pousse le café à côté", "lift the $5 mug, 50% full")
LOSSLESS = {"crf": "0"}
B_FRAMES = {"crf": "18", "x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}


class Episode(NamedTuple):
    number: int
    state: np.ndarray
    actions: np.ndarray
    task: str


def episodes(lengths, widths=(3, 2), seed=0):
    """Each action follows from its row's state, so there is something to learn."""
    rng, made = np.random.default_rng(seed), []
    for number, length in enumerate(lengths):
        state = rng.normal(seed, 1, widths[0]) + rng.normal(0, 0.03, (length, widths[0])).cumsum(0)
        actions = 10 * state[:, : widths[1]] + 5
        made.append(Episode(number, *(x.astype("f4") for x in (state, actions)), TASKS[number % 2]))
    return made


def numbered_image(episode, frame, size):
    """The two numbers in binary along the top, and a red square at the bottom left."""
    cells = np.full((4, 8, 3), 128, np.uint8)
    bits = (episode * 256 + frame) >> np.arange(BITS) & 1
    cells[:2] = 255 * bits.reshape(2, 8, 1)
    cells[2:, :4] = (255, 0, 0)
    return cells.repeat(size[0] // 4, axis=0).repeat(size[1] // 8, axis=1)


def numbers_in(image):
    """The episode and frame that an image shows."""
    height, width = image.shape[0] // 4, image.shape[1] // 8
    bits = image[height // 2 : 2 * height : height, width // 2 :: width, 1].ravel() > 127
    return divmod(int(bits @ 2 ** np.arange(BITS)), 256)


def encode(path, frames, options=LOSSLESS, codec="libx264"):
    """With the header first, so that a cut file still claims all its frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, FPS, {"preset": "veryfast", **options})
        stream.height, stream.width = frames[0].shape[:2]
        stream.thread_count = 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def table_file(root, number):
    return root / f"data/chunk-000/episode_{number:06d}.parquet"


def video_file(root, number, camera="front"):
    return root / f"videos/chunk-000/{CAMERA}{camera}/episode_{number:06d}.mp4"


def features(made, cameras, kind="video"):
    axes = ["height", "width", "channels"]
    images = {
        CAMERA + name: {"dtype": kind, "shape": (*size, 3), "names": axes}
        for name, size in cameras.items()
    }
    widths = {"observation.state": made[0].state.shape[1], "action": made[0].actions.shape[1]}
    return images | {
        key: {"dtype": "float32", "shape": (width,), "names": [f"joint_{i}" for i in range(width)]}
        for key, width in widths.items()
    }


def write_table(root, episode):
    frames = np.arange(len(episode.state))
    vectors = {"observation.state": episode.state, "action": episode.actions}
    columns = {
        key: pa.ListArray.from_arrays(np.arange(len(x) + 1) * x.shape[1], x.ravel())
        for key, x in vectors.items()
    }
    columns["timestamp"] = (frames + 1) / FPS  # one frame late, as in NVIDIA's datasets
    columns["episode_index"] = np.full_like(frames, episode.number)
    columns["task_index"] = np.full_like(frames, TASKS.index(episode.task))
    table_file(root, episode.number).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), table_file(root, episode.number))


def write_metadata(root, made, cameras=CAMERAS, version="v2.0", modality=False, fps=FPS):
    info = {
        "codebase_version": version,
        "fps": fps,
        "total_episodes": len(made),
        "chunks_size": 1000,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/"
        "episode_{episode_index:06d}.mp4",
        "features": features(made, cameras),
    }
    lines = {
        "info.json": [info],
        "tasks.jsonl": [{"task_index": i, "task": task} for i, task in enumerate(TASKS)],
        "episodes.jsonl": [
            {"episode_index": e.number, "tasks": [e.task], "length": len(e.state)} for e in made
        ],
    }
    if version == "v2.1":
        lines["episodes_stats.jsonl"] = [{"episode_index": e.number, "stats": {}} for e in made]
    if modality:
        groups = {
            kind: {"arm": {"start": 0, "end": 1}, "hand": {"start": 1, "end": rows.shape[1]}}
            for kind, rows in (("state", made[0].state), ("action", made[0].actions))
        }
        video = {name: {"original_key": CAMERA + name} for name in cameras}
        lines["modality.json"] = [groups | {"video": video}]
    (root / "meta").mkdir(parents=True, exist_ok=True)
    for name, rows in lines.items():
        indent = 2 if name.endswith(".json") else None
        text = "".join(json.dumps(row, ensure_ascii=False, indent=indent) + "\n" for row in rows)
        (root / "meta" / name).write_text(text, encoding="utf-8")


def write_v2(root, made, cameras=CAMERAS, options=LOSSLESS, **metadata):
    write_metadata(root, made, cameras, **metadata)
    for episode in made:
        write_table(root, episode)
        for name, size in cameras.items():
            frames = [numbered_image(episode.number, i, size) for i in range(len(episode.state))]
            encode(video_file(root, episode.number, name), frames, options)
    return root


def write_v3(root, made, cameras=CAMERAS, options=LOSSLESS, kind="video"):
    """By lerobot's own writer. Without `options`, in its default codec, AV1."""
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    h264 = {"vcodec": "h264", "g": None, "crf": None, "preset": "veryfast"}
    dataset = LeRobotDataset.create(
        "octap/local",
        FPS,
        features(made, cameras, kind),
        root=root,
        use_videos=kind == "video",
        rgb_encoder=RGBEncoderConfig(**h264, extra_options=dict(options)) if options else None,
        encoder_threads=1,
    )
    for episode in made:
        for i, (state, action) in enumerate(zip(episode.state, episode.actions, strict=True)):
            images = {
                CAMERA + n: numbered_image(episode.number, i, size) for n, size in cameras.items()
            }
            row = {"observation.state": state, "action": action, "task": episode.task}
            dataset.add_frame(row | images)
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    av.logging.set_level(None)  # lerobot turns FFmpeg's chatter on
    return root


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def edit_column(path, name, change):
    """`change` maps the column's values, as a list, to new ones."""
    table = pq.read_table(path)
    column = pa.array(change(table[name].to_pylist()))
    pq.write_table(table.set_column(table.column_names.index(name), name, column), path)
