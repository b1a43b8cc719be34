"""A backbone's settings. Imports no torch, so that a command can check its options at once."""

from dataclasses import dataclass, field
from typing import Any

from octap.errors import require


@dataclass
class Source:
    """Where a pretrained model's files are."""

    path: str  # a hub id or a folder
    revision: str | None = None  # of a hub id; a run records the commit that it resolved to


@dataclass
class BackboneConfig:
    name: str  # what records and reports call it
    family: str  # the class that loads it: see `backbones.registry`
    model: Source
    mode: str  # "frozen" or "finetune"
    text_model: Source | None = None  # for a model that reads no text itself
    processor: dict[str, Any] = field(default_factory=dict)  # overrides of its image processor

    def __post_init__(self) -> None:
        require(self.mode in ("frozen", "finetune"), "backbone.mode must be frozen or finetune")

    def sources(self) -> dict[str, Source]:
        """Every pretrained model that the backbone loads, by the name of its setting."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Source)}
