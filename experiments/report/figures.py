"""The report's pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from envs.video import read_video
from experiments.records import Record
from experiments.report.summary import Condition, Score, split_order

STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 130,
    "font.size": 9,
}
MOMENTS = 3  # pictures of an episode


def name(condition: Condition) -> str:
    return fill(" ".join(condition), 110)


@rc_context(STYLE)
def draw_success(scores: Sequence[Score], path: Path) -> None:
    conditions = sorted({score.condition for score in scores})
    splits = sorted({score.split for score in scores}, key=split_order)
    figure = Figure(figsize=(8, 3 + 0.2 * len(conditions)))
    axes, width = figure.subplots(), 0.7 / len(conditions)
    bars: list[Any] = []
    for number, condition in enumerate(conditions):
        found = {s.split: s.estimate for s in scores if s.condition == condition and s.estimate}
        success, low, high = np.reshape(list(found.values()), (-1, 3)).T
        places = [splits.index(split) - 0.35 + (number + 0.5) * width for split in found]
        spread = [success - low, high - success]
        bars.append(axes.bar(places, success, width, yerr=spread, capsize=3, color=f"C{number}"))
    axes.set_xticks(range(len(splits)), splits)
    axes.set(ylim=(0, 101), xlim=(-0.5, len(splits) - 0.5), ylabel="success (%)")
    figure.legend(bars, list(map(name, conditions)), loc="outside lower center", frameon=False)
    figure.savefig(path)


@rc_context(STYLE)
def draw_losses(curves: Mapping[str, Sequence[Mapping[str, float]]], path: Path) -> None:
    figure = Figure(figsize=(8, 2.8 + 0.2 * len(curves)))
    axes = figure.subplots()
    lines = [
        axes.plot([row["update"] for row in rows], [row["loss"] for row in rows], ".-", ms=1, lw=1)[
            0
        ]
        for rows in curves.values()
    ]
    axes.set(xlabel="update", ylabel="flow-matching loss", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    figure.legend(
        lines, [fill(run, 110) for run in curves], loc="outside lower center", frameon=False
    )
    figure.savefig(path)


@rc_context(STYLE)
def draw_episodes(filmed: Sequence[tuple[Record, Path]], path: Path) -> None:
    """A column for each episode, from its first frame down to its last."""
    figure = Figure(figsize=(1.7 * len(filmed), 1.7 * MOMENTS + 0.45))
    for axes, (record, video) in zip(
        figure.subplots(1, len(filmed), squeeze=False)[0], filmed, strict=True
    ):
        frames = read_video(video)
        moments = np.linspace(0, len(frames) - 1, MOMENTS).round().astype(int)
        axes.imshow(np.vstack([frames[moment] for moment in moments]))
        axes.set_title(f"{record['split']}\n{fill(str(record.get('instruction', '')), 26)}", size=9)
        axes.set_xlabel("success" if record["success"] else "failure")
        axes.set(xticks=[], yticks=[], frame_on=False)
    figure.savefig(path)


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
