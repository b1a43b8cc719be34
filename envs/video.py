"""Writes videos, and reads their frames by number."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from octap.errors import OctapError


def write_video(path: Path, frames: np.ndarray, fps: int, lossless: bool) -> None:
    """Encodes (frame, height, width, 3) RGB bytes as H.264.

    Lossless videos give back the simulator's exact pixels; the others play in any browser.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"qp": "0", "g": "8", "preset": "superfast"} if lossless else {"crf": "20"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb" if lossless else "libx264", fps, options)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "rgb24" if lossless else "yuv420p"
        stream.thread_count = 1  # the bytes would otherwise depend on the number of cores
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def read_video(path: Path) -> list[np.ndarray]:
    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return frames


def read_frame(path: Path, number: int, fps: float) -> np.ndarray:
    """Exactly that frame, or an error: never a neighbour."""
    try:
        container = _open(path, os.getpid(), path.stat().st_mtime_ns)
        stream = container.streams.video[0]
        assert stream.time_base
        container.seek(round(number / fps / stream.time_base), stream=stream)
        frames: Iterable[av.VideoFrame] = container.decode(stream)
        for frame in frames:
            found = round(frame.time * fps)
            if found == number and not frame.is_corrupt:
                return frame.to_ndarray(format="rgb24")
            if found >= number:
                break
    except (OSError, av.FFmpegError) as error:
        raise OctapError(f"cannot read frame {number} of {path}: {error}") from error
    raise OctapError(f"{path} has no frame {number}, or it is damaged")


@lru_cache(maxsize=64)
def _open(path: Path, _process: int, _version: int) -> InputContainer:
    """Kept open for each process: a forked one must not share its parent's file position."""
    container = av.open(str(path))
    container.streams.video[0].thread_count = 1
    return container
