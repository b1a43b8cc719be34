"""Spreads simulators over the GPUs that this process may use."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

VISIBLE = "CUDA_VISIBLE_DEVICES"


@cache
def installed() -> list[str] | None:
    """The UUIDs of this machine's NVIDIA GPUs, where the driver's own tool will tell."""
    line = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.check_output(
            line, stderr=subprocess.DEVNULL, text=True, timeout=60
        ).split()
    except (OSError, subprocess.SubprocessError):
        return None


def visible() -> list[str]:
    """As CUDA reads the variable: up to its first entry that names no device."""
    known = installed()
    if VISIBLE not in os.environ:
        return known or []

    def is_device(name: str) -> bool:
        if name.isdecimal():
            return known is None or int(name) < len(known)
        return name.startswith(("GPU-", "MIG-"))

    return list(takewhile(is_device, map(str.strip, os.environ[VISIBLE].split(","))))


@contextmanager
def seat() -> Iterator[dict[str, str]]:
    """The variables that show a simulator one GPU: that with the fewest of this user's on it.

    Seats are locks, so ranks, shards and separate commands spread without knowing of each other.
    cuRobo takes the one GPU that it sees, and SAPIEN prefers it to all that CUDA does not show.
    """
    if len(gpus := visible()) < 2:
        yield {}
        return
    folder = Path(tempfile.gettempdir(), f"octap-gpus-{os.getuid()}")
    for row in count():
        for gpu in gpus:
            lock = FileLock(folder / f"{re.sub(r'\W', '-', gpu)}.{row}.lock", thread_local=False)
            try:
                held = lock.acquire(timeout=0)
            except Timeout:
                continue
            with held:
                yield {VISIBLE: gpu}
            return
