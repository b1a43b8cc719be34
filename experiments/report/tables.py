"""The report's tables, as plain text that the page, Markdown and LaTeX each set in their way."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import isnan

from experiments.analysis import paper, scope
from experiments.analysis.checks import Analysis
from experiments.analysis.comparisons import OTHER_EPISODES, Comparison
from experiments.analysis.conditions import IN_DISTRIBUTION, split_order
from experiments.analysis.derived.average import averaged_splits, averages
from experiments.analysis.derived.groups import by_group
from experiments.analysis.metrics import HELD_OUT_ERROR
from experiments.analysis.scores import Score
from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import Estimate, missed_rate

ALONE, UNLIKE, DIGITISED = "*", "†", "‡"


@dataclass(frozen=True)
class Cell:
    text: str = ""
    interval: str = ""
    note: str = ""  # on a line of its own
    kind: str = ""  # "significant", "noise" or "absent"


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]


def tables(analysis: Analysis) -> dict[str, Table]:
    """By the stem of their file's name."""
    section = analysis.section
    made = {
        section.metric.topic: _scores(section),
        "groups": _groups(section),
        "gaps": _gaps(analysis),
        "drop": _drops(section),
        "failures": _failures(section),
        "dimensions": _dimensions(section),
        "reported": _reported(section),
    }
    return {name: table for name, table in made.items() if table.rows}


def _about(caption: str, rows: Collection[Row]) -> str:
    """A table may be printed alone, so its caption says what its own rows rest on."""
    return " ".join(filter(None, [caption, scope.sizes(rows), scope.caveat(rows)]))


def _numbers(estimate: Estimate, sign: str = "") -> tuple[str, str]:
    value, low, high = (f"{number:{sign}z.1f}".replace("-", "−") for number in estimate)
    value = "0.0" if value == "+0.0" else value
    return value, "" if isnan(estimate.low) else f"[{low}, {high}]"


def _scores(section: Section) -> Table:
    metric = section.metric
    caption = (
        f"{metric.title[:1].upper()}{metric.title[1:]} on {section.shown(section.benchmark)}"
        f"{' in percent' * (metric.unit == '%')}: {metric.explained}, with its 95% interval."
    )
    rows = [
        (row.name, [Cell(_seeds(row)), *(_score(row, split) for split in section.splits)])
        for row in section.rows
    ]
    if means := averages(section):
        for row, (_, own) in zip(section.rows, rows, strict=True):
            own.append(_estimate(means[row]) if row in means else Cell("–"))
        splits = averaged_splits(section)
        over = "the splits" if splits == section.splits else ", ".join(map(section.shown, splits))
        caption += f" The average weighs {over} equally, run by run, and enters no test."
    cells = [cell for _, each in rows for cell in each]
    if any(ALONE in cell.text for cell in cells):
        caption += (
            f" {ALONE} One seed: this checkpoint only, without the variance between training runs."
        )
    if any(cell.note.startswith("reported") for cell in cells):
        caption += f" Reported: not measured here, but taken from {paper.CITATION}."
    rows += (solvers := list(_solvers(section, means)))
    if solvers:
        caption += " In brackets: a solver with perfect control that knows nothing, or only that."
    header = ["", "seeds", *map(section.shown, section.splits), *["average"] * bool(means)]
    return Table(_about(caption, section.rows), header, rows)


def _groups(section: Section) -> Table:
    found = {
        f"{row.name}, {section.shown(split)}": (score, groups)
        for row in section.rows
        for split in section.splits
        if (score := row.scores.get(split)) and (groups := by_group(score))
    }
    columns = list(dict.fromkeys(name for _, groups in found.values() for name in groups))

    def cell(score: Score, estimate: Estimate | None) -> Cell:
        value, interval = _numbers(estimate) if estimate else ("–", "")
        return Cell(value + _alone(score) * bool(estimate), interval)

    rows = [
        (name, [cell(score, groups.get(column)) for column in columns])
        for name, (score, groups) in found.items()
    ]
    caption = (
        "Success by group of tasks, in percent. Published scores are the mean of the groups, in "
        "which a hard task weighs more; every other table and test here has the mean of the tasks."
    )
    return Table(_about(caption, section.rows), ["", *columns], rows)


