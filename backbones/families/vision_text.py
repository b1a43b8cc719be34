"""A vision transformer or convolutional net, with a text encoder's tokens appended to each tap."""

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
    ConvNextImageProcessor,
    ViTImageProcessor,
)

from backbones import hub, pretrained
from backbones.base import Backbone, Outline
from backbones.config import BackboneConfig
from backbones.families.stages import CONVOLUTIONAL, Stages
from backbones.families.tokens import PlainText
from backbones.taps import Taps
from octap.errors import OctapError, require
from octap.formats import read_json


def _image_processor(folder: Path, overrides: dict[str, Any]) -> Any:
    own = pretrained.load_processor(AutoImageProcessor, folder)
    size = overrides.get("size")
    if isinstance(own, ConvNextImageProcessor) and isinstance(size, dict) and "height" in size:
        # ResNet's and ConvNeXt's take only a shortest edge, and then crop. This one stretches.
        kept = (
            "resample",
            "do_rescale",
            "rescale_factor",
            "do_normalize",
            "image_mean",
            "image_std",
        )
        return ViTImageProcessor(**{key: getattr(own, key) for key in kept})
    return own


class PixelsAndTokens:
    def __init__(self, vision: Path, text: Path, overrides: dict[str, Any]) -> None:
        self.image_processor = _image_processor(vision, overrides)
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
        settings = self.vision.config
        self.stages = Stages(settings) if settings.model_type in CONVOLUTIONAL else None
        require(
            self.stages or _is_plain_transformer(settings),
            f"backbone.model is a {settings.model_type}, and the vision_text family takes a vision "
            f"transformer of one width, or one of {', '.join(CONVOLUTIONAL)}",
        )
        require(
            self.text.main_input_name == "input_ids" and not self.text.config.is_encoder_decoder,
            f"backbone.text_model is a {self.text.config.model_type}, not a text encoder",
        )
        seen = self.stages.width if self.stages else settings.hidden_size
        self.width = max(seen, self.text.config.hidden_size)
        self.prepare = PixelsAndTokens(vision, text, config.processor)
        bert = self.text.config.model_type == "bert" and not self.text.config.is_decoder
        self.waits = not (bert and self.vision.config.model_type in ("dinov2", "vit"))

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        config = AutoConfig.for_model(**architecture)
        model = AutoModel.from_config(config)
        if config.model_type in CONVOLUTIONAL:
            return Outline(model, sum(config.depths), Stages(config).width)
        return Outline(model, config.num_hidden_layers, config.hidden_size)

    def blocks(self) -> nn.ModuleList:
        if self.stages:
            return self.stages.blocks(self.vision)
        depth = self.vision.config.num_hidden_layers
        lists = (module for module in self.vision.modules() if isinstance(module, nn.ModuleList))
        return next(blocks for blocks in lists if len(blocks) == depth)

    def tunable(self) -> list[nn.Module]:
        # ConvNeXt halves its grid between blocks, where ResNet does so inside them.
        return [self.vision.encoder.stages] if self.stages else super().tunable()

    def tokens(self, block: int, output: Tensor) -> Tensor:
        return self._widened(self.stages.tokens(block, output) if self.stages else output)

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
        words = repeat(
            self._widened(words), "batch token width -> batch tap token width", tap=seen.shape[1]
        )
        mask = nn.functional.pad(has_word.bool(), (seen.shape[2], 0), value=True)
        return Taps(torch.cat([seen, words], dim=2), mask)

    def _widened(self, tokens: Tensor) -> Tensor:
        """Zeros lose nothing, and leave any mixing of channels to the head, which learns it."""
        spare = self.width - tokens.shape[-1]
        return nn.functional.pad(tokens, (0, spare)) if spare else tokens


def _is_plain_transformer(config: Any) -> bool:
    sized = all(hasattr(config, key) for key in ("hidden_size", "num_hidden_layers"))
    return sized and not hasattr(config, "depths")
