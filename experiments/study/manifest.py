"""Writes `study.json`, which tells the report what should be there and what may differ."""

from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path, PurePosixPath

from experiments.config.settings import bearing, flatten
from experiments.runs import study as stored
from experiments.runs.run import RUN_FILE
from experiments.study.design import Design
from octap.formats import write_json


def write_manifest(design: Design) -> None:
    study, path = describe(design), design.out / stored.STUDY_FILE
    if path.exists():
        study = _with_earlier(study, stored.read_file(path), design.out)
    write_json(path, {"format_version": stored.FORMAT_VERSION, **asdict(study)})


def describe(design: Design) -> stored.Study:
    varies = {
        key
        for a, b in combinations(design.arms, 2)
        if a.benchmark.name == b.benchmark.name
        for key, _ in a.settings.items() ^ b.settings.items()
    }
    varies |= {"train.updates"} if design.file.scale_updates else set()
    arms = []
    for arm in design.arms:
        values = arm.settings | flatten(asdict(arm.train.config))
        settings = {key: values[key] for key in sorted(varies) if key in values}
        runs = [r.folder.relative_to(design.out).as_posix() for r in design.runs if r.arm is arm]
        splits, evaluation = arm.evaluate.config.eval.splits, bearing(arm.evaluate.changes)
        arms.append(stored.Arm(arm.name, arm.benchmark.name, settings, splits, runs, evaluation))
    return stored.Study(design.file.name, sorted(varies), arms, design.pairs)


def _with_earlier(new: stored.Study, old: stored.Study, out: Path) -> stored.Study:
    """Runs that were begun stay in. Leaving an arm out would make the others' verdicts easier."""

    def home(arm: stored.Arm) -> str:
        return str(PurePosixPath(arm.runs[0]).parent)

    arms, names, kept = {home(arm): arm for arm in new.arms}, {}, set()
    for arm in old.arms:
        begun = [run for run in arm.runs if (out / run / RUN_FILE).exists()]
        if now := arms.get(home(arm)):
            runs = list(dict.fromkeys([*now.runs, *begun]))
            arms[home(arm)] = replace(now, runs=runs, settings=arm.settings | now.settings)
            names[arm.name] = now.name
        elif begun:
            taken = any(other.name == arm.name for other in arms.values())
            names[arm.name] = name = home(arm) if taken else arm.name
            arms[home(arm)] = replace(arm, name=name)
            kept.add(name)
    earlier = [(names[a], names[b]) for a, b in old.compared() if a in names and b in names]
    pairs = None if new.pairs is None else new.pairs + [p for p in earlier if kept & set(p)]
    varies = sorted({*new.varies, *(old.varies if kept else ())})
    return stored.Study(new.name, varies, list(arms.values()), pairs)
