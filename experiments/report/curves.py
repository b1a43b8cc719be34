"""Series to draw: scores along one setting, and losses along updates."""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite

import numpy as np

from experiments.analysis.conditions import PERCENT
from experiments.analysis.results import Results, trained
from experiments.analysis.sections import Row, Section
from experiments.config.settings import label
from experiments.runs.run import METRICS
from octap.formats import read_lines

POINTS = 200  # of a loss curve
CONTROL = "eval.control"
NO_ABLATION = {"backbone.name", "data", "data.root", "eval.episodes", "eval.tasks", "eval.seed"}

type Series = dict[str, dict[str, Row]]  # by name, then by the setting's value


def sweeps(section: Section) -> dict[str, Series]:
    """For each setting, the rows that differ in it alone."""
    scored = [row for row in section.rows if any(map(row.estimate, row.scores))]
    plain = [row for row in scored if row.setting(CONTROL) == "none"] or scored
    keys = sorted({key for row in scored for key in row.settings} - {"backbone"})
    found = {}
    for key in keys:
        if key in NO_ABLATION:
            continue
        rows = scored if key == CONTROL else plain
        others = [other for other in keys if other != key]
        series = _along(rows, key, others)
        if key == PERCENT and not series:  # the schedule may shrink with the data
            series = _along(rows, key, [other for other in others if other != "train.updates"])
        if series:
            found[key] = series
    return found


def _along(rows: Sequence[Row], key: str, others: Sequence[str]) -> Series:
    groups: dict[tuple[str, frozenset[tuple[str, str]]], list[Row]] = defaultdict(list)
    for row in rows:
        backbone = row.settings.get("backbone", row.condition.backbone)
        groups[backbone, frozenset((other, row.setting(other)) for other in others)].append(row)
    lines = {
        group: line
        for group, members in groups.items()
        if len(line := {row.setting(key): row for row in members}) == len(members) > 1
    }
    series = {}
    for (backbone, settings), line in lines.items():
        own = label(dict(settings - frozenset.intersection(*(each for _, each in lines))))
        # A study's name for a condition lists its choices, of which a line's share all but one.
        names = [row.name.split(", ") if row.planned else [] for row in line.values()]
        shared = ", ".join(part for part in names[0] if all(part in name for name in names))
        spelled = f"{backbone} ({own})" if own else backbone
        series[shared if shared and shared not in series else spelled] = line
    return series


def losses(section: Section, results: Results) -> dict[str, list[np.ndarray]]:
    """By condition, each run's (update, loss) points."""
    names = {row.condition.trained: row.name for row in reversed(section.rows)}
    curves = defaultdict(list)
    for place, run in results.runs.items():
        if (condition := trained(run)).benchmark != section.benchmark:
            continue
        points = np.array(
            [
                (line["update"], line["loss"])
                for line in read_lines(place / METRICS)
                if isinstance(line.get("loss"), int | float) and isfinite(line["loss"])
            ]
        )
        if len(points):
            bins = np.array_split(points, min(len(points), POINTS))
            curves[names.get(condition.trained, condition.name)].append(
                np.array([b.mean(0) for b in bins])
            )
    order = [row.name for row in section.rows]
    return {name: curves[name] for name in [*order, *curves] if name in curves}
