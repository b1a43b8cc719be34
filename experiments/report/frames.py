"""Figures that are made of camera frames."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from experiments.records import Record
from experiments.report.figures import STYLE, wrap

MOMENTS = 3  # pictures of an episode


@rc_context(STYLE)
def plot_episodes(filmed: Sequence[tuple[Record, Sequence[np.ndarray]]]) -> Figure:
    """A column for each episode, from its first frame down to its last."""
    figure = Figure(figsize=(1.7 * len(filmed), 1.7 * MOMENTS + 0.45))
    for axes, (record, frames) in zip(
        figure.subplots(1, len(filmed), squeeze=False)[0], filmed, strict=True
    ):
        moments = np.linspace(0, len(frames) - 1, MOMENTS).round().astype(int)
        axes.imshow(np.vstack([frames[moment] for moment in moments]))
        axes.set_title(
            f"{wrap(record['split'], 26)}\n{wrap(str(record.get('instruction', '')), 26)}"
        )
        axes.set_xlabel("success" if record["success"] else "failure")
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure


@rc_context(STYLE)
def draw_contact_sheet(strips: Sequence[tuple[str, np.ndarray]], path: Path) -> None:
    height, width = strips[0][1].shape[:2]
    figure = Figure(figsize=(9, len(strips) * (9 * height / width + 0.45)))
    for axes, (caption, strip) in zip(
        figure.subplots(len(strips), squeeze=False)[:, 0], strips, strict=True
    ):
        axes.imshow(strip)
        axes.set_title(fill(caption, 120), size=9, loc="left")
        axes.set_axis_off()
    figure.savefig(path)
