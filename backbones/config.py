"""A backbone's settings. Imports no torch, so that a command can check its options at once."""

from dataclasses import dataclass, field
from typing import Any

from octap.errors import require, require_at_least, require_at_most, require_choices
from octap.fields import option

PLACEHOLDER = "{instruction}"
CHOICES = {
    "mode": ("frozen", "lora", "finetune"),
    "init": ("pretrained", "random"),
    "tap_choice": ("depth", "last", "final", "bin_means"),
}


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
    text_model: Source | None = None  # for a model that reads no text itself
    processor: dict[str, Any] = field(default_factory=dict)  # how images are prepared
    prompt: str = option(PLACEHOLDER, absent=PLACEHOLDER)  # a template around the instruction
    taps: int = 8
    tap_choice: str = "depth"
    mode: str = "frozen"
    init: str = "pretrained"
    train_vision: bool = False
    lora_rank: int = 16
    # A run chooses this, to fit its GPUs.
    gradient_checkpointing: bool | None = option(None, affects_result=False)

    def __post_init__(self) -> None:
        require_choices("backbone.", self, CHOICES)
        require_at_least("backbone.", self, taps=1, lora_rank=1)
        require_at_most("backbone.", self, lora_rank=4096)
        require(
            PLACEHOLDER in self.prompt,
            f"backbone.prompt must hold {PLACEHOLDER}, and is {self.prompt!r}",
        )
        # A setting that did nothing would still name a variant, and pass for an ablation.
        require(
            self.mode != "frozen" or not self.train_vision,
            "backbone.train_vision needs backbone.mode=finetune or lora",
        )
        require(
            self.mode == "lora" or self.lora_rank == BackboneConfig.lora_rank,
            "backbone.lora_rank needs backbone.mode=lora",
        )

    def prompted(self, instruction: str) -> str:
        """What the model reads. Any other braces, in the template or the instruction, are text."""
        return self.prompt.replace(PLACEHOLDER, instruction)

    def sources(self) -> dict[str, Source]:
        """Every pretrained model that the backbone loads, by the name of its setting."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Source)}


class Hollow(BackboneConfig):
    """Of a backbone that is built from its config files alone, to be measured on fake tensors."""
