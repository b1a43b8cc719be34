"""Writes videos, and reads their frames by number."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from octap.errors import OctapError, naming, require

if TYPE_CHECKING:  # data without videos needs no PyAV
    import av

FAULTS = (OSError, IndexError)


@contextmanager
def _ffmpeg() -> Iterator[None]:
    """Makes its errors one of `FAULTS`."""
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise OSError(str(error)) from error


@_ffmpeg()
def write_video(path: Path, frames: np.ndarray, fps: int, lossless: bool) -> None:
    """Encodes (frame, height, width, 3) RGB bytes as H.264.

    Lossless videos give back the simulator's exact pixels; the others play in any browser.
    """
    import av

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


@_ffmpeg()
def read_video(path: Path) -> list[np.ndarray]:
    import av

    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return frames


def read_frame(path: Path, number: int) -> np.ndarray:
    """Exactly that frame, or an error: never a neighbour. Frames are quickest read in order."""
    import av

    with naming(f"cannot read frame {number} of {path}", FAULTS), _ffmpeg():
        video = _open(path)
        try:
            frame = video.decode(number, begin=None if video.is_near(number) else number)
        except av.InvalidDataError:  # in H.264 with open GOPs, a key frame refers further back
            frame = video.decode(number, begin=0)
        if frame is not None and not frame.is_corrupt:
            return video.converter.reformat(frame, format="rgb24").to_ndarray()
    raise OctapError(f"{path} has no frame {number}, or it is damaged")


def count_frames(path: Path, keys_only: bool = False) -> int:
    """Those really in the file, whatever its header says. They must be evenly spaced."""
    with naming(f"cannot read {path}", FAULTS), _ffmpeg():
        return _count(path, _version(path))[keys_only]


def read_header(path: Path) -> tuple[float, int, bool]:
    """Its frames a second; how many it claims, or 0; and whether it is of one deep channel."""
    with naming(f"cannot read {path}", FAULTS), _ffmpeg():
        stream = _open(path).stream
        channels = stream.format.components if stream.format else ()
        deep = len(channels) == 1 and channels[0].bits > 8
    return float(stream.guessed_rate or 0), stream.frames, deep


class _Video:
    """An open file, and how far its decoder has come."""

    def __init__(self, container: "av.container.InputContainer") -> None:
        from av.video.reformatter import VideoReformatter

        self.container, self.stream = container, container.streams.video[0]
        self.stream.thread_count = 1
        self.stream.codec_context.options = {"err_detect": "explode"}  # or damage is painted over
        self.converter = VideoReformatter()
        self.packets: Iterator[av.Packet] = iter(())
        self.decoded: deque[av.VideoFrame] = deque()
        self.last: int | None = None  # the frame that was read, if decoding can go on from it
        self.key = 0  # the key frame before that
        if not (self.stream.guessed_rate and self.stream.time_base):
            raise OctapError("it has no frame rate")
        self.start = self.stream.start_time or 0
        self.ticks = float(1 / (self.stream.guessed_rate * self.stream.time_base))  # in a frame

    def __del__(self) -> None:
        self.container.close()  # PyAV's own cycles would keep it, and its frames

    def number(self, time: int) -> int:
        return round((time - self.start) / self.ticks)

    def seek(self, number: int) -> Iterator["av.Packet"]:
        self.last = None
        self.decoded.clear()
        self.container.seek(self.start + round(number * self.ticks), stream=self.stream)
        return self.container.demux(self.stream)

    def is_near(self, number: int) -> bool:
        """Whether it lies ahead, by less than key frames are known to lie apart."""
        return self.last is not None and 0 < number - self.last <= self.last - self.key + 1

    def decode(self, number: int, begin: int | None) -> "av.VideoFrame | None":
        """From the key frame before `begin`, or else onwards. Needless frames are skipped."""
        if begin is not None:
            self.packets = self._packets_from(begin)
        self.last, decoder = None, self.stream.codec_context
        while True:
            while self.decoded:
                frame = self.decoded.popleft()
                found = self.number(frame.pts or 0)
                self.key = found if frame.key_frame else self.key
                if found == number:
                    self.last = found
                if found >= number:
                    return frame if found == number else None
            if (packet := next(self.packets, None)) is None:
                return None
            if decoder.name == "h264":  # other decoders read this setting once, when they start
                passed = packet.pts is not None and self.number(packet.pts) < number
                decoder.skip_frame = "NONREF" if passed else "DEFAULT"
            self.decoded.extend(decoder.decode(packet))

    def _packets_from(self, number: int) -> Iterator["av.Packet"]:
        """From a key frame that is shown no later. A seek alone may find one just after."""
        for earlier in range(number, -1, -1):
            first = next(packets := self.seek(earlier))
            if first.pts is None or self.number(first.pts) <= number:
                return chain([first], packets)
        return iter(())


@lru_cache(maxsize=64)  # many episodes may share a file
def _count(path: Path, _version: tuple[int, ...]) -> tuple[int, int]:
    """All frames, and key frames."""
    video, numbers, keys = _open(path), [], 0
    for packet in video.seek(0):
        if packet.pts is not None and not packet.is_corrupt:
            numbers.append(video.number(packet.pts))
            keys += packet.is_keyframe
    numbers = sorted(number for number in numbers if number >= 0)  # an edit list may hide the first
    require(
        numbers == list(range(len(numbers))),
        "some of its frames are missing, or they are not evenly spaced in time",
    )
    return len(numbers), keys


def _version(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_ctime_ns


def _open(path: Path) -> _Video:
    """Kept open for each process: a forked one must not share its parent's file position."""
    return _open_once(path, os.getpid(), _version(path))


@lru_cache(maxsize=32)
def _open_once(path: Path, _process: int, _version: tuple[int, ...]) -> _Video:
    import av

    container = av.open(str(path.absolute()))  # FFmpeg takes `take:2/a.mp4` for an address
    require(container.streams.video, "it holds no video")
    return _Video(container)
