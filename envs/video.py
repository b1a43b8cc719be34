"""Writes videos, and reads their frames by number."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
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
        try:
            frame = _decode(_open(path), number, begin=number)
        except av.InvalidDataError:  # in H.264 with open GOPs, a key frame refers further back
            frame = _decode(_open(path), number, begin=0)
        if frame is not None and not frame.is_corrupt:
            return frame.to_ndarray(format="rgb24")
    raise OctapError(f"{path} has no frame {number}, or it is damaged")


def count_frames(path: Path) -> int:
    """Those really in the file, whatever its header says. They must be evenly spaced."""
    with naming(f"cannot read {path}", FAULTS):
        return _count(path, _version(path))


def _decode(container: InputContainer, number: int, begin: int) -> av.VideoFrame | None:
    """That frame, from the key frame before `begin`. Frames that it does not need are skipped."""
    stream = container.streams.video[0]
    (start, ticks), decoder = _clock(stream), stream.codec_context
    for packet in _packets_from(container, begin):
        if decoder.name == "h264":  # other decoders read this setting once, when they start
            wanted = packet.pts is None or round((packet.pts - start) / ticks) == number
            decoder.skip_frame = "DEFAULT" if wanted else "NONREF"
        for frame in decoder.decode(packet):
            found = round(((frame.pts or 0) - start) / ticks)
            if found >= number:
                return frame if found == number else None
    return None


def _packets_from(container: InputContainer, number: int) -> Iterable[av.Packet]:
    """From a key frame that is shown no later. A seek alone may find one just after."""
    stream = container.streams.video[0]
    start, ticks = _clock(stream)
    for earlier in range(number, -1, -1):
        container.seek(start + round(earlier * ticks), stream=stream)
        first = next(packets := container.demux(stream))
        if first.pts is None or round((first.pts - start) / ticks) <= number:
            return chain([first], packets)
    return []


@lru_cache(maxsize=64)  # many episodes may share a file
def _count(path: Path, _version: tuple[int, ...]) -> int:
    container = _open(path)
    stream = container.streams.video[0]
    start, ticks = _clock(stream)
    container.seek(start, stream=stream)
    times = [p.pts for p in container.demux(stream) if p.pts is not None and not p.is_corrupt]
    numbers = np.sort(np.round((np.array(times) - start) / ticks))
    numbers = numbers[numbers >= 0]  # an edit list may hide the first
    require(
        np.array_equal(numbers, np.arange(len(numbers))),
        "some of its frames are missing, or they are not evenly spaced in time",
    )
    return len(numbers)


def _clock(stream: av.VideoStream) -> tuple[int, float]:
    """The first frame's time and a frame's length, in the stream's ticks."""
    if not (stream.guessed_rate and stream.time_base):
        raise OctapError("it has no frame rate")
    return stream.start_time or 0, float(1 / (stream.guessed_rate * stream.time_base))


def _version(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_ctime_ns


def _open(path: Path) -> InputContainer:
    """Kept open for each process: a forked one must not share its parent's file position."""
    return _open_once(path, os.getpid(), _version(path)).container


@dataclass
class _Held:
    """Closes a video that leaves the cache. PyAV's own cycles would keep it, and its frames."""

    container: InputContainer

    def __del__(self) -> None:
        self.container.close()


@lru_cache(maxsize=32)
def _open_once(path: Path, _process: int, _version: tuple[int, ...]) -> _Held:
    container = av.open(str(path.absolute()))  # FFmpeg takes `take:2/a.mp4` for an address
    require(container.streams.video, "it holds no video")
    stream = container.streams.video[0]
    stream.thread_count = 1
    stream.codec_context.options = {"err_detect": "explode"}  # or damage would be painted over
    return _Held(container)
