"""Which frame of a video goes with each row of an episode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envs.readers.video import count_frames, read_header
from octap.errors import require

SLACK = 0.1  # of a frame or a step, by which a timestamp may miss it


@dataclass(frozen=True)
class Clip:
    """An episode's part of a video, in seconds."""

    file: Path
    start: float = 0
    end: float | None = None  # None where the episode has the whole file
    last_end: float = 0  # of all the episodes in the file
    may_run_on: bool = False  # past its rows, with what is left of a discarded take

    def frames(
        self, rows: int, fps: float | None, column: Callable[[str], np.ndarray]
    ) -> Sequence[int]:
        """By number where each row has one frame. Otherwise by the rows' own columns."""
        rate, claimed, _ = read_header(self.file)
        fps = fps or rate
        rates = f"; it has {rate:g} frames a second, and info.json says {fps:g}" * (rate != fps)
        if self.end is None:
            first, found = 0, rows if claimed == rows else count_frames(self.file)
            total = found
        else:
            total = claimed or count_frames(self.file)
            if abs(rate - fps) * self.last_end >= 0.5:  # writers have timed episodes by either
                rate = min(fps, rate, key=lambda each: abs(each * self.last_end - total))
                fits = abs(rate * self.last_end - total) < 1.5
                require(fits, f"{self.file} does not end with its last episode{rates}")
            first = round(self.start * rate)
            found = max(0, min(total, round(self.end * rate)) - first)
        if rate == fps and len(kept := _filtered(column, fps)):
            # Numbers that merely count from 1 must stay within the episode's own frames.
            room = found if kept[-1] == rows else total - first
            if kept[-1] < room:
                return list((first + kept).tolist())
        if found > rows and len(timed := _on_frames(column("timestamp"), rate, fps)):
            left = found - 1 - timed[-1]
            # Some recorders add a closing frame, and some count their time from the first step.
            closing = found == rows + 1 and timed[0] > 0
            if not closing and left >= 0 and (left < rate / fps + 1 or self.may_run_on):
                return list((first + timed).tolist())
        require(
            rows <= found <= rows + 1, f"{self.file} has {found} frames for its {rows} rows{rates}"
        )
        return range(first, first + rows)


def _filtered(column: Callable[[str], np.ndarray], fps: float) -> np.ndarray:
    """The rows' frame numbers, if they skip some and their timestamps say the same."""
    numbers = column("frame_index").astype(int)
    if not len(numbers) or numbers[-1] < len(numbers) or numbers[0] < 0:
        return numbers[:0]
    times = column("timestamp")
    return numbers if not len(times) or (abs(times * fps - numbers) < 0.5).all() else numbers[:0]


def _on_frames(times: np.ndarray, rate: float, fps: float) -> np.ndarray:
    """The frames at these times; none unless each has its own, and most are one step apart."""
    frames = np.rint(times * rate)
    usable = (
        (np.abs(times * rate - frames) < SLACK).all()
        and (np.diff(frames, prepend=-1) > 0).all()
        and (len(times) < 2 or abs(np.median(np.diff(times)) * fps - 1) < SLACK)
    )
    return frames.astype(int) if usable else np.empty(0, int)
