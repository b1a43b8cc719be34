"""Writes videos, and reads their frames by number."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from octap.errors import OctapError, naming, require

FAULTS = (OSError, IndexError, av.FFmpegError)


def write_video(path: Path, frames: np.ndarray, fps: int, lossless: bool) -> None:
    """Encodes (frame, height, width, 3) RGB bytes as H.264.

    Lossless videos give back the simulator's exact pixels; the others play in any browser.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"qp": "0", "g": "8", "preset": "superfast"} if lossless else {"crf": "20"}
    with av.open(
        str(path), "w", options={} if lossless else {"movflags": "faststart"}
    ) as container:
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


def read_frame(path: Path, number: int) -> np.ndarray:
    """Exactly that frame, or an error: never a neighbour."""
    with naming(f"cannot read frame {number} of {path}", FAULTS):
        container = _open(path, os.getpid(), path.stat().st_mtime_ns)
        stream = container.streams.video[0]
        start, ticks = _clock(stream)
        container.seek(start + round(number * ticks), stream=stream)
        frames: Iterable[av.VideoFrame] = container.decode(stream)
        for frame in frames:
            found = round(((frame.pts or 0) - start) / ticks)
            if found == number and not frame.is_corrupt:
                return frame.to_ndarray(format="rgb24")
            if found >= number:
                break
    raise OctapError(f"{path} has no frame {number}, or it is damaged")


def count_frames(path: Path) -> int:
    """Those really in the file, whatever its header says. They must be evenly spaced."""
    with naming(f"cannot read {path}", FAULTS):
        return _count(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _count(path: Path, _version: int) -> int:
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        start, ticks = _clock(stream)
        times = [p.pts for p in container.demux(stream) if p.pts is not None and not p.is_corrupt]
    numbers = np.sort(np.round((np.array(times) - start) / ticks))
    numbers = numbers[numbers >= 0]  # an edit list may hide the first
    require(np.array_equal(numbers, np.arange(len(numbers))), "frames are missing from its middle")
    return len(numbers)


def _clock(stream: av.VideoStream) -> tuple[int, float]:
    """The first frame's time and a frame's length, in the stream's ticks."""
    assert stream.guessed_rate and stream.time_base
    return stream.start_time or 0, float(1 / (stream.guessed_rate * stream.time_base))


@lru_cache(maxsize=32)
def _open(path: Path, _process: int, _version: int) -> InputContainer:
    """Kept open for each process: a forked one must not share its parent's file position."""
    container = av.open(str(path))
    stream = container.streams.video[0]
    stream.thread_count = 1
    stream.codec_context.options = {"err_detect": "explode"}  # or damage would be painted over
    return container
