"""Tells a backbone which instructions come next, so that its text encoder can work in bursts."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from backbones.base import Backbone
from backbones.families.video.text_store import limited_by
from experiments.config.commands import TrainCommand
from experiments.data.caches.entries import size_of
from experiments.data.caches.holds import Hold
from experiments.data.caches.room import Room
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
        self.policy, self.cache = policy, command.cache
        self.wanted = type(policy.backbone).read_ahead is not Backbone.read_ahead
        self.folder = command.cache.root / "text" / model_key(policy, contents, command.seed)
        self.hold = Hold(self.folder) if self.wanted else None

    def __call__(self, instructions: Iterable[str]) -> None:
        if self.wanted:
            with self.policy.autocast(), limited_by(self._room_for):
                self.policy.backbone.read_ahead(dict.fromkeys(instructions), self.folder)

    @contextmanager
    def _room_for(self, more: int) -> Iterator[None]:
        size = size_of([self.folder]) + more
        with Room(self.cache.root, self.cache.max_gb, [self.folder]) as room:
            if room.ask(size) < size:
                raise OSError(f"there is no more room, with cache.max_gb={self.cache.max_gb:g}")
            yield
