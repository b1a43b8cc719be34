"""Settings by dotted key: which bear on a result, and how they are named and compared."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from experiments.config.sections import BenchmarkConfig
from octap.errors import require

# These change where or how fast the work is done, and nothing beyond rounding in its result.
INCIDENTAL = {
    "out", "run", "device", "data.root", "cache.dir", "cache.max_gb", "train.micro_batch_size",
    "train.checkpoint_every", "train.log_every", "train.workers", "eval.splits", "eval.videos",
    "eval.workers", "eval.python", "format", "backbone.gradient_checkpointing", "eval.root",
    "eval.seeds_dir", "eval.shard", "eval.timeout", "train.parallel", "train.trackers",
    "train.project",
}  # fmt: skip

# A run is named by a digest of its settings. These are left out of it at these values, so that
# a run which never had the option pools with one that left it alone.
UNSET = {
    "data.percent": 100,
    **{f"benchmark.{entry.name}": None for entry in fields(BenchmarkConfig)},
}


def result_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten(settings).items()
        if key not in INCIDENTAL and (key, value) not in UNSET.items()
    }


def label(changes: Mapping[str, Any]) -> str:
    """`key=value,…`: whole groups first, then single settings, each in alphabetical order."""

    def text(value: Any) -> str:
        return "+".join(map(str, value)) if isinstance(value, list) else str(value)

    keys = sorted(changes, key=lambda key: ("." in key, key))
    return ",".join(f"{key}={text(changes[key])}" for key in keys)


def require_same(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    stored, wanted = UNSET | flatten(stored), UNSET | flatten(wanted)
    differences = [
        f"{key} (was {stored.get(key)}, now {wanted.get(key)})"
        for key in sorted(stored.keys() | wanted.keys())
        if stored.get(key) != wanted.get(key)
    ]
    require(
        not differences,
        f"{folder} was made with other settings: {'; '.join(differences)}\n"
        "Repeat its settings, or name another folder with out=.",
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat
