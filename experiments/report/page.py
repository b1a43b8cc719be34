"""`octap report`: a folder of records becomes a page that opens offline, and a CSV file."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from experiments.files import digest, find_files
from experiments.records import RECORDS, Record, read_records
from experiments.report import figures
from experiments.report.summary import Condition, Score, split_order, summarise
from experiments.runs import METRICS, Run, find_runs
from octap.console import say
from octap.errors import require
from octap.formats import read_lines, staged

COLUMNS = "benchmark,backbone,variant,split,seeds,episodes,success,ci_low,ci_high"


def report(folder: Path, reference: str | None = None) -> None:
    require(folder.is_dir(), f"{folder} is not a folder")
    files = {path: read_records(path) for path in find_files(folder, RECORDS)}
    scores = summarise(record for records in files.values() for record in records)
    require(scores, f"there are no episode records under {folder}; `octap eval` writes them")
    runs = {place: Run.read(place) for place in find_runs(folder)}
    names = {
        place: str(place.relative_to(folder)) if place != folder else folder.resolve().name
        for place in runs
    }
    curves = {names[place]: rows for place in runs if (rows := read_lines(place / METRICS))}

    unscored = [names[p] for p in runs if not any(files[f] for f in files if p in f.parents)]
    if unscored:
        say(f"Not evaluated yet, so not in the scores: {'; '.join(unscored)}")

    out = folder / "report"
    (out / "videos").mkdir(parents=True, exist_ok=True)
    filmed = [(record, _copy_video(video, record, out)) for record, video in _examples(files)]
    figures.draw_success(scores, out / "success.png")
    if curves:
        figures.draw_losses(curves, out / "loss.png")
    if typical := _typical(filmed, scores):
        figures.draw_episodes(typical, out / "episodes.png")
    _write_summary(scores, out / "summary.csv")
    pages = Environment(
        loader=PackageLoader("experiments.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("page.html").render(
        scores=scores,
        unscored=unscored,
        has_curves=bool(curves),
        has_strip=bool(typical),
        filmed=[(Condition.of(record), record, f"videos/{video.name}") for record, video in filmed],
        runs={names[place]: run for place, run in runs.items()},
    )
    with staged(out / "index.html") as draft:
        draft.write_text(page, encoding="utf-8")
    say(f"The report is at {out / 'index.html'}")


def _examples(files: dict[Path, list[Record]]) -> list[tuple[Record, Path]]:
    """One filmed success and one failure of each condition, split and task."""
    found: dict[tuple[Condition, tuple[int, str], str, bool], tuple[Record, Path]] = {}
    for path, records in files.items():
        for record in (record for record in records if record.get("video")):
            video = (path.parent / str(record["video"])).resolve()
            # Records may come from elsewhere, and must not pull other files into a shared page.
            if (
                video.is_relative_to(path.parent.resolve())
                and video.suffix == ".mp4"
                and video.is_file()
            ):
                key = (
                    Condition.of(record),
                    split_order(record["split"]),
                    record["task"],
                    not record["success"],
                )
                found.setdefault(key, (record, video))
    return [found[key] for key in sorted(found)]


def _copy_video(video: Path, record: Record, out: Path) -> Path:
    return shutil.copyfile(video, out / "videos" / f"{digest(record)[:16]}.mp4")


def _typical(
    filmed: Sequence[tuple[Record, Path]], scores: Sequence[Score]
) -> list[tuple[Record, Path]]:
    """For the first condition, an episode of each split with that split's commoner outcome."""
    typical = []
    for score in scores:
        if score.condition == scores[0].condition and score.estimate:
            wanted = score.condition, score.split, score.estimate.success >= 50
            typical += [
                (r, v) for r, v in filmed if (Condition.of(r), r["split"], r["success"]) == wanted
            ][:1]
    return typical


def _write_summary(scores: Sequence[Score], path: Path) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS.split(","))
        for score in scores:
            numbers = [f"{value:.2f}" for value in score.estimate] if score.estimate else [""] * 3
            names = map(_inert, (*score.condition, score.split))
            writer.writerow([*names, score.seeds, score.episodes, *numbers])


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text
