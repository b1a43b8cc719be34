"""A run's identity, from its settings and the files that they lead to."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from backbones import hub
from backbones.config import BackboneConfig
from backbones.hardware import precision_name
from experiments.commands import TrainCommand
from experiments.data_identity import first_digest
from experiments.digests import digest_files, versions
from experiments.runs import Run, digest_policy
from experiments.settings import bearing, label
from octap import __version__
from octap.errors import require
from policy.storage import read_description

if TYPE_CHECKING:  # it imports every reader, which serving a policy does not need
    from experiments.dataset import Dataset, Samples

LIBRARIES = ("torch", "transformers", "diffusers", "peft", "robosuite", "mujoco")


def pinned(config: BackboneConfig, earlier: Run | None) -> BackboneConfig:
    """A resumed run keeps the commits that it began with, even if the hub has moved on."""
    config = deepcopy(config)
    for role, source in config.sources().items():
        source.revision = earlier.revisions[role] if earlier else source.revision
        hub.locate(source)
    return config


def digest_backbone(backbone: BackboneConfig) -> str:
    return digest_files(
        f for source in backbone.sources().values() for f in hub.model_files(source)
    )


def require_unchanged(policy: Path, run: Run) -> None:
    """That a policy's folder is as its run left it, with any backbone that was copied in."""
    same = digest_policy(policy) == run.policy
    if same and run.has_own_files:
        same = digest_backbone(read_description(policy)[0]) == run.contents["backbone"]
    require(
        same,
        f"{policy} was damaged or changed after training, and is no longer this run's. Restore "
        "it, or move the run's folder away and train again.",
    )


def digest_contents(
    command: TrainCommand,
    data: "Dataset",
    samples: "Samples",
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
    data: "Dataset",
    dtype: torch.dtype,
) -> Run:
    # Backbone and seed have columns of their own. A dataset has no default, so it is always named.
    named = {k: v for k, v in bearing(changes).items() if k not in ("seed", "backbone.name")}
    named |= {"data.planner": data.provenance.planner} if data.provenance.planner else {}
    return Run(
        settings=bearing(asdict(command)),
        contents=contents,
        variant=label(named | {"data": contents["data.root"][:8]}),
        precision=precision_name(dtype),
        revisions={role: source.revision for role, source in backbone.sources().items()},
        tasks=data.provenance.tasks,
        randomised=data.provenance.randomised,
        embodiment=data.embodiment.describe(),
        data_root=str(Path(command.data.root).resolve()),
        versions={"octap": __version__} | versions(*LIBRARIES),
    )
