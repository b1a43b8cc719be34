"""The report's charts."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, isfinite, nan
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from experiments.analysis import paper
from experiments.analysis.comparisons import SECONDARY, Comparison
from experiments.analysis.conditions import PERCENT, split_order
from experiments.analysis.derived.average import AVERAGE, averages
from experiments.analysis.metrics import KNOWN
from experiments.analysis.scores import Score
from experiments.analysis.sections import Section
from experiments.analysis.statistics import Estimate
from experiments.report.curves import Series
from experiments.report.figures import STYLE, wrap

type Styles = dict[str, dict[str, Any]]  # of lines, by their name in the legend

WIDTH = 7.0  # inches: a paper's line
PANELS = 3  # side by side
DASHES = ((0, (1, 2)), (0, (4, 4)), (4, (4, 4)))  # that show through each other
BLUE, GREY, ORANGE = "#0b5cad", "#7d8590", "#d9730d"
DOT: dict[str, Any] = {"marker": "o", "ms": 4.5, "lw": 1.3}
MARKS: Styles = {
    "mean and 95% interval": DOT | {"color": BLUE},
    "one seed: this checkpoint only": DOT | {"color": BLUE, "mfc": "white", "lw": 0.6},
    "a seed": {"marker": "|", "ms": 7, "lw": 0, "color": GREY},
    "reported in the paper": {"marker": "D", "ms": 4.5, "lw": 0, "color": ORANGE, "mfc": "none"},
    "significant": DOT | {"color": BLUE},
    "not significant": DOT | {"color": GREY, "mfc": "white"},
    SECONDARY: DOT | {"color": GREY, "marker": "x", "lw": 0.6},
}
MEAN, ALONE, SEED, REPORTED = list(MARKS)[:4]
CHANCE = "chance"  # the solver that knows nothing
CHANCE_LINE: dict[str, Any] = {"color": "black", "lw": 0.9, "ls": DASHES[0]}
ALONE_RUN = "one seed: this run only"
SEED_LINE: dict[str, Any] = {"marker": ".", "ms": 3, "lw": 0.6, "alpha": 0.45, "color": GREY}


class Forest:
    """A line for each name and a panel for each split, so that many names stay legible."""

    def __init__(
        self, section: Section, names: Sequence[str], splits: Sequence[str], measure: str
    ) -> None:
        labels = list(map(wrap, names))
        lines = len(labels) * max(label.count("\n") * 0.7 + 1 for label in labels)
        self.figure, self.panels = _panels(section, splits, 0.45 + 0.2 * lines)
        self.figure.set_figheight(self.figure.get_figheight() + 0.3)
        self.used: set[str] = set()
        for axes in self.panels.values():
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.4, -0.6)
            axes.tick_params(axis="y", length=0)
            axes.tick_params(labelbottom=True)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            axes.grid(axis="x", color="#e6e9ed")
        for axes in list(self.panels.values())[-_across(len(splits)) :]:
            axes.set_xlabel(measure, size=8)

    def interval(self, split: str, line: int, estimate: Estimate, mark: str) -> None:
        self.used.add(mark)
        points = [estimate.low, estimate.value, estimate.high]
        self.panels[split].plot(points, [line] * 3, markevery=[1], zorder=3, **MARKS[mark])

    def points(self, split: str, line: int, values: Sequence[float], mark: str) -> None:
        self.used.add(mark)
        self.panels[split].plot(values, [line] * len(values), **MARKS[mark])

    def say(self, split: str, line: int, text: str) -> None:
        axes = self.panels[split]
        place = axes.get_yaxis_transform()
        axes.text(0.5, line, text, transform=place, ha="center", va="center", size=7, color=GREY)

    def finish(self, zero: bool = False, solvers: Styles | None = None) -> Figure:
        for axes in self.panels.values() if zero else ():
            axes.axvline(0, color="black", lw=0.6)
        legend(
            self.figure,
            {mark: MARKS[mark] for mark in MARKS if mark in self.used} | (solvers or {}),
        )
        return self.figure


@rc_context(STYLE)
def plot_scores(section: Section) -> Figure:
    means = averages(section)
    splits = [*section.splits, *[AVERAGE] * bool(means)]
    forest = Forest(section, [row.name for row in section.rows], splits, section.metric.measure)
    solvers: Styles = {}
    for line, row in enumerate(section.rows):
        if means and row not in means:
            forest.say(AVERAGE, line, "lacks a split or seed")
        for split, score in (row.scores | ({AVERAGE: means[row]} if row in means else {})).items():
            for name, value in score.baselines.items():
                style = {"color": f"C{len(solvers) + 1}", "lw": 0.9, "ls": DASHES[len(solvers) % 3]}
                style = CHANCE_LINE if name == CHANCE else style
                ends = [line - 0.5, line + 0.5]
                forest.panels[split].plot([value] * 2, ends, **solvers.setdefault(name, style))
            if score.estimate and (theirs := paper.counterpart(row, split)) is not None:
                forest.points(split, line, [theirs], REPORTED)
            if not score.estimate:
                forest.say(split, line, "incomplete" if score.seeds else "missing")
            elif len(score.seeds) == 1:
                forest.interval(split, line, score.estimate, ALONE)
            else:
                forest.points(split, line, list(score.by_seed.values()), SEED)
                forest.interval(split, line, score.estimate, MEAN)
    for axes in list(forest.panels.values())[:1]:
        low, top = axes.get_xlim()
        top = min(max(top, 10), 103) if section.metric.is_rate else top
        axes.set_xlim(-0.03 * top if section.metric.name in KNOWN else low, top)
    return forest.finish(solvers=solvers)


@rc_context(STYLE)
def plot_gaps(section: Section, comparisons: Sequence[Comparison]) -> Figure:
    pairs = list(dict.fromkeys((each.a, each.b) for each in comparisons))
    splits = sorted({each.split for each in comparisons}, key=split_order)
    forest = Forest(section, [f"{a.name} − {b.name}" for a, b in pairs], splits, "gap (points)")
    for each in comparisons:
        line = pairs.index((each.a, each.b))
        if each.gap and isfinite(each.gap.low):
            forest.interval(each.split, line, each.gap, each.untested or each.verdict)
        else:
            forest.say(each.split, line, "no verdict")
    return forest.finish(zero=True)


@rc_context(STYLE)
def plot_drops(section: Section) -> Figure:
    splits = section.dropped
    rows = [row for row in section.rows if any(map(row.drop, splits))]
    forest = Forest(section, [row.name for row in rows], splits, "drop (points)")
    for line, row in enumerate(rows):
        for split in splits:
            if drop := row.drop(split):
                mark = ALONE if len(row.scores[split].seeds) == 1 else MEAN
                forest.interval(split, line, drop, mark)
    return forest.finish(zero=True)


@rc_context(STYLE)
def plot_tasks(section: Section, tasks: Sequence[tuple[str, str]], numbered: bool) -> Figure:
    """`tasks` are given by split and name. A blank cell has no score."""
    rows = [row for row in section.rows if any(row.estimate(split) for split, _ in tasks)]
    grid = np.array(
        [
            [row.scores[s].parts.get(task, nan) if s in row.scores else nan for row in rows]
            for s, task in tasks
        ]
    )
    one_split = len({split for split, _ in tasks}) == 1
    shown = [(section.shown(split), section.shown(task)) for split, task in tasks]
    labels = [wrap(task if one_split else f"{split}: {task}", 90) for split, task in shown]
    names = [wrap(row.name, 26) for row in rows]
    margin = 0.06 * max(len(line) for label in labels for line in label.splitlines())
    foot = 0.045 * max(len(line) for name in names for line in name.splitlines())
    width = margin + 1.5 + len(rows) * (0.5 if len(rows) <= 8 else 0.3)
    figure = Figure(figsize=(width, min(0.9 + foot + 0.17 * len(tasks), 100)))
    axes = figure.subplots()
    image = axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=100, edgecolor="white", lw=0.3)
    axes.set_yticks(np.arange(len(tasks)) + 0.5, labels, size=7)
    axes.set_xticks(np.arange(len(rows)) + 0.5, names, size=7, rotation=45, ha="right")
    axes.tick_params(length=0)
    axes.set(title=wrap(shown[0][0]) if one_split else "", ylim=(len(tasks), 0), frame_on=False)
    for (y, x), value in np.ndenumerate(grid):
        if numbered or not isfinite(value):
            text = f"{value:.0f}" if isfinite(value) else "–"
            colour = "white" if value > 60 else "black"
            axes.text(
                x + 0.5, y + 0.55, text, ha="center", va="center", size=6.5, color=colour
            ).set_in_layout(False)
    figure.colorbar(image, label="success (%)", shrink=min(1, 14 / len(tasks)), aspect=15)
    return figure


@rc_context(STYLE)
def plot_sweep(section: Section, key: str, series: Series) -> Figure:
    """Scores along one setting: joined by lines where its values are numbers."""
    values = list(dict.fromkeys(value for line in series.values() for value in line))
    rows = [row for line in series.values() for row in line.values()]
    splits = [split for split in section.splits if any(row.estimate(split) for row in rows)]
    try:
        values.sort(key=float)
        numeric = True
    except ValueError:
        numeric = False
    # Only shares of the data are to scale: rates and counts are mostly swept in multiples.
    places = {v: float(v) if key == PERCENT and numeric else float(n) for n, v in enumerate(values)}
    step = np.diff(list(places.values())).min() * min(0.2 / len(series), 0.05)  # against overlap
    figure, panels = _panels(section, splits, 2.8 if len(splits) == 1 else 2)
    styles: Styles = {name: line_style(number) | {"ms": 4} for number, name in enumerate(series)}
    styles = {
        name: style | {"ls": style["ls"] if numeric else ""} for name, style in styles.items()
    }
    keys = dict(styles)
    for split, axes in panels.items():
        for number, (name, line) in enumerate(series.items()):
            shift, colour = step * (number - (len(series) - 1) / 2), styles[name]["color"]
            own = [(places[value] + shift, line[value]) for value in values if value in line]
            xs = [x for x, _ in own]
            mean, low, high = np.array([row.estimate(split) or [nan] * 3 for _, row in own]).T
            axes.plot(xs, mean, **styles[name])
            axes.vlines(xs, low, high, color=colour, lw=0.8)
            for (x, row), y in zip(own, mean, strict=True):
                if (theirs := paper.counterpart(row, split)) is not None and key == PERCENT:
                    axes.plot(x, theirs, **MARKS[REPORTED] | {"color": colour})
                    keys[REPORTED] = MARKS[REPORTED] | {"color": GREY}
                if isfinite(y) and len(row.scores[split].seeds) == 1:
                    axes.plot(x, y, mfc="white", **styles[name])
                    keys[ALONE] = MARKS[ALONE] | {"color": GREY}
        keys |= _chance(axes, (row.scores[split] for row in rows if split in row.scores))
        slant: dict[str, Any] = {} if numeric else {"rotation": 25, "ha": "right"}
        axes.set_xticks(list(places.values()), [wrap(value, 20) for value in values], **slant)
        axes.set_xlabel("training data (%)" if key == PERCENT else wrap(key))
        axes.tick_params(labelbottom=True)
        axes.margins(x=0.5 / len(values) if numeric else 1 / len(values))
        axes.grid(axis="y", color="#e6e9ed")
    for axes in list(panels.values())[:: _across(len(panels))]:
        axes.set_ylabel(section.metric.measure)
    legend(figure, keys)
    return figure


@rc_context(STYLE)
def plot_learning(section: Section) -> Figure:
    """Each seed's line lies faint behind the mean, which ends in the score of the tables."""
    curves = {
        name: drawn
        for name, own in section.curves.items()
        if (drawn := {split: curve for split, curve in own.items() if curve.points})
    }
    splits = sorted({split for own in curves.values() for split in own}, key=split_order)
    figure, panels = _panels(section, splits, 2.8 if len(splits) == 1 else 2)
    keys: Styles = {}
    for number, (name, own) in enumerate(curves.items()):
        style = keys[name] = line_style(number) | {"ms": 3.5, "lw": 1.5}
        for split, curve in own.items():
            axes, seeds = panels[split], curve.final.seeds
            for seed in seeds if max(len(seeds), curve.due) > 1 else ():
                line = [(u, s.by_seed[seed]) for u, s in curve.points.items() if seed in s.seeds]
                axes.plot(*np.transpose(line), **SEED_LINE | {"color": style["color"]})
            means = [(u, s.estimate) for u, s in curve.points.items() if curve.has_mean(u)]
            hollow: dict[str, Any] = {} if seeds[1:] else {"mfc": "white"}
            points = [(update, estimate.value) for update, estimate in means if estimate]
            axes.plot(*np.transpose(points), zorder=3, **style | hollow)
    counts = {max(len(c.final.seeds), c.due) for own in curves.values() for c in own.values()}
    keys |= {SEED: SEED_LINE} if max(counts) > 1 else {}
    keys |= {ALONE_RUN: MARKS[ALONE] | {"color": GREY}} if 1 in counts else {}
    for split, axes in panels.items():
        keys |= _chance(axes, (own[split].final for own in curves.values() if split in own))
        axes.set(xlabel="update", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.tick_params(labelbottom=True)
        axes.grid(axis="y", color="#e6e9ed")
        if section.metric.is_rate:
            axes.set_ylim(-3, 103)
    for axes in list(panels.values())[:: _across(len(panels))]:
        axes.set_ylabel(section.metric.measure)
    legend(figure, keys)
    return figure


@rc_context(STYLE)
def plot_losses(curves: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """A colour for each condition, and a line for each of its runs."""
    figure = Figure(figsize=(WIDTH, 3))
    axes = figure.subplots()
    styles: Styles = {
        name: line_style(number) | {"marker": "", "lw": 0.9} for number, name in enumerate(curves)
    }
    for name, runs in curves.items():
        for points in runs:
            [line] = axes.plot(*points.T, **styles[name])
            line.set_marker("." if len(points) < 10 else "")
    axes.set(xlabel="update", ylabel="flow-matching loss")
    if all((points[:, 1] > 0).all() for runs in curves.values() for points in runs):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    legend(figure, styles)
    return figure


def _chance(axes: Axes, scores: Iterable[Score]) -> Styles:
    """Draws it where the scores' episodes have one level of chance, and returns its key."""
    levels = {round(each.baselines.get(CHANCE, -1), 1) for each in scores if each.sample}
    if len(levels) != 1 or -1 in levels:
        return {}
    axes.axhline(levels.pop(), **CHANCE_LINE)
    return {CHANCE: CHANCE_LINE}


def _across(panels: int) -> int:
    return ceil(panels / ceil(panels / PANELS))


def _panels(
    section: Section, splits: Sequence[str], height: float
) -> tuple[Figure, dict[str, Axes]]:
    across = _across(len(splits))
    down = ceil(len(splits) / across)
    figure = Figure(figsize=(WIDTH, min((height + 0.3) * down, 100)))
    grid = list(figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).flat)
    for axes in grid[len(splits) :]:
        axes.remove()
    for split, axes in zip(splits, grid, strict=False):
        axes.set_title(wrap(section.shown(split), 72 // across))
    return figure, dict(zip(splits, grid, strict=False))


def line_style(number: int) -> dict[str, Any]:
    """Markers tell lines apart in grey too, and dashes do once the colours run out."""
    dashes = ("-", "--", ":", "-.")[number // 10 % 4]
    return {"color": f"C{number % 10}", "marker": "os^vP*Xph"[number % 9], "ls": dashes, "lw": 1.2}


def legend(figure: Figure, styles: Styles) -> None:
    labels = [wrap(name, 100) for name in styles]
    if labels:
        across = max(1, min(4, 110 // (max(map(len, labels)) + 8)))
        figure.set_figheight(figure.get_figheight() + 0.18 * ceil(len(labels) / across))
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(
            handles, labels, loc="outside lower center", ncols=across, frameon=False, fontsize=8
        )
