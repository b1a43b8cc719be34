"""`octap status`: the state, progress and time left of each run under a folder."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from experiments.config.commands import StatusCommand
from experiments.config.options import Job
from experiments.runs.attempts import ATTEMPTS, SEED
from experiments.runs.run import METRICS, RUN_FILE
from experiments.runs.study import STUDY_FILE, PlannedCondition, read_file
from experiments.study.progress import DONE, FAILED, RUNNING, STATES, Progress, Watcher
from octap.console import Row, counted, print_table, say
from octap.errors import require


def status(job: Job[StatusCommand]) -> None:
    top = Path(os.path.abspath(job.config.run))  # noqa: PTH100 - without following links
    runs = find_planned_and_begun(top)
    require(runs or top.is_dir(), f"{job.config.run} is not a folder")
    require(runs, f"{job.config.run} is not a study, a sweep or a run, and holds none")
    watcher, alike, rows = Watcher(), defaultdict(list), []
    seen = {folder: watcher.look(folder, planned) for folder, planned in runs.items()}
    for folder, now in seen.items():
        alike[SEED.sub("", str(folder))].append(now)
    for folder, now in seen.items():
        name = top.name if folder == top else folder.relative_to(top).as_posix()
        rows.append(_row(name, now, alike[SEED.sub("", str(folder))]))
    if job.config.format == "json":
        print_table(rows, "json")
    else:
        shown = list(map(_readable, rows, seen.values()))
        used = [key for key in shown[0] if any(row[key] for row in shown)]
        print_table([{key: row[key] for key in used} for row in shown], "table")
    say(_summary(rows))


def find_planned_and_begun(top: Path) -> dict[Path, PlannedCondition | None]:
    """With the condition of each that a study planned. It looks into no run or dataset."""
    runs: dict[Path, PlannedCondition | None] = {}
    for above in top.parents[:3]:  # it may be a part of a study
        runs |= {run: own for run, own in _planned(above).items() if run.is_relative_to(top)}
    visited = set()
    for place, folders, files in top.walk(follow_symlinks=True):
        if (real := place.resolve()) in visited or (place / "meta" / "info.json").exists():
            folders.clear()
            continue
        visited.add(real)
        runs |= _planned(place) if STUDY_FILE in files else {}
        empty = all(name.startswith(".") for name in (*folders, *files))
        awaited = empty and (SEED.search(place.name) or ".logs" in folders)
        if awaited or ATTEMPTS in folders or {RUN_FILE, METRICS} <= {*files}:
            runs.setdefault(place, None)
            folders.clear()
        folders[:] = sorted(name for name in folders if not name.startswith("."))
    return runs


def _planned(folder: Path) -> dict[Path, PlannedCondition]:
    file = folder / STUDY_FILE
    if not (file.is_file() and b'"arms"' in file.read_bytes()):  # or it is another program's
        return {}
    return {folder / run: each for each in read_file(file).conditions for run in each.runs}


def _row(name: str, now: Progress, alike: list[Progress]) -> Row:
    """What a run cannot yet tell of itself is taken from its other seeds."""
    updates = now.updates or next((each.updates for each in alike if each.updates), None)
    episodes = now.episodes
    if episodes is None:
        episodes = next((each.episodes for each in alike if each.episodes), None)
    update = now.update_seconds or _typical(each.update_seconds for each in alike)
    episode = now.episode_seconds or _typical(each.episode_seconds for each in alike)
    return {
        "run": name,
        "state": now.state,
        "update": now.update,
        "updates": updates,
        "episode": now.episode,
        "episodes": episodes,
        "train_seconds_left": _left(now.kept, updates, update),
        "eval_seconds_left": _left(now.episode, episodes, episode),
        "reason": now.reason,
        "log": now.log and str(now.log),
    }


def _typical(values: Iterable[float | None]) -> float | None:
    return median(known) if (known := list(filter(None, values))) else None


def _left(done: int, total: int | None, seconds: float | None) -> int | None:
    if total is not None and done >= total:
        return 0
    return None if total is None or seconds is None else max(1, round((total - done) * seconds))


def _readable(row: Row, now: Progress) -> Row:
    def share(done: int, total: int | None) -> str:
        return f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""

    log = f"(see {now.log})" if now.log and now.state in (RUNNING, FAILED) else None
    starting = "starting" if now.state == RUNNING and not now.updates else None
    return {
        "run": row["run"],
        "state": row["state"],
        "update": share(row["update"], row["updates"]),
        "episodes": share(row["episode"], row["episodes"]),
        "left": "" if row["state"] == DONE else _time_left([row]),
        "note": " ".join(filter(None, [starting, now.reason, log])),
    }


def _time_left(rows: list[Row]) -> str:
    """A sum that lacks a part is marked as the least that it can be."""
    parts = [row[key] for row in rows for key in ("train_seconds_left", "eval_seconds_left")]
    if not (seconds := sum(filter(None, parts))):
        return ""
    hours, minutes = divmod(round(seconds / 60), 60)
    text = f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
    return f"{'over ' * (None in parts)}{f'{seconds} s' if seconds < 90 else text}"


def _summary(rows: list[Row]) -> str:
    counts = Counter(row["state"] for row in rows)
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    left = _time_left([row for row in rows if row["state"] != DONE])
    work = f" Left, one run at a time: {left}." if left and len(rows) > 1 else ""
    return f"{counted(len(rows), 'run')}: {states}.{work}"
