"""Timing, and what a row of the table is."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch


class Measured(NamedTuple):
    baseline: float
    octap: float
    unit: str  # a time such as "ms", or a rate such as "samples/s"
    note: str = ""


class NotMeasured(Exception):
    """This machine lacks what the row needs."""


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
