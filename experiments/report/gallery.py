"""Chooses the figures that a section's results allow."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from matplotlib.figure import Figure

from envs.readers.video import FAULTS, read_video
from experiments.analysis.checks import Analysis
from experiments.analysis.conditions import PERCENT
from experiments.analysis.metrics import KNOWN, SUCCESS
from experiments.analysis.results import Results
from experiments.analysis.sections import Section
from experiments.report import charts, curves, taps
from experiments.report.figures import plot_episodes

PAIRS = 40  # more are left to the table
TASKS = 30  # more get a heat map for each split
MAPS = 8  # conditions whose attention is drawn
CELLS = 1000  # more have no numbers written in them


class NamedFigure(NamedTuple):
    topic: str  # where it goes on the page, and how its file's name starts
    detail: str  # tells it from the others on its topic
    figure: Figure
    method: str = ""  # printed on it


def named_figures(analysis: Analysis, results: Results) -> Iterator[NamedFigure]:
    section = analysis.section
    if any(row.estimate(split) for row in section.rows for split in row.scores):
        yield NamedFigure(section.metric.topic, "", charts.plot_scores(section))
    tested = {(each.a, each.b) for each in analysis.comparisons if not each.untested}
    if 0 < len(tested) <= PAIRS:
        shown = [each for each in analysis.comparisons if (each.a, each.b) in tested]
        yield NamedFigure("gaps", "", charts.plot_gaps(section, shown))
    if section.dropped:
        yield NamedFigure("drop", "", charts.plot_drops(section))
    if section.metric == SUCCESS:
        yield from _heat_maps(section)
        yield from _typical_episodes(section, results)
    for key, series in curves.sweeps(section).items():
        topic, detail = ("data_efficiency", "") if key == PERCENT else ("ablation", key)
        yield NamedFigure(topic, detail, charts.plot_sweep(section, key, series))
    if any(curve.points for own in section.curves.values() for curve in own.values()):
        yield NamedFigure("learning", "", charts.plot_learning(section))
    if section.metric.name in KNOWN and (losses := curves.losses(section, results)):
        yield NamedFigure("loss", "", charts.plot_losses(losses))
    if section.metric.name in KNOWN:
        yield from _taps(section)


def _taps(section: Section) -> Iterator[NamedFigure]:
    relied = {
        row.name: own
        for row in section.rows
        if (own := [probe for probe in row.probes if probe.reliance is not None])
    }
    if relied:
        yield NamedFigure("reliance", "", taps.plot_reliance(section, relied), taps.RELIANCE)
    mapped = [(r.name, p) for r in section.rows for p in r.probes[:1] if p.attention is not None]
    for name, probe in mapped[:MAPS]:
        figure = taps.plot_attention(section, name, probe)
        yield NamedFigure("attention", name, figure, taps.ATTENTION)


def _heat_maps(section: Section) -> Iterator[NamedFigure]:
    tasks = [
        (split, task)
        for split in section.splits
        for task in sorted(
            {
                task
                for row in section.rows
                if split in row.scores
                for task in row.scores[split].parts
            }
        )
    ]
    numbered = len(tasks) * len(section.rows) <= CELLS
    if 0 < len(tasks) <= TASKS:
        yield NamedFigure("tasks", "", charts.plot_tasks(section, tasks, numbered))
        return
    for split in dict.fromkeys(split for split, _ in tasks):
        own = [each for each in tasks if each[0] == split]
        yield NamedFigure("tasks", split, charts.plot_tasks(section, own, numbered))


def _typical_episodes(section: Section, results: Results) -> Iterator[NamedFigure]:
    """For the first row, an episode of each split with that split's commoner outcome."""
    row, recorded = section.rows[0], []
    for split in section.splits:
        if estimate := row.estimate(split):
            for clip in results.videos.clips(row.condition, split, estimate.value >= 50)[:1]:
                with suppress(*FAULTS):  # a damaged video is no reason to withhold the scores
                    record = clip.record | {"split": section.shown(split)}
                    recorded += [(record, frames)] if (frames := read_video(clip.video)) else []
    if recorded:
        yield NamedFigure("episodes", "", plot_episodes(recorded))
