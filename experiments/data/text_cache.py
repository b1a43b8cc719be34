"""Tells a backbone which instructions come next, so that its text encoder can work in bursts."""

from collections.abc import Iterable
from pathlib import Path

import backbones
from backbones.base import Backbone
from experiments.config.commands import TrainCommand
from experiments.runtime.digests import digest, digest_code, digest_files, versions
from experiments.training.batches import Batches
from policy.policy import Policy

WINDOW = 4096  # samples of one rank, whose instructions are in its memory, at up to 2 MB each
LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "diffusers", "pillow", "av")


def model_key(policy: Policy, contents: dict[str, str], seed: int) -> str:
    """Covers the backbone's weights and arithmetic, by content, down to its code."""
    backbone = policy.backbone
    package = sorted(Path(backbones.__file__).parent.rglob("*.py"))
    return digest({
        "weights": [contents["backbone"], seed if backbone.random else "pretrained"],
        "family": backbone.config.family,
        "arithmetic": [policy.device.type, str(policy.precision)],
        "code": [digest_files(package), digest_code(type(backbone))],
        "libraries": versions(*LIBRARIES),
    })  # fmt: skip


class ReadAhead:
    def __init__(self, policy: Policy, contents: dict[str, str], command: TrainCommand) -> None:
        self.policy, self.until = policy, 0
        self.wanted = type(policy.backbone).read_ahead is not Backbone.read_ahead
        self.folder = command.cache.root / "text" / model_key(policy, contents, command.seed)

    def __call__(self, instructions: Iterable[str]) -> None:
        if self.wanted:
            with self.policy.autocast():
                self.policy.backbone.read_ahead(dict.fromkeys(instructions), self.folder)

    def before(self, batches: Batches, update: int) -> None:
        """On every rank, before update 1, 2, …, when the device holds no activations."""
        if self.wanted and batches.cached is None and update > self.until:
            span = max(1, WINDOW * batches.ranks.count // batches.train.batch_size)
            self.until = min(update - 1 + span, batches.train.updates)
            numbers = range((update - 1) * batches.parts, self.until * batches.parts)
            self(text for number in numbers for text in batches.instructions(number))
            batches.ranks.wait()  # another may have had far more to encode
