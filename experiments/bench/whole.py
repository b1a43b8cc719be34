"""The rows that time a backbone and the paper's head together."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from backbones.hardware import pick_device
from experiments.bench.contest import Contest
from experiments.bench.measure import Measured, NotMeasured
from experiments.bench.stand_ins import training
from experiments.commands import BenchCommand

FRAMES = 16
UPDATE_BYTES = 78e9  # the weights, gradients and moments alone take 70 GB
SAMPLE_BYTES = 22e9  # for both sides' weights


def vlm_update(command: BenchCommand) -> Measured:
    with training(command, FRAMES, "backbone=smolvlm_256m", "train.batch_size=2") as job:
        return Contest(job.config).update(rounds=1 if command.quick else 3)


def gpu_update(command: BenchCommand) -> Measured:
    with _on_gpu(command, UPDATE_BYTES) as contest:
        return contest.update(rounds=1 if command.quick else 10, figures=True)


def gpu_sample(command: BenchCommand) -> Measured:
    with _on_gpu(command, SAMPLE_BYTES) as contest:
        return contest.sample(1, rounds=1 if command.quick else 30, figures=True)


@contextmanager
def _on_gpu(command: BenchCommand, room: float) -> Iterator[Contest]:
    device = pick_device(command.device)
    fits = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory >= room
    if not (fits or command.quick):
        raise NotMeasured(f"needs a CUDA GPU with {room / 1e9:.0f} GB")
    batch = f"train.batch_size={2 if command.quick else 8}"
    with training(command, FRAMES, "backbone=qwen3_vl_4b", batch) as job:
        try:
            yield Contest(job.config)
        except torch.OutOfMemoryError as error:
            raise NotMeasured("the GPU ran out of memory") from error
