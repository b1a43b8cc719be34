"""The rows that time a backbone and the paper's head together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from backbones.hardware import pick_device
from experiments.bench.contest import Contest, GivenTaps
from experiments.bench.costs import Costs, sample_costs, update_costs
from experiments.bench.table import Measured, NotMeasured
from experiments.config.commands import BenchCommand, TrainCommand
from experiments.config.options import Job
from experiments.data.synthetic import made_up_run

FRAMES = 16
UPDATE_BYTES = 78e9  # the weights, gradients and moments alone take 70 GB
SAMPLE_BYTES = 60e9  # for both sides' weights, and those of a float32 trial


def vlm_update(command: BenchCommand) -> Measured:
    with training(command, FRAMES, "backbone=smolvlm_256m", "train.batch_size=2") as job:
        return Contest(job.config).update(rounds=1 if command.quick else 3)


def small_update(command: BenchCommand) -> Measured:
    options = ["backbone=dinov2_small", "policy=small", *["train.batch_size=2"] * command.quick]
    with training(command, 4 if command.quick else 64, *options) as job:
        return Contest(job.config).update(rounds=1 if command.quick else 40, cached=True)


def act(command: BenchCommand) -> Measured:
    with training(command, 2, "backbone=smolvlm_256m") as job:
        return Contest(job.config).sample(1, rounds=1 if command.quick else 3)


def act_small(command: BenchCommand) -> Measured:
    with training(command, 2, "backbone=dinov2_small", "policy=small") as job:
        return Contest(job.config).sample(1, rounds=1 if command.quick else 30)


def gpu_update(command: BenchCommand) -> Measured:
    return _on_gpu(
        command, UPDATE_BYTES, update_costs, lambda c: c.update(1 if command.quick else 10)
    )


def gpu_sample(command: BenchCommand) -> Measured:
    return _on_gpu(
        command, SAMPLE_BYTES, sample_costs, lambda c: c.sample(1, 1 if command.quick else 30)
    )


def _on_gpu(
    command: BenchCommand,
    room: float,
    count: Callable[[TrainCommand], Costs],
    time: Callable[[Contest], Measured],
) -> Measured:
    """The costs are counted wherever it runs."""
    device = pick_device(command.device)
    fits = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory >= room
    batch = f"train.batch_size={2 if command.quick else 8}"
    with training(command, FRAMES, "backbone=qwen3_vl_4b", batch) as job:
        theirs, ours = count(job.config)
        costs = (
            f"on fake tensors, {ours.flops / 1e12:.4g} TFLOP against {theirs.flops / 1e12:.4g}, "
            f"{ours.calls:,} operator calls against {theirs.calls:,}, and "
            f"{ours.peak / 1e9:.1f} GB against {theirs.peak / 1e9:.1f}"
        )
        if not (fits or command.quick):
            raise NotMeasured(f"needs a CUDA GPU with {room / 1e9:.0f} GB; {costs}")
        try:
            found = time(Contest(job.config))
        except torch.OutOfMemoryError as error:
            raise NotMeasured(f"the GPU ran out of memory; {costs}") from error
    return found._replace(note=f"{found.note}; {costs}")


BATCH = 8
LENGTH, WIDTH = 80, 2560  # Qwen3-VL-4B's taps for a 224×224 image and an instruction


def head_sample(command: BenchCommand) -> Measured:
    with _contest(command, batch=1) as contest:
        return contest.sample(1, rounds=5)


def head_sample_fp32(command: BenchCommand) -> Measured:
    with _contest(command, batch=1, precision="float32") as contest:
        return contest.sample(1, rounds=5, lossy=False)


def head_sample_batch(command: BenchCommand) -> Measured:
    with _contest(command, BATCH) as contest:
        return contest.sample(BATCH, rounds=3)


def head_update(command: BenchCommand) -> Measured:
    with _contest(command, BATCH) as contest:
        return contest.update(rounds=1 if command.quick else 3)


@contextmanager
def _contest(command: BenchCommand, batch: int, precision: str = "auto") -> Iterator[Contest]:
    options = (f"train.batch_size={batch}", f"train.precision={precision}", "train.workers=0")
    with training(command, BATCH, "backbone=smolvlm_256m", *options) as job:
        torch.manual_seed(0)
        given = GivenTaps(job.config.backbone, batch, LENGTH, 32 if command.quick else WIDTH)
        yield Contest(job.config, given)


@contextmanager
def training(command: BenchCommand, frames: int, *options: str) -> Iterator[Job[Any]]:
    """`octap train` with these options, on a dataset of `frames` frames in a scratch folder."""
    if command.quick and "backbone=dinov2_small" not in options:
        options += ("backbone=qwen3_vl_4b",)
    options += (f"device={command.device}",)
    random = command.quick or "backbone=qwen3_vl_4b" in options
    with made_up_run(options, frames, random, tiny=command.quick) as job:
        yield job
