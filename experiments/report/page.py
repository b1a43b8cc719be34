"""`octap report`: a folder of results becomes a page that opens offline, and files for a paper."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from experiments.analysis import scope
from experiments.analysis.checks import Analysis, analyse
from experiments.analysis.conditions import plain
from experiments.analysis.metrics import KNOWN, SUCCESS
from experiments.analysis.results import Results
from experiments.analysis.sections import Row, arrange
from experiments.analysis.videos import Clip
from experiments.report import figures, markup, output
from experiments.report.gallery import named_figures
from experiments.report.sheets import write_sheets
from experiments.report.tables import Table, tables
from octap import __version__
from octap.console import say
from octap.errors import OctapError, naming, require, require_known

SAID = 8  # warnings on the terminal; the page has them all


@dataclass
class Chapter:
    """A section's share of the page."""

    analysis: Analysis
    tables: dict[str, Table]
    figures: dict[str, list[str]]  # the stems of their files, by topic
    clips: dict[Row, list[Clip]]


def report(folder: Path, reference: str | None = None) -> Path:
    require(folder.is_dir(), f"{folder} is not a folder")
    out = folder / output.FOLDER
    try:
        results = Results.read(folder)
    except OctapError:
        if output.set_aside(out):
            say(f"The last report no longer holds, and is now in {out / output.OUTDATED}")
        raise
    sections = arrange(results)
    if reference is not None:
        reference = plain(reference)
        rows = [row for each in sections for row in each.rows if row.planned or not results.study]
        names = {row.condition.backbone for row in rows} | {row.key for row in rows if row.planned}
        require_known("reference", reference, sorted(names))
    analyses = [analyse(section, results, reference) for section in sections]
    with naming(f"cannot write {out}", (OSError,)), output.replacing(out) as draft:
        write_sheets(analyses, draft)
        several = len({section.benchmark for section in sections}) > 1
        chapters = [_chapter(each, results, draft, several) for each in analyses]
        _write_pages(chapters, results, draft)
    if unevaluated := results.unevaluated():
        say(f"Not evaluated yet, so not in the scores: {'; '.join(unevaluated)}")
    warnings = [warning for analysis in analyses for warning in analysis.warnings]
    for warning in warnings[:SAID]:
        say(markup.one_line(warning))
    if warnings[SAID:]:
        say(f"The page has {len(warnings) - SAID} more warnings.")
    say(f"The report is at {out / 'index.html'}")
    return out


def _chapter(analysis: Analysis, results: Results, draft: Path, several: bool) -> Chapter:
    """Writes a section's tables, figures and videos."""
    section, made, drawn = analysis.section, tables(analysis), defaultdict(list)
    named = [section.benchmark] * several + [section.metric.name] * (
        section.metric.name not in KNOWN
    )
    for topic, table in made.items():
        stem = _free_stem(draft, "tex", topic, *named)
        (draft / f"{stem}.tex").write_text(markup.latex_table(table, stem), encoding="utf-8")
    caveat = scope.caveat(section.rows)
    for topic, detail, figure, method in named_figures(analysis, results):
        drawn[topic].append(stem := _free_stem(draft, "png", topic, *named, detail))
        figures.save(figure, draft, stem, f"{method} {caveat}".strip())
    clips = {
        row: [
            clip
            for split in section.splits
            for success in (True, False)
            for clip in results.videos.clips(row.condition, split, success)
        ]
        for row in section.rows
        if section.metric == SUCCESS
    }
    for clip in (clip for each in clips.values() for clip in each):
        clip.copy(draft)
    return Chapter(analysis, made, dict(drawn), {row: each for row, each in clips.items() if each})


def _free_stem(folder: Path, suffix: str, *words: str) -> str:
    """A name that any file system, address and `\\includegraphics` takes as it is."""
    stem = "-".join(re.sub("[^a-z0-9]+", "_", word.lower())[:60] for word in words if word)
    while (folder / f"{stem}.{suffix}").exists():
        stem += "_"
    return stem


def _write_pages(chapters: list[Chapter], results: Results, draft: Path) -> None:
    templates = Environment(
        loader=PackageLoader("experiments.report", "."),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"markdown": markup.markdown, "markdown_table": markup.markdown_table}
    for template, name in (("page.md", "report.md"), ("page.html", "index.html")):
        text = templates.get_template(template).render(
            title=results.study.name if results.study else "Octap report",
            study=results.study,
            chapters=chapters,
            unevaluated=results.unevaluated(),
            runs={results.name(place): run for place, run in results.runs.items()},
            files=sorted(path.name for path in draft.glob("*.*") if path.suffix != ".png"),
            made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by Octap {__version__}",
        )
        (draft / name).write_text(text, encoding="utf-8")
