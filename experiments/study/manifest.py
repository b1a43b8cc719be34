"""Writes `study.json`, which tells the report what should be there and what may differ."""

from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path, PurePosixPath

from experiments.config.settings import flatten, result_settings
from experiments.runs import study as stored
from experiments.runs.records import find_records
from experiments.runs.run import RUN_FILE
from experiments.study.design import Design
from octap.errors import require


def write_manifest(design: Design) -> None:
    study, path = describe(design), design.out / stored.STUDY_FILE
    if path.exists():
        study = _with_earlier(study, stored.read_file(path), design.out)
    stored.write_study(path, study)


def describe(design: Design) -> stored.Study:
    varies = {
        key
        for a, b in combinations(design.conditions, 2)
        if a.benchmark.name == b.benchmark.name
        for key, _ in a.settings.items() ^ b.settings.items()
    }
    varies |= {"train.updates"} if design.file.scale_updates else set()
    conditions = []
    for condition in design.conditions:
        values = condition.settings | flatten(asdict(condition.train.config))
        settings = {key: values[key] for key in sorted(varies) if key in values}
        runs = [
            r.folder.relative_to(design.out).as_posix()
            for r in design.runs
            if r.condition is condition
        ]
        splits, evaluation = (
            condition.evaluate.config.eval.splits,
            result_settings(condition.evaluate.changes),
        )
        name, benchmark = condition.name, condition.benchmark.name
        shown = None if condition.shown == name else condition.shown
        conditions.append(
            stored.PlannedCondition(name, benchmark, settings, splits, runs, evaluation, shown)
        )
    study = stored.Study(design.file.name, sorted(varies), conditions, design.pairs)
    return replace(study, primary=design.primary(study.compared()), names=design.file.names)


def _with_earlier(new: stored.Study, old: stored.Study, out: Path) -> stored.Study:
    """Runs that were begun stay in: leaving one out would make the other verdicts easier."""

    def home(condition: stored.PlannedCondition) -> str:
        return str(PurePosixPath(condition.runs[0]).parent)

    conditions, names, kept = (
        {home(condition): condition for condition in new.conditions},
        {},
        set(),
    )
    for condition in old.conditions:
        begun = [run for run in condition.runs if (out / run / RUN_FILE).exists()]
        if now := conditions.get(home(condition)):
            runs = list(dict.fromkeys([*now.runs, *begun]))
            conditions[home(condition)] = replace(
                now, runs=runs, settings=condition.settings | now.settings
            )
            names[condition.name] = now.name
        elif begun:
            taken = any(other.name == condition.name for other in conditions.values())
            names[condition.name] = name = home(condition) if taken else condition.name
            conditions[home(condition)] = replace(condition, name=name)
            kept.add(name)
    earlier = [(names[a], names[b]) for a, b in old.compared() if a in names and b in names]
    # With results in sight, a choice among the comparisons would find gaps that are not there.
    seen, pairs = bool(find_records(out)), new.pairs
    if pairs is not None:
        made = set(map(frozenset, pairs))
        pairs = pairs + [p for p in earlier if (seen or kept & {*p}) and frozenset(p) not in made]
    varies = sorted({*new.varies, *(old.varies if kept else ())})
    study = stored.Study(new.name, varies, list(conditions.values()), pairs, names=new.names)
    if new.primary is None and old.primary is None:
        return study
    tested = [(names[a], names[b], s) for a, b, s in old.tested() if a in names and b in names]
    dropped = [t for t in tested if not kept & {*t[:2]} and t not in new.tested()]
    added = [t for t in new.tested() if {*t[:2]} <= {*names.values()} and t not in tested]
    require(
        not (dropped or added) or not seen,
        f"{out} already has results, so its primary comparisons cannot change",
    )
    return replace(study, primary=new.tested() + [t for t in tested if kept & {*t[:2]}])