def _solvers(section: Section, means: dict[Row, Score]) -> Iterator[tuple[str, list[Cell]]]:
    """Once for each set of scores, since rows may have been tested on other tasks."""
    sets: list[tuple[Row, list[dict[str, str]]]] = []
    for row in sorted(section.rows, key=lambda row: -len(row.scores)):
        scores = [*map(row.scores.get, section.splits), *[means.get(row)] * bool(means)]
        known = (score.baselines if score else {} for score in scores)
        own = [{name: f"{value:.1f}" for name, value in each.items()} for each in known]
        said = (all(not a or a == b for a, b in zip(own, other, strict=True)) for _, other in sets)
        sets += [(row, own)] if any(own) and not any(said) else []
    for row, own in sets:
        for solver in dict.fromkeys(name for each in own for name in each):
            name = f"({solver}, for {row.name})" if sets[1:] else f"({solver})"
            yield name, [Cell(), *(Cell(each.get(solver, "–")) for each in own)]


def _seeds(row: Row) -> str:
    counts = sorted({len(score.seeds) for score in row.scores.values()} or {0})
    found = str(counts[0]) if len(counts) == 1 else f"{counts[0]}–{counts[-1]}"
    return (
        f"{found} of {len(row.planned.runs)}"
        if row.planned and counts[0] < len(row.planned.runs)
        else found
    )


def _score(row: Row, split: str) -> Cell:
    if split not in row.scores:
        return Cell("–")
    score, theirs = row.scores[split], paper.counterpart(row, split)
    note = "" if theirs is None else f"reported {theirs:.2f}"
    if not score.estimate:
        return Cell("incomplete" if score.seeds else "missing", note=note, kind="absent")
    return _estimate(score, note)


def _estimate(score: Score, note: str = "") -> Cell:
    assert score.estimate
    value, interval = _numbers(score.estimate)
    return Cell(value + _alone(score), interval, note)


def _alone(score: Score) -> str:
    return ALONE * (len(score.seeds) == 1)


def _gaps(analysis: Analysis) -> Table:
    pairs: dict[tuple[Row, Row], dict[str, Comparison]] = {}
    for each in analysis.comparisons:
        pairs.setdefault((each.a, each.b), {})[each.split] = each
    splits = sorted({each.split for each in analysis.comparisons}, key=split_order)
    pairs = {  # a warning names the others
        pair: found
        for pair, found in pairs.items()
        if any(each.untested != OTHER_EPISODES for each in found.values())
    }
    rows = [
        (
            f"{a.name} − {b.name}" + f" {UNLIKE}" * ((a, b) in analysis.unlike),
            [_gap(found[split]) if split in found else Cell("–") for split in splits],
        )
        for (a, b), found in pairs.items()
    ]
    section, tested = analysis.section, [each for each in analysis.comparisons if not each.untested]
    caption = (
        f"Gaps in {section.metric.title} on {section.shown(section.benchmark)}, in points, by "
        "Welch's test on the seeds' means, with floors under their variances. Each 95% interval "
        "is for its gap alone; "
        "p is corrected by Holm's method across splits, and a gap is significant where p < 0.05."
    )
    if tested:
        seeds = min(len(row.scores[c.split].seeds) for c in tested for row in (c.a, c.b))
        missed = missed_rate(seeds)
        caption += f" {seeds} seeds can miss a failure that strikes up to {missed:.0f}% of runs."
    if analysis.unlike:
        keys = dict.fromkeys(key for each in analysis.unlike.values() for key in each)
        caption += f" {UNLIKE} These runs differ in more than is compared: {', '.join(keys)}."
    compared = dict.fromkeys(row for pair in pairs for row in pair)
    return Table(_about(caption, compared), ["", *map(section.shown, splits)], rows)


