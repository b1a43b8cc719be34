"""Timing work, on a CPU or a GPU."""

import time
from collections.abc import Callable
from statistics import median

import torch


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(rounds: int, *sides: Callable[[], object]) -> list[float]:
    """Each side's median seconds. They take turns, so that a busy spell slows them all.

    The caller has run each side once, to warm it up and to check its output.
    """
    times = [[seconds(side) for side in sides] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]
