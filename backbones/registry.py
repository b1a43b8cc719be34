"""Builds a backbone from its settings. The named entries are the files in `conf/backbone/`."""

from copy import deepcopy
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import StrictDataclassError
from torch import nn
from torch.utils.checkpoint import checkpoint

from backbones import hub
from backbones.base import Backbone, GenerativeBackbone, Outline
from backbones.config import PLACEHOLDER, BackboneConfig
from backbones.prompt import Prompted
from backbones.taps import tap_blocks
from octap.errors import OctapError, require

ENTRY_POINTS = "octap.backbones"

# Imported on use, since diffusers alone takes seconds.
FAMILIES = {
    "vlm": "backbones.families.vlm:VisionLanguageModel",
    "vision_text": "backbones.families.vision_text:VisionWithText",
    "groundingpi": "backbones.families.moonvit.groundingpi:GroundingPI",
    "locate_anything": "backbones.families.moonvit.locate_anything:LocateAnything",
    "wan": "backbones.families.video.wan:Wan",
    "cosmos": "backbones.families.video.cosmos:Cosmos",
}


def family(name: str) -> type[Backbone]:
    """One of ours, or one that an installed package offers. No other name is ever imported."""
    known = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    known |= {key: EntryPoint(key, target, ENTRY_POINTS) for key, target in FAMILIES.items()}
    require(name in known, f"backbone.family must be one of {', '.join(known)}, not '{name}'")
    found: type[Backbone] = known[name].load()
    return found


def build_backbone(config: BackboneConfig) -> Backbone:
    """The backbone, with gradients on for exactly the parts that its settings train.

    Weights keep their stored precision: `hardware.place` makes the model ready to run.
    """
    backbone = _load(config)
    if isinstance(backbone, GenerativeBackbone):
        backbone.drop_lm_head()
    if config.mode == "lora":
        _add_lora(backbone)
    trained = backbone.tunable() if config.mode == "finetune" else []
    for part in trained + (backbone.vision_parts() if config.train_vision else []):
        part.requires_grad_(True)
    if config.gradient_checkpointing:
        # The libraries' own switch works only in training mode, which would turn dropout on.
        for block in backbone.blocks():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    return backbone.eval()


def build_generative(config: BackboneConfig) -> GenerativeBackbone:
    require(config.init == "pretrained", "a model with random weights has no answers to give")
    backbone = _load(config)
    if not isinstance(backbone, GenerativeBackbone):
        raise OctapError(f"{config.name} cannot answer in words")
    return backbone.eval()


def _load(config: BackboneConfig) -> Backbone:
    if config.text_model and config.family in FAMILIES:
        require(config.family == "vision_text", f"{config.name} takes no backbone.text_model")
    if config.family in FAMILIES and config.family not in ("vlm", "vision_text"):
        adapted = (hub.locate(deepcopy(config.model), weights=False) / "adapter").exists()
        require(not adapted, f"the {config.family} family loads no PEFT adapter; merge it first")
    backbone = family(config.family)(deepcopy(config)).requires_grad_(False)
    if config.prompt != PLACEHOLDER:
        backbone.prepare = Prompted(backbone.prepare, backbone.config)
    tap_blocks(backbone.depth, config.taps, config.tap_choice)  # too few blocks fail here
    with torch.device("cpu"):  # the model may be being built on another
        _try_preparing(backbone)
    return backbone


def _try_preparing(backbone: Backbone) -> None:
    image = np.zeros((1, 1, 224, 224, 3), np.uint8)
    try:
        red, blue = (backbone.prepare(image, [f"lift the {c} cube"]) for c in ("red", "blue"))
    except (TypeError, ValueError, RuntimeError, StrictDataclassError) as error:
        reason = " ".join(str(error).split())
        raise OctapError(f"cannot prepare an image; check backbone.processor: {reason}") from error
    # Without its files, transformers builds an empty tokenizer that reads every word as unknown.
    require(
        not all(red[name].equal(blue[name]) for name in red),
        f"{backbone.config.name} cannot tell two instructions apart; is its tokenizer missing?",
    )


def _add_lora(backbone: Backbone) -> None:
    """On every linear layer of the tapped blocks."""
    from peft import LoraConfig, inject_adapter_in_model

    blocks, rank = backbone.blocks(), backbone.config.lora_rank
    linear = [name for name, layer in blocks.named_modules() if isinstance(layer, nn.Linear)]
    require(
        linear,
        f"{backbone.config.name}'s blocks have no linear layers for backbone.mode=lora; "
        "use finetune or frozen",
    )
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=linear), blocks)


def outline(config: BackboneConfig, card: dict[str, Any]) -> Outline | None:
    if "architecture" not in card:
        return None
    with torch.device("meta"):
        return family(config.family).outline(card["architecture"])
