"""The rows that time the paper's conditioner and DiT alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from experiments.bench.contest import Contest
from experiments.bench.measure import Measured
from experiments.bench.stand_ins import GivenTaps, training
from experiments.commands import BenchCommand

BATCH = 8
LENGTH, WIDTH = 80, 2560  # Qwen3-VL-4B's taps for a 224×224 picture and an instruction


def head_sample(command: BenchCommand) -> Measured:
    with _contest(command, batch=1) as contest:
        return contest.sample(1, rounds=5)


def head_sample_fp32(command: BenchCommand) -> Measured:
    with _contest(command, batch=1, precision="float32") as contest:
        return contest.sample(1, rounds=5)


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
