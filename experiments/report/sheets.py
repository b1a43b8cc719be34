"""The report's numbers as CSV files."""

import csv
from collections.abc import Iterator, Sequence
from math import isnan
from pathlib import Path

from experiments.analysis import paper
from experiments.analysis.checks import Analysis
from experiments.analysis.statistics import Estimate

COLUMNS = {
    "summary": "benchmark,backbone,variant,split,seeds,episodes,success,ci_low,ci_high",
    "comparisons": "benchmark,split,a,b,difference,ci_low,ci_high,p_value,p_holm",
    "verdicts": "benchmark,split,a,b,verdict,also_differ_in",
    "seeds": "benchmark,backbone,variant,split,name,seed,value",
    "tasks": "benchmark,backbone,variant,split,task,success",
    "drop": "benchmark,backbone,variant,split,drop,ci_low,ci_high",
    "held_out": "benchmark,backbone,variant,split,seeds,episodes,error_percent,ci_low,ci_high",
    "reported": ",".join(paper.Reported._fields),
}
VERDICTS = {"significant": "real", "not significant": "within noise"}  # as the file spells them
ALWAYS = ("summary", "comparisons")


def write_sheets(analyses: Sequence[Analysis], folder: Path) -> None:
    sheets: dict[str, list[Sequence[object]]] = {name: [] for name in ALWAYS}
    for analysis in analyses:
        for name, line in _lines(analysis):
            sheets.setdefault(name, []).append(line)
    for name, lines in sheets.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([COLUMNS[name].split(","), *lines])


def _lines(analysis: Analysis) -> Iterator[tuple[str, Sequence[object]]]:
    section = analysis.section
    for row in section.rows:
        for split in (split for split in section.splits if split in row.scores):
            score, names = row.scores[split], _inert(*row.condition, split)
            yield (
                "held_out" if section.held_out else "summary",
                [*names, len(score.seeds), score.episodes, *_numbers(score.estimate)],
            )
            for seed, value in score.by_seed.items():
                yield "seeds", [*names, *_inert(row.name), seed, f"{value:.4f}"]
            for task, value in () if section.held_out else score.parts.items():
                yield "tasks", [*names, *_inert(task), f"{value:.2f}"]
            if drop := row.drop(split):
                yield "drop", [*names, *_numbers(drop)]
    for each in analysis.comparisons:
        names = _inert(section.benchmark, each.split, each.a.condition.name, each.b.condition.name)
        p_values = ("" if p is None else f"{p:.6g}" for p in (each.p_value, each.p_holm))
        yield "comparisons", [*names, *_numbers(each.gap), *p_values]
        unlike = "; ".join(analysis.unlike.get((each.a, each.b), ()))
        yield "verdicts", [*names, VERDICTS.get(each.verdict, each.verdict), *_inert(unlike)]
    for theirs in paper.beside(section):
        yield "reported", theirs._replace(source=f"{theirs.source}: {paper.CITATION}")


def _numbers(estimate: Estimate | None) -> list[str]:
    return ["" if isnan(value) else f"{value:z.2f}" for value in estimate] if estimate else [""] * 3


def _inert(*texts: str) -> list[str]:
    """A spreadsheet would run a cell that starts like a formula."""
    return [f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text for text in texts]
