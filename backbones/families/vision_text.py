"""A vision-only transformer, with a text encoder's tokens appended to each of its taps."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
    AutoTokenizer,
)

from backbones import hub, pretrained
from backbones.base import Backbone, Outline
from backbones.config import BackboneConfig
from backbones.families.tokens import PlainText
from backbones.taps import Taps
from octap.errors import OctapError, require
from octap.formats import read_json


class PixelsAndTokens:
    def __init__(self, vision: Path, text: Path, overrides: dict[str, Any]) -> None:
        self.image_processor = pretrained.load_processor(AutoImageProcessor, vision)
        pretrained.check_overrides(overrides, self.image_processor.valid_kwargs.__annotations__)
        self.tokenizer = pretrained.load_processor(AutoTokenizer, text)
        self.overrides, self.plain = overrides, PlainText(self.tokenizer)

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        self.plain.check(instructions)
        flat = rearrange(torch.from_numpy(images), "batch view h w rgb -> (batch view) rgb h w")
        pixels = self.image_processor(
            flat, input_data_format="channels_first", return_tensors="pt", **self.overrides
        )["pixel_values"]
        tokens = self.tokenizer(
            list(instructions), padding=True, padding_side="right", return_tensors="pt"
        )
        return {
            "pixel_values": pixels.unflatten(0, images.shape[:2]),
            "input_ids": tokens["input_ids"],
            "attention_mask": tokens["attention_mask"],
        }


class VisionWithText(Backbone):
    """The two models never see each other, so the head must tie words to things itself."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        if config.text_model is None:
            raise OctapError("the vision_text family needs backbone.text_model")
        vision, text = hub.locate(config.model), hub.locate(config.text_model)
        saved_as = read_json(vision / "config.json").get("architectures") or [""]
        classifier = saved_as[0].endswith("ForImageClassification")
        kind = AutoModelForImageClassification if classifier else AutoModel
        self.vision: Any = pretrained.load_model(kind, vision, self.random).base_model
        # DINOv2 fits its positions to any image. ViT does so only when asked.
        asks = "interpolate_pos_encoding" in inspect.signature(self.vision.forward).parameters
        self.any_size = {"interpolate_pos_encoding": True} if asks else {}
        self.text: Any = pretrained.load_model(AutoModel, text, self.hollow)
        self.width = self.vision.config.hidden_size
        require(
            self.text.config.hidden_size == self.width,
            f"backbone.text_model must be {self.width} wide, as backbone.model is",
        )
        self.prepare = PixelsAndTokens(vision, text, config.processor)
        bert = self.text.config.model_type == "bert" and not self.text.config.is_decoder
        self.waits = not (bert and self.vision.config.model_type in ("dinov2", "vit"))

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        config = AutoConfig.for_model(**architecture)
        return Outline(AutoModel.from_config(config), config.num_hidden_layers, config.hidden_size)

    def blocks(self) -> nn.ModuleList:
        depth = self.vision.config.num_hidden_layers
        lists = (module for module in self.vision.modules() if isinstance(module, nn.ModuleList))
        return next(blocks for blocks in lists if len(blocks) == depth)

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        pixels, has_word = inputs["pixel_values"], inputs["attention_mask"]
        seen = rearrange(
            self.capture(lambda: self.vision(pixels.flatten(0, 1), **self.any_size)),
            "(batch view) tap token width -> batch tap (view token) width",
            batch=len(pixels),
        )
        # Given a plain mask, BERT would ask the device whether it hides anything.
        keep = has_word if self.waits else has_word[:, None, None].float().log()
        words = self.text(inputs["input_ids"], attention_mask=keep).last_hidden_state
        words = repeat(words, "batch token width -> batch tap token width", tap=seen.shape[1])
        mask = nn.functional.pad(has_word.bool(), (seen.shape[2], 0), value=True)
        return Taps(torch.cat([seen, words], dim=2), mask)
