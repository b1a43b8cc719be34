"""The general adapter for vision-language models that transformers implements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor

from backbones import pretrained
from backbones.base import Backbone, Taps
from backbones.config import BackboneConfig
from octap.errors import require


@dataclass(frozen=True)
class ChatPrompt:
    """One user turn, images first, in the model's own template with the assistant prefix."""

    processor: Any
    overrides: dict[str, Any]

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        prompts = {text: self._prompt(text, images.shape[1]) for text in set(instructions)}
        start = self.processor.tokenizer.bos_token
        texts = [prompts[text] for text in instructions]
        inputs = self.processor(
            text=texts,
            images=[list(views) for views in images],
            return_tensors="pt",
            # Padding on the right leaves each token where it would be in a batch of one.
            text_kwargs={
                "padding": True,
                "padding_side": "right",
                "add_special_tokens": not (start and texts[0].startswith(start)),
            },
            images_kwargs={"input_data_format": "channels_last", **self.overrides},
        )
        return dict(inputs)

    def _prompt(self, text: str, views: int) -> str:
        pretrained.check_plain_text(self.processor.tokenizer, text)
        content = [*[{"type": "image"}] * views, {"type": "text", "text": text}]
        turn = [{"role": "user", "content": content}]
        return str(self.processor.apply_chat_template(turn, add_generation_prompt=True))


class VisionLanguageModel(Backbone):
    """Taps the language decoder at every image and text token."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        require(config.text_model is None, "the vlm family takes no backbone.text_model")
        folder = pretrained.locate(config.model)
        # The base model has no vocabulary head, so no logits are computed.
        self.model: Any = pretrained.load_model(AutoModelForImageTextToText, folder).base_model
        self.width = self.model.config.get_text_config().hidden_size
        processor = pretrained.load_processor(AutoProcessor, folder)
        pretrained.check_overrides(processor.image_processor, config.processor)
        self.prepare = ChatPrompt(processor, config.processor)

    def blocks(self) -> nn.ModuleList:
        layers: nn.ModuleList = self.model.get_decoder().layers
        return layers

    def tunable(self) -> list[nn.Module]:
        return [self.model.get_input_embeddings(), self.blocks()]

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        with self.tapping() as outputs:
            self.model(**inputs, use_cache=False)
        return Taps(torch.stack(outputs, dim=1), inputs["attention_mask"].bool())
