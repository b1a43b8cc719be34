"""Shuffled training samples a second from video, against `LeRobotDataset`."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.video_utils import encode_video_frames
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import ColorJitter

from envs.readers.lerobot_features import ACTION, CAMERA, STATE
from envs.readers.lerobot_writer import Recording, write_dataset
from envs.readers.video import write_video
from envs.robocasa_gr1.benchmark import WIDTH, RobocasaGr1
from experiments.bench.table import Measured
from experiments.config.commands import BenchCommand, TrainCommand
from experiments.config.options import Options
from experiments.runtime.cores import usable_cores
from experiments.runtime.prefetch import load_ahead
from experiments.training.actions.batches import Batches
from experiments.training.schedule import Stream, generator
from experiments.training.train import read_data
from octap.errors import require
from policy.embodiments.gr1 import ROWS, SIDE

FPS, VIEW = 20, "ego_view"
PASSES = 40_000 * 1280 / 5.8e6  # that one of the paper's runs makes over GR1's frames

type Loaded = tuple[Tensor, Tensor, Tensor, Tensor]  # images, state, actions, and which are valid


def loader_lerobot(command: BenchCommand) -> Measured:
    return loader(command, as_lerobot=True)


def loader(command: BenchCommand, as_lerobot: bool = False) -> Measured:
    with TemporaryDirectory() as folder:
        root = Path(folder, RobocasaGr1.tasks[0])
        write_gr1_like(root, *((2, 40) if command.quick else (6, 242)), as_lerobot)
        sizes = ["train.workers=0"] * command.quick
        sizes += [f"train.micro_batch_size={2 if command.quick else 32}"]
        [job] = Options("train").jobs(
            ["backbone=qwen3_vl_4b", "benchmark=robocasa_gr1", f"data.root={root}", *sizes]
            + [f"cache.dir={folder}/cache", f"out={folder}/run"]
        )
        return compare(job.config, rounds=1 if command.quick else 3)


def compare(command: TrainCommand, rounds: int) -> Measured:
    """On one LeRobot v3 dataset. Neither side runs the backbone's own processor."""
    start = time.perf_counter()
    data, samples = read_data(command)
    jitter, horizon = data.benchmark.jitter, command.policy.horizon
    ours = Batches(samples, _as_they_are, None, jitter, command.train, horizon, command.seed)
    setting_up = (time.perf_counter() - start) / (len(samples) * PASSES)

    root, workers = Path(command.data.root), min(command.train.workers, usable_cores() - 1)
    sides: dict[str, Callable[[int], Loaded]] = {"octap": partial(_loaded, ours)}
    sides |= {backend: Stock(root, backend, ours) for backend in _backends(root)}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        last = {}
        for name, side in sides.items():
            seconds, last[name] = _time_batches(side, workers)
            times[name].append(seconds / (command.train.micro_batch_size or 1))
            require(all(map(torch.equal, last[name], last["octap"])), f"{name} gave other samples")
    own = median(times.pop("octap"))
    best, backend = min((median(taken), name) for name, taken in times.items())
    note = f"{backend}; workers: {workers}; Octap's set-up is spread over {PASSES:.1f} passes"
    return Measured(1 / best, 1 / (own + setting_up), "samples/s", note)


@dataclass
class Stock:
    """The same batches from `LeRobotDataset`, with torchvision's jitter."""

    root: Path
    backend: str
    like: Batches

    def __post_init__(self) -> None:
        self.order = generator(self.like.seed, Stream.ORDER, 0).permutation(len(self.like.samples))
        self.dataset = LeRobotDataset(
            "octap/local",
            self.root,
            delta_timestamps={ACTION: [step / FPS for step in range(self.like.horizon)]},
            video_backend=self.backend,
            return_uint8=True,
        )

    def __call__(self, number: int) -> Loaded:
        size, robot = self.like.train.micro_batch_size or 1, self.like.samples.embodiment
        positions = range(number * size, (number + 1) * size)
        items = self.dataset.__getitems__(self.order[positions].tolist())
        state, actions, padding = (
            torch.stack([item[key] for item in items])
            for key in (STATE, ACTION, f"{ACTION}_is_pad")
        )
        return (
            torch.stack(list(map(self._views, items, positions))),
            torch.from_numpy(robot.state(state)),
            torch.from_numpy(robot.encode_chunk(state, actions)),
            ~padding,
        )

    def _views(self, item: dict[str, Any], position: int) -> Tensor:
        seed, cameras = self.like.seed, {VIEW: item[CAMERA + VIEW].movedim(0, -1).numpy()}
        views = self.like.samples.embodiment.images(cameras, generator(seed, Stream.VIEW, position))
        torch.default_generator.manual_seed(
            int(generator(seed, Stream.JITTER, position).integers(2**63))
        )
        planes = torch.from_numpy(views).movedim(-1, -3).contiguous()
        return torch.movedim(ColorJitter(**self.like.jitter or {})(planes), -3, -1)


