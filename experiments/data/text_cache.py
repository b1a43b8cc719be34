"""Tells a backbone which instructions come next, so that its text encoder can work in bursts."""

from collections.abc import Iterable

from backbones.base import Backbone
from experiments.config.commands import TrainCommand
from experiments.runtime.digests import CACHE_VERSION, versions
from octap.formats import digest
from policy.policy import Policy

WINDOW = 4096  # samples of one rank, whose instructions are in its memory, at up to 2 MB each
LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "diffusers", "pillow", "av")


def model_key(policy: Policy, contents: dict[str, str], seed: int) -> str:
    """Covers the backbone's weights and arithmetic, by content."""
    backbone = policy.backbone
    return digest({
        "weights": [contents["backbone"], seed if backbone.random else "pretrained"],
        "family": backbone.config.family,
        "arithmetic": [policy.device.type, str(policy.precision)],
        "version": CACHE_VERSION,
        "libraries": versions(*LIBRARIES),
    })  # fmt: skip


class ReadAhead:
    def __init__(self, policy: Policy, contents: dict[str, str], command: TrainCommand) -> None:
        self.policy = policy
        self.wanted = type(policy.backbone).read_ahead is not Backbone.read_ahead
        self.folder = command.cache.root / "text" / model_key(policy, contents, command.seed)

    def __call__(self, instructions: Iterable[str]) -> None:
        if self.wanted:
            with self.policy.autocast():
                self.policy.backbone.read_ahead(dict.fromkeys(instructions), self.folder)
