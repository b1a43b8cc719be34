"""The report's numbers as CSV files."""

import csv
from collections.abc import Iterator, Sequence
from math import isnan
from pathlib import Path

from experiments.analysis import paper, scope
from experiments.analysis.checks import Analysis
from experiments.analysis.comparisons import SAME_WEIGHTS
from experiments.analysis.derived.average import averaged_splits, averages
from experiments.analysis.derived.groups import by_group
from experiments.analysis.metrics import HELD_OUT_ERROR, KNOWN, SUCCESS, Metric
from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import Estimate
from experiments.runtime.files import safe_name

SCORE = "benchmark,backbone,variant,split"
MARKS, PAIR_MARKS = "name,scope", "a_name,b_name,scope"  # so that a line says what it is, alone
COLUMNS = {
    "summary": f"{SCORE},seeds,episodes,METRIC,ci_low,ci_high,{MARKS}",
    "comparisons": f"benchmark,split,a,b,difference,ci_low,ci_high,p_value,p_holm,{PAIR_MARKS}",
    "verdicts": f"benchmark,split,a,b,verdict,also_differ_in,{PAIR_MARKS}",
    "seeds": f"{SCORE},name,seed,value,scope",
    "tasks": f"{SCORE},task,METRIC,{MARKS}",
    "groups": f"{SCORE},group,METRIC,ci_low,ci_high,{MARKS}",
    "drop": f"{SCORE},drop,ci_low,ci_high,{MARKS}",
    "failures": f"{SCORE},reason,percent,{MARKS}",
    "baselines": f"{SCORE},solver,success,{MARKS}",
    "average": f"benchmark,backbone,variant,splits,seeds,episodes,METRIC,ci_low,ci_high,{MARKS}",
    "taps": f"{SCORE},seed,observations,tap,reliance,attention_on_image,{MARKS}",
    "learning": f"{SCORE},update,final,seeds,episodes,METRIC,ci_low,ci_high,{MARKS}",
    "learning_seeds": f"{SCORE},update,final,seed,METRIC,{MARKS}",
    "reported": ",".join(paper.Reported._fields),
}
VERDICTS = {"significant": "real", "not significant": "within noise"}  # as the file spells them


def write_sheets(analyses: Sequence[Analysis], folder: Path) -> None:
    def header(kind: str, metric: Metric) -> list[Sequence[object]]:
        return [_inert(*(metric.name if c == "METRIC" else c for c in COLUMNS[kind].split(",")))]

    sheets = {kind: header(kind, SUCCESS) for kind in ("summary", "comparisons")}
    for analysis in analyses:
        metric = analysis.section.metric
        for kind, line in _lines(analysis):
            name = "held_out" if (kind, metric) == ("summary", HELD_OUT_ERROR) else kind
            name += "" if metric.name in KNOWN else f"-{safe_name(metric.name)}"
            sheets.setdefault(name, header(kind, metric)).append(line)
    for name, lines in sheets.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(lines)


