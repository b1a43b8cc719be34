"""A training run on made-up data, for timings and checks that no content changes."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from backbones.placeholder.files import write_placeholder
from envs.readers.lerobot_features import ACTION, CAMERA, STATE
from experiments.config.options import Job, Options
from octap.formats import write_json, write_lines

# RoboCasa-GR1's sizes.
SIDE, STATE_WIDTH, ACTION_WIDTH = 224, 58, 29
INSTRUCTIONS = ("lift the red cube", "lift the blue ball in the green box put the ball in the bowl")
TINY = ("policy.width=32", "policy.heads=2", "policy.ffn_width=64", "train.workers=0")


@contextmanager
def made_up_run(
    options: Sequence[str], frames: int, random: bool, tiny: bool, config_dir: Path | None = None
) -> Iterator[Job[Any]]:
    """`octap train` with these options, in a scratch folder. A `random` backbone needs no files."""
    with TemporaryDirectory() as scratch:
        folder, train = Path(scratch), Options("train", config_dir)
        write_data(folder / "data", frames)
        data = ("benchmark=custom", "benchmark.holdout=0", "data.stride=1")
        places = (f"data.root={folder}/data", f"cache.dir={folder}/cache", f"out={folder}/run")
        [job] = train.jobs([*options, *data, *places, *(TINY if tiny else ())])
        if random:
            card = train.files.card(job.config.backbone.name)
            job.config.backbone = write_placeholder(
                job.config.backbone, card, folder / "model", tiny
            )
        yield job


def write_data(root: Path, frames: int) -> None:
    """LeRobot v2.1, with the images in its tables, which takes neither lerobot nor PyAV."""
    rng, length = np.random.default_rng(0), frames // len(INSTRUCTIONS)
    widths, numbers = {STATE: STATE_WIDTH, ACTION: ACTION_WIDTH}, range(len(INSTRUCTIONS))
    (root / "meta").mkdir(parents=True)
    for number in numbers:
        rows = {key: rng.standard_normal((length, n)).tolist() for key, n in widths.items()}
        rows |= {key: [number] * length for key in ("episode_index", "task_index")}
        rows[f"{CAMERA}camera"] = [{"bytes": _image(rng)} for _ in range(length)]
        pq.write_table(pa.table(rows), root / f"{number}.parquet", row_group_size=1)
    features = {key: {"dtype": "float32", "shape": [n]} for key, n in widths.items()}
    info = {
        "codebase_version": "v2.1",
        "total_episodes": len(numbers),
        "chunks_size": 1000,
        "fps": 20,
        "data_path": "{episode_index}.parquet",
        "features": features | {f"{CAMERA}camera": {"dtype": "image", "shape": [SIDE, SIDE, 3]}},
    }
    write_json(root / "meta/info.json", info)
    tasks = [{"task_index": n, "task": INSTRUCTIONS[n]} for n in numbers]
    write_lines(root / "meta/tasks.jsonl", tasks)
    episodes = [{"episode_index": n, "length": length} for n in numbers]
    write_lines(root / "meta/episodes.jsonl", episodes)


def _image(rng: np.random.Generator) -> bytes:
    squares = Image.fromarray(rng.integers(256, size=(7, 7, 3), dtype=np.uint8))
    squares.resize((SIDE, SIDE), Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
