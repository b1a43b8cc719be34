"""That a run's backbone and policy are still the files that it recorded."""

from copy import deepcopy
from pathlib import Path

from backbones import hub
from backbones.config import BackboneConfig
from experiments.runs.run import Run, digest_policy
from experiments.runtime.digests import digest_files
from octap.errors import require
from policy.storage import read_description


def pinned(config: BackboneConfig, earlier: Run | None) -> BackboneConfig:
    """A resumed run keeps the commits that it began with, even if the hub has moved on."""
    config = deepcopy(config)
    for role, source in config.sources().items():
        source.revision = (earlier and earlier.revisions[role]) or source.revision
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