def _lines(analysis: Analysis) -> Iterator[tuple[str, Sequence[object]]]:
    section = analysis.section
    for row in section.rows:
        for split in (split for split in section.splits if split in row.scores):
            score, own = row.scores[split], row.condition
            names = _inert(own.benchmark, own.backbone, own.variant, split)
            marks = _inert(row.name, _scope(split, row))
            yield (
                "summary",
                [*names, len(score.seeds), score.episodes, *_numbers(score.estimate), *marks],
            )
            for seed, value in score.by_seed.items():
                yield "seeds", [*names, marks[0], seed, f"{value:.4f}", marks[1]]
            for task, value in () if section.metric == HELD_OUT_ERROR else score.parts.items():
                yield "tasks", [*names, *_inert(task), f"{value:.2f}", *marks]
            for group, estimate in by_group(score).items():
                yield "groups", [*names, group, *_numbers(estimate), *marks]
            for reason, value in score.failures.items():
                yield "failures", [*names, *_inert(reason), f"{value:.2f}", *marks]
            for solver, value in score.baselines.items():
                yield "baselines", [*names, *_inert(solver), f"{value:.2f}", *marks]
            if drop := row.drop(split):
                yield "drop", [*names, *_numbers(drop), *marks]
    for each in analysis.comparisons:
        names = _inert(section.benchmark, each.split, each.a.condition.name, each.b.condition.name)
        marks = _inert(each.a.name, each.b.name, _scope(each.split, each.a, each.b))
        p_values = ("" if p is None else f"{p:.6g}" for p in (each.p_value, each.p_holm))
        yield "comparisons", [*names, *_numbers(each.gap), *p_values, *marks]
        unlike = "; ".join(analysis.unlike.get((each.a, each.b), ()))
        yield (
            "verdicts",
            [*names, VERDICTS.get(each.verdict, each.verdict), *_inert(unlike), *marks],
        )
    splits = averaged_splits(section)
    for row, score in averages(section).items():
        own, numbers = row.condition, _numbers(score.estimate)
        names = _inert(own.benchmark, own.backbone, own.variant, "+".join(splits))
        said = dict.fromkeys(text for split in splits for text in _departures(split, row))
        marks = _inert(row.name, "; ".join(said))
        yield "average", [*names, len(score.seeds), score.episodes, *numbers, *marks]
    yield from _learning(section)
    yield from _taps(section)
    for theirs in paper.beside(section):
        yield "reported", theirs._replace(source=f"{theirs.source}: {paper.CITATION}")


def _learning(section: Section) -> Iterator[tuple[str, Sequence[object]]]:
    for name, curves in section.curves.items():
        for split, curve in curves.items():
            own = curve.final.condition
            runs = next(row.runs for row in section.rows if row.condition.trained == own.trained)
            marks = _inert(name, _scope(split, Row(name, own, {split: curve.final}, runs)))
            for update, score in curve.points.items():
                names = _inert(own.benchmark, own.backbone, own.variant, split)
                point = [*names, update, str(update == curve.updates).lower()]
                mean = _numbers(score.estimate if curve.has_mean(update) else None)
                yield "learning", [*point, len(score.seeds), score.episodes, *mean, *marks]
                for seed, value in score.by_seed.items():
                    yield "learning_seeds", [*point, seed, f"{value:.4f}", *marks]


def _taps(section: Section) -> Iterator[tuple[str, Sequence[object]]]:
    for row, probe in ((each, own) for each in section.rows for own in each.probes):
        own, split = row.condition, probe.about["split"]
        names = _inert(own.benchmark, own.backbone, own.variant, split)
        marks, reliance, maps = (
            _inert(row.name, _scope(split, row)),
            probe.reliance,
            probe.attention,
        )
        for tap in range(len(probe.about["blocks"])):
            relied = "" if reliance is None else f"{reliance[tap]:.2f}"
            seen = "" if maps is None else f"{100 * maps[:, tap].sum() / len(maps):.2f}"
            yield (
                "taps",
                [*names, probe.about["seed"], len(probe.changes), tap + 1, relied, seen, *marks],
            )


def _scope(split: str, *rows: Row) -> str:
    return "; ".join(dict.fromkeys(_departures(split, *rows)))


def _departures(split: str, *rows: Row) -> list[str]:
    scored = [row for row in rows if row.estimate(split)]
    said = [text for row in scored for text in scope.departures(row, split)]
    return said + [SAME_WEIGHTS for row in scored if row.scores[split].repeats_weights]


def _numbers(estimate: Estimate | None) -> list[str]:
    return ["" if isnan(value) else f"{value:z.2f}" for value in estimate] if estimate else [""] * 3


def _inert(*texts: str) -> list[str]:
    """A spreadsheet would run a cell that starts like a formula."""
    return [f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text for text in texts]
