"""Works out a new run's identity, from its settings and the files that they lead to."""

from copy import deepcopy
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from backbones import hub
from backbones.config import BackboneConfig
from backbones.hardware import precision_name
from envs.benchmark import Provenance
from experiments.commands import TrainCommand
from experiments.dataset import Dataset, Samples
from experiments.files import digest_files
from experiments.runs import Run
from experiments.settings import bearing, label

LIBRARIES = (
    "octap",
    "torch",
    "transformers",
    "diffusers",
    "peft",
    "robosuite",
    "mujoco",
)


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


def digest_contents(
    command: TrainCommand, data: Dataset, samples: Samples, backbone: BackboneConfig
) -> dict[str, str]:
    contents = {"data.root": data.digest, "backbone": digest_backbone(backbone)}
    if command.data.percent < 100 or data.benchmark.holdout:
        contents["episodes"] = samples.choice  # which follows from the folders' names
    return contents


def describe(
    command: TrainCommand,
    changes: dict[str, Any],
    backbone: BackboneConfig,
    contents: dict[str, str],
    provenance: Provenance,
    dtype: torch.dtype,
) -> Run:
    # Backbone and seed have columns of their own. A dataset has no default, so it is always named.
    named = {k: v for k, v in bearing(changes).items() if k not in ("seed", "backbone.name")}
    return Run(
        settings=bearing(asdict(command)),
        contents=contents,
        variant=label(named | {"data": contents["data.root"][:8]}),
        precision=precision_name(dtype),
        revisions={role: source.revision for role, source in backbone.sources().items()},
        tasks=provenance.tasks,
        randomised=provenance.randomised,
        data_root=str(Path(command.data.root).resolve()),
        versions={name: version(name) for name in LIBRARIES},
    )
