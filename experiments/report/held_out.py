"""Scores from `held_out.json`, for benchmarks that have no simulator."""

from collections import defaultdict
from collections.abc import Iterable
from math import isfinite
from pathlib import Path

from experiments.digests import digest
from experiments.records import FORMAT_VERSION, REQUIRED, Record
from experiments.report.conditions import Condition
from experiments.report.scores import Origin, Score, conflict
from experiments.report.statistics import Sample
from octap.errors import naming, require
from octap.formats import read_versioned


def held_out_scores(files: Iterable[Path]) -> list[Score]:
    results: dict[tuple[Condition, str], dict[int, Record]] = defaultdict(dict)
    origins: dict[tuple[Condition, str], Origin] = defaultdict(Origin)
    for file in files:
        record = _read(file)
        key = Condition.of(record), record["split"]
        origins[key].admit(record, file)
        first = results[key].setdefault(record["seed"], record)
        if first["error_percent"] != record["error_percent"]:
            raise conflict(record, "in its error", file)
    return [_score(*key, results[key], origins[key]) for key in sorted(results)]


def _read(file: Path) -> Record:
    record = read_versioned(file, FORMAT_VERSION)
    with naming(f"{file} is damaged", (KeyError, TypeError, ValueError)):
        for key in ("benchmark", "backbone", "variant", "seed", "split"):
            require(isinstance(record[key], REQUIRED[key]), f"its '{key}' is of the wrong type")
        settings = Condition.of(record).settings
        if control := record.get("control"):
            settings["eval.control"] = control
        asked = [settings.get(key) for key in ("data", "eval.control", "eval.seed")]
        return record | {
            "error_percent": float(record["error_percent"]),
            "episodes": int(record["episodes"]),
            "protocol": digest([record.get("held_out"), record["steps"], asked])[:16],
            "mean_absolute_error": [(str(n), float(e)) for n, e in record["mean_absolute_error"]],
        }


def _score(condition: Condition, split: str, results: dict[int, Record], origin: Origin) -> Score:
    seeds = sorted(results)
    errors = [results[seed]["error_percent"] for seed in seeds]
    episodes = sum(record["episodes"] for record in results.values())
    missing = [
        f"seed {seed} has an error that is not finite"
        for seed, error in zip(seeds, errors, strict=True)
        if not isfinite(error)
    ]
    if missing:
        return Score(condition, split, seeds, episodes, missing=missing, origin=origin)
    parts: dict[str, float] = defaultdict(float)
    for record in results.values():
        names = [name for name, _ in record["mean_absolute_error"]]
        for place, (name, error) in enumerate(record["mean_absolute_error"]):
            parts[name if names.count(name) == 1 else f"{name} ({place})"] += error / len(seeds)
    return Score(
        condition,
        split,
        seeds,
        episodes,
        Sample(errors, None),
        parts=dict(parts),
        episode_list=origin.shared["protocol"],
        origin=origin,
    )