def _gap(comparison: Comparison) -> Cell:
    value, interval = _numbers(comparison.gap, "+") if comparison.gap else ("–", "")
    if comparison.p_holm is None:
        return Cell(value, interval, comparison.verdict)
    # Three decimals would show 0.0496 as the level itself.
    digits = 4 if abs(comparison.p_holm - 0.05) < 0.001 else 3
    p = "p < 0.001" if comparison.p_holm < 0.001 else f"p = {comparison.p_holm:.{digits}f}"
    return Cell(
        value,
        interval,
        f"{comparison.verdict}, {p}",
        "significant" if comparison.significant else "noise",
    )


def _drops(section: Section) -> Table:
    def cells(row: Row) -> Iterator[Cell]:
        for split in splits:
            if drop := row.drop(split):
                value, interval = _numbers(drop)
                yield Cell(value + _alone(row.scores[split]), interval)
            else:
                yield Cell("–")

    splits = section.dropped
    shown = [row for row in section.rows if any(map(row.drop, splits))]
    rows = [(row.name, list(cells(row))) for row in shown]
    caption = (
        f"Points of success lost from {section.shown(IN_DISTRIBUTION)} to each other split of "
        f"{section.shown(section.benchmark)}, run by run, with 95% intervals."
    )
    if any(ALONE in cell.text for _, each in rows for cell in each):
        caption += f" {ALONE} One seed: this checkpoint only."
    return Table(_about(caption, shown), ["", *map(section.shown, splits)], rows)


def _failures(section: Section) -> Table:
    scores = {
        f"{row.name}, {section.shown(split)}": row.scores[split].failures
        for row in section.rows
        for split in section.splits
        if split in row.scores and row.scores[split].failures
    }
    reasons = sorted({reason for each in scores.values() for reason in each}, reverse=True)
    rows = [(name, [Cell(f"{own.get(r, 0):.1f}") for r in reasons]) for name, own in scores.items()]
    caption = (
        "Why episodes failed, in percent of all. Taking the wrong thing is a fault of grounding, "
        "and a missed grasp or a drop one of control."
    )
    return Table(_about(caption, section.rows), ["", *reasons], rows)


def _dimensions(section: Section) -> Table:
    scores = {
        row.name: score.parts
        for row in section.rows
        for score in row.scores.values()
        if section.metric == HELD_OUT_ERROR and score.parts
    }
    names = dict.fromkeys(name for parts in scores.values() for name in parts)
    rows = [
        (name, [Cell(f"{parts[name]:.3g}" if name in parts else "–") for parts in scores.values()])
        for name in names
    ]
    caption = "Mean absolute error of each action dimension, in its own unit: the mean over seeds."
    return Table(_about(caption, section.rows), ["", *scores], rows)


def _reported(section: Section) -> Table:
    def column(each: paper.Reported) -> str:
        return each.split if each.data_percent == "100" else f"{each.data_percent}% of data"

    found = sorted(
        paper.beside(section),
        key=lambda each: (each.data_percent != "100", split_order(each.split)),
    )
    cells = {
        (each.model, column(each)): Cell(each.success + DIGITISED * (each.source == "digitised"))
        for each in found
    }
    columns = list(dict.fromkeys(map(column, found)))
    rows = [
        (model, [cells.get((model, name), Cell("–")) for name in columns])
        for model in dict.fromkeys(each.model for each in found)
    ]
    caption = (
        f"Success on {section.benchmark} in percent as reported on {paper.CITATION}. Not measured "
        "here, and published without seeds or intervals."
    )
    if any(DIGITISED in cell.text for cell in cells.values()):
        caption += f" Shares of the data are {IN_DISTRIBUTION}. {DIGITISED} Read off a figure."
    return Table(caption, ["", *columns], rows)
