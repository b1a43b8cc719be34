"""A run's identity: the settings that bear on its result, kept in `run.json`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from envs.benchmark import Provenance
from experiments.config import BenchmarkConfig, TrainCommand
from experiments.files import digest, digest_files, find_files
from experiments.options import flatten
from octap.errors import OctapError, require
from octap.formats import read_versioned, write_json

FORMAT_VERSION = 1
RUN_FILE = "run.json"
METRICS = "metrics.jsonl"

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


def bearing(settings: Mapping[str, Any]) -> dict[str, Any]:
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


def find_runs(folder: Path) -> list[Path]:
    """The runs at or under a folder. Other programs write files named run.json too."""
    places = (path.parent for path in find_files(folder, RUN_FILE))
    return [place for place in places if (place / METRICS).exists()]


def finished_runs(folder: Path) -> list[Path]:
    runs = find_runs(folder)
    require(runs, f"{folder} is not a training run, and holds none")
    for place in runs:
        require(
            (place / "policy").is_dir(),
            f"{place} has not finished training; repeat its `octap train` command",
        )
    return runs


def digest_policy(folder: Path) -> str:
    return digest_files([folder / "policy.json", folder / "model.safetensors"])[:16]


@dataclass
class Run:
    settings: dict[str, Any]  # as given, by dotted key
    contents: dict[str, str]  # digests of what the paths and names among them led to
    variant: str
    precision: str
    revisions: dict[str, str | None]  # the commits that hub ids resolved to
    tasks: list[str]
    randomised: bool
    versions: dict[str, str]
    policy: str | None = None  # the digest of the finished policy
    data_root: str | None = None  # where the dataset was

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.tasks, self.randomised)

    def section(self, name: str) -> dict[str, Any]:
        own = (key for key in self.settings if key.startswith(f"{name}."))
        return {key.partition(".")[2]: self.settings[key] for key in own}

    @property
    def training(self) -> str:
        """Equal for runs that differ in their seed alone."""
        return digest([self.settings | {"seed": None}, self.contents])[:16]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / RUN_FILE
        require(path.is_file(), f"{folder} is not a training run: it has no {RUN_FILE}")
        try:
            return cls(**read_versioned(path, FORMAT_VERSION))
        except TypeError as error:
            raise OctapError(f"{path} is damaged: {error}") from error

    def write(self, folder: Path) -> None:
        write_json(folder / RUN_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})


def earlier_run(command: TrainCommand) -> Run | None:
    """The run already in the output folder, which must have the same settings."""
    out = Path(command.out)
    if not (out / RUN_FILE).exists():
        nearest = next(
            place for place in (out.absolute(), *out.absolute().parents) if place.exists()
        )
        require(nearest.is_dir() and os.access(nearest, os.W_OK), f"cannot write to {nearest}")
        require(
            not any(out.glob("[!.]*")), f"{out} is not empty and is not a run; name a new folder"
        )
        return None
    run = Run.read(out)
    require_same(out, run.settings, bearing(asdict(command)))
    return run
