"""A run's identity: the settings that affect its result, kept in `run.json`."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from envs.benchmark import Provenance
from experiments.config.commands import TrainCommand
from experiments.config.settings import completed, require_same, result_settings
from experiments.runs.upgrade import parse_variant, with_names
from experiments.runtime.digests import digest_saved
from experiments.runtime.files import find_files
from octap.errors import naming, require
from octap.formats import digest, digest_file, read_versioned, write_json

FORMAT_VERSION = 1
RUN_FILE = "run.json"
METRICS = "metrics.jsonl"
SNAPSHOTS = "snapshots"  # holds a policy folder for each update that `train.keep_every` kept
UNREAD = "-unread"  # ends a dataset's stamp, where it stands in for a digest
# What a run keeps a digest of, by its key there.
CONTENTS = {
    "data.root": "the dataset",
    "episodes": "the choice of training episodes",
    "backbone": "the backbone's files",
}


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


def snapshots(folder: Path) -> dict[int, Path]:
    """The policies kept on a run's way, by update. The final one is not among them."""
    found = (place for place in (folder / SNAPSHOTS).glob("*") if place.name.isdecimal())
    return dict(sorted((int(place.name), place) for place in found))


def digest_policy(folder: Path) -> str:
    described = digest_saved(folder / "policy.json", b"\n")
    return digest([described, digest_file(folder / "model.safetensors")])[:16]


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
    # With the order of the dataset's columns, which no digest covers.
    embodiment: dict[str, Any] = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)  # what its variant spells out
    parent: str | None = None  # the digest of the policy that it started from

    def __post_init__(self) -> None:
        self.changes = self.changes or dict(parse_variant(self.variant))

    @property
    def has_own_files(self) -> bool:
        """Whether some of its backbone came from a folder, which unlike a hub commit can change."""
        return None in self.revisions.values()

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.tasks, self.randomised)

    def section(self, name: str) -> dict[str, Any]:
        own = (pair for pair in completed(self.settings).items() if pair[0].startswith(f"{name}."))
        return {key.partition(".")[2]: value for key, value in own}

    @property
    def training(self) -> str:
        """Equal for runs that differ in their seed alone."""
        return digest([self.settings | {"seed": None}, self.contents])[:16]

    def require_contents(self, folder: Path, now: dict[str, str]) -> None:
        """That the files behind these of its settings are still the ones that it began with."""
        changed = [CONTENTS.get(key, key) for key in now if self.contents.get(key) != now[key]]
        require(
            not changed,
            f"{' and '.join(changed)} changed after {folder} was begun\n"
            "Restore what it was begun with, or name another folder with out=.",
        )

    def require_embodiment(self, folder: Path, now: dict[str, Any]) -> None:
        require_same(folder, with_names(self.embodiment or now, now), now)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / RUN_FILE
        require(path.is_file(), f"{folder} is not a training run: it has no {RUN_FILE}")
        stored = read_versioned(path, FORMAT_VERSION)
        with naming(f"{path} is damaged", (TypeError,)):
            return cls(**stored)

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
    require_same(out, run.settings, result_settings(asdict(command)))
    return run
