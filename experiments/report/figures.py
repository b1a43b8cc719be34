"""Figure files and their common style."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from experiments.report.markup import one_line
from experiments.runs.records import Record

LETTERS_PER_INCH = 17  # at 7 points
STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
    "savefig.dpi": 130,
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def wrap(name: str, width: int = 44) -> str:
    return fill(one_line(name), width, max_lines=4, placeholder="…")


@rc_context(STYLE)
def save(figure: Figure, folder: Path, stem: str, caveat: str = "") -> None:
    """As PNG for the page, and as PDF for a paper, where it stands without the page's warnings."""
    if caveat:
        text = fill(one_line(caveat), int(LETTERS_PER_INCH * figure.get_figwidth()))
        figure.set_figheight(figure.get_figheight() + 0.14 * len(text.splitlines()))
        figure.suptitle(text, size=7)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(folder / f"{stem}.png")
        figure.set_layout_engine("none")  # it is laid out now, which was half of the work
        figure.savefig(folder / f"{stem}.pdf", metadata={"CreationDate": None})


MOMENTS = 3  # images of an episode


@rc_context(STYLE)
def plot_episodes(recorded: Sequence[tuple[Record, Sequence[np.ndarray]]]) -> Figure:
    """A column for each episode, from its first frame down to its last."""
    figure = Figure(figsize=(1.7 * len(recorded), 1.7 * MOMENTS + 0.45))
    for axes, (record, frames) in zip(
        figure.subplots(1, len(recorded), squeeze=False)[0], recorded, strict=True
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
