"""Builds a backbone from its settings. The named entries are the files in `conf/backbone/`."""

from copy import deepcopy

from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.vision_text import VisionWithText
from backbones.vlm import VisionLanguageModel
from octap.errors import require

FAMILIES: dict[str, type[Backbone]] = {"vlm": VisionLanguageModel, "vision_text": VisionWithText}


def build_backbone(config: BackboneConfig) -> Backbone:
    """The pretrained backbone, with gradients on for exactly the parts that its mode trains."""
    require(
        config.family in FAMILIES,
        f"backbone.family must be one of {', '.join(FAMILIES)}, not '{config.family}'",
    )
    backbone = FAMILIES[config.family](deepcopy(config))
    backbone.requires_grad_(False).eval()
    if not backbone.frozen:
        for part in backbone.tunable():
            part.requires_grad_(True)
    return backbone
