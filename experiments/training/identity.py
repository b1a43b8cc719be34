"""What identifies a run: its settings, its backbone's digest, and its dataset's digest or stamp."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from threading import Event, Thread
from typing import Any

import torch

from backbones.config import BackboneConfig
from backbones.hardware import precision_name
from experiments.config.commands import TrainCommand
from experiments.config.settings import label, result_settings, spell
from experiments.data.contents import Contents, Digests
from experiments.data.dataset import Dataset, Samples, hash_episodes
from experiments.data.roots import absolute
from experiments.runs.integrity import digest_backbone
from experiments.runs.lineage import Parent
from experiments.runs.run import RUN_FILE, UNREAD, Run
from experiments.runtime.digests import versions
from experiments.runtime.distributed import Ranks
from experiments.training.objective import Callback
from octap import __version__
from octap.errors import OctapError, require

# A run of fewer updates is a trial, and keeps the stamp. The settings alone decide that, so that
# the seeds of one recipe always end with the same kind of identity, and pool.
TRIAL = 100
LIBRARIES = ("torch", "transformers", "diffusers", "peft", "robosuite", "mujoco")


def first_digest(contents: Contents, command: TrainCommand) -> str:
    """For a new run."""
    if contents.large and (command.train.updates < TRIAL or contents.unread):
        return contents.stamp
    return contents.digests().saved


class DataGuard(Callback):
    """Nothing that was learnt from changed files is saved."""

    def __init__(self, samples: Samples, ranks: Ranks) -> None:
        self.samples, self.ranks = samples, ranks

    def before_checkpoint(self) -> None:
        self.ranks.on_main(self.samples.require_untouched)


@contextmanager
def reading_on(contents: Contents, command: TrainCommand, ranks: Ranks) -> Iterator[None]:
    """Around training. Hashes the dataset meanwhile, and puts the digest in the stamp's place."""
    out, stop = Path(command.out), Event()
    wanted = ranks.is_main and command.train.updates >= TRIAL
    wanted = wanted and Run.read(out).contents["data.root"].endswith(UNREAD)

    def unless_stopped() -> None:
        if stop.is_set():
            raise CancelledError

    def read() -> None:
        with suppress(CancelledError, OctapError, OSError):  # `finish` meets a lasting fault again
            digests = contents.read(1, unless_stopped)
            unless_stopped()
            _settle(out, contents, digests)

    def finish() -> None:
        if wanted:
            thread.join()
            _settle(out, contents, contents.digests())
        for files in contents.folders:
            files.require_untouched()

    thread = Thread(target=read, daemon=True)
    if wanted:
        thread.start()
    try:
        yield
    finally:
        stop.set()
    ranks.on_main(finish)


def _settle(out: Path, contents: Contents, digests: Digests) -> None:
    run, digest = Run.read(out), digests.saved
    known = run.contents["data.root"]
    require(known in (contents.stamp, *digests), f"{out / RUN_FILE} changed during the run")
    run.contents["data.root"] = digest
    run.changes["data"] = digest[:8]
    run.variant = label(run.changes)
    run.write(out)


def digest_contents(
    command: TrainCommand,
    data: Dataset,
    samples: Samples,
    backbone: BackboneConfig,
    earlier: Run | None,
) -> dict[str, str]:
    dataset = data.digest_for(earlier) if earlier else first_digest(data.contents, command)
    contents = {"data.root": dataset, "backbone": digest_backbone(backbone)}
    if command.data.percent < 100 or data.benchmark.holdout:
        contents["episodes"] = samples.choice  # which follows from the folders' names
    return contents


def describe(
    command: TrainCommand,
    changes: dict[str, Any],
    backbone: BackboneConfig,
    contents: dict[str, str],
    data: Dataset,
    dtype: torch.dtype,
    parent: Parent | None = None,
) -> Run:
    seen = parent.seen(data.benchmark.name, data.provenance) if parent else data.provenance
    # Backbone and seed have columns of their own. A dataset has no default, so it is always named.
    named = {
        k: v for k, v in result_settings(changes).items() if k not in ("seed", "backbone.name")
    }
    named |= {"data.planner": seen.planner} if seen.planner else {}
    named |= {"data.source": seen.source} if seen.source else {}
    named |= {"data": contents["data.root"][:8]}
    if parent:
        held_out = hash_episodes(data.parts(held_out=True))
        parent.require_unseen(contents["data.root"], data.benchmark.holdout, held_out)
        contents = contents | {"train.init": parent.training}
        named |= {"train.init": parent.training[:8]}
    return Run(
        settings=result_settings(asdict(command)),
        contents=contents,
        variant=label(named),
        changes={key: spell(value) for key, value in named.items()},
        precision=precision_name(dtype),
        revisions={role: source.revision for role, source in backbone.sources().items()},
        tasks=seen.tasks,
        randomised=seen.randomised,
        embodiment=data.embodiment.describe(),
        data_root=absolute(command.data.root),
        parent=parent.weights if parent else None,
        versions={"octap": __version__} | versions(*LIBRARIES),
    )