def write_gr1_like(root: Path, episodes: int, frames: int, as_lerobot: bool = False) -> None:
    """Things that move over a still table, in H.264 with key frames up to 250 apart.

    lerobot's own encoding is AV1, with every second frame a key frame.
    """
    rng, names = np.random.default_rng(0), [f"joint_{i}" for i in range(WIDTH)]
    recordings = [
        Recording({VIEW: _video(rng, frames)}, state, actions, "pick up the pear")
        for state, actions in rng.standard_normal((episodes, 2, frames, WIDTH), np.float32)
    ]
    described = {"cameras": [VIEW], "image_size": [SIDE, SIDE]}
    write_dataset(root, recordings, described | {"state_names": names, "action_names": names}, FPS)
    [video] = root.rglob("*.mp4")
    images = np.concatenate([recording.images[VIEW] for recording in recordings])
    if not as_lerobot:
        return write_video(video, images, FPS, lossless=False)
    with TemporaryDirectory() as folder:
        for number, image in enumerate(images):
            Image.fromarray(image).save(f"{folder}/frame-{number:06d}.png", compress_level=0)
        with ThreadPoolExecutor(1) as apart:  # as root, SVT-AV1 makes its caller's thread real-time
            apart.submit(encode_video_frames, folder, video, FPS, overwrite=True).result()


def _video(rng: np.random.Generator, frames: int) -> np.ndarray:
    def texture(side: int) -> np.ndarray:
        cells = rng.integers(0, 256, (side // 6, side // 6, 3), np.uint8)
        return np.asarray(Image.fromarray(cells).resize((side, side)))

    video, thing = np.repeat(texture(SIDE)[None], frames, axis=0), texture(48)
    for phase in rng.uniform(0, 7, (3, 2)):
        path = (104 + 80 * np.sin(np.arange(frames)[:, None] / 30 + phase)).astype(int)
        for image, (top, left) in zip(video, path, strict=True):
            image[top : top + len(thing), left : left + len(thing)] = thing
    video[:, : ROWS.start] = video[:, ROWS.stop :] = 0
    return video


def _backends(root: Path) -> list[str]:
    with suppress(ImportError, OSError, RuntimeError):  # it needs the system's FFmpeg
        import_module("torchcodec.decoders").VideoDecoder(next(root.rglob("*.mp4")))
        return ["torchcodec", "pyav"]
    return ["pyav"]


def _time_batches(make: Callable[[int], Loaded], workers: int) -> tuple[float, Loaded]:
    """Seconds for a batch, once every worker has given its first; and the last batch."""
    first, arrivals = max(1, workers), []
    for batch in load_ahead(make, range(5 * first), workers):
        arrivals.append(time.perf_counter())
        last = batch
    return (arrivals[-1] - arrivals[first - 1]) / (4 * first), last


def _as_they_are(images: np.ndarray, _instructions: Sequence[str]) -> dict[str, Tensor]:
    return {"images": torch.from_numpy(images)}


def _loaded(batches: Batches, number: int) -> Loaded:
    size = batches.train.micro_batch_size or 1
    batch = batches(range(number * size, (number + 1) * size))
    assert isinstance(batch.inputs, dict)
    return batch.inputs["images"], batch.state, batch.actions, batch.valid
