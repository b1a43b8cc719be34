"""The general adapter for vision-language models that transformers implements."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers as hf
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from backbones import hub, pretrained
from backbones.base import Answer, GenerativeBackbone, Outline
from backbones.config import BackboneConfig
from backbones.families import tokens
from backbones.families.attention import batch_images
from backbones.families.passes import Pass, pass_for
from backbones.taps import Taps
from octap.errors import require
from octap.formats import read_json


def _load_processor(folder: Path) -> Any:
    settings = folder / "preprocessor_config.json"
    kind = settings.exists() and read_json(settings).get("image_processor_type")
    if kind != "Qwen2_5_VLImageProcessor":
        return pretrained.load_processor(hf.AutoProcessor, folder)
    # Many fine-tunes of Qwen2.5-VL name this class, which transformers has since dropped.
    kinds = (hf.Qwen2VLImageProcessor, hf.AutoTokenizer, hf.Qwen2VLVideoProcessor)
    images, tokenizer, videos = (pretrained.load_processor(kind, folder) for kind in kinds)
    template = hf.Qwen2_5_VLProcessor.get_processor_dict(folder)[0].get("chat_template")
    return hf.Qwen2_5_VLProcessor(images, tokenizer, videos, template or tokenizer.chat_template)


def _on_cpu(work: Callable[..., Any], input_ids: Tensor, *args: Any, **named: Any) -> Any:
    """Qwen's positions are found in Python, which would wait for a GPU a dozen times a sample."""
    args, named = tree_map_only(Tensor, Tensor.cpu, (args, named))
    found = work(input_ids.cpu(), *args, **named)
    return tree_map_only(Tensor, lambda x: x.to(input_ids.device), found)


class Prompt:
    """One user turn, images first, in the model's own template with the assistant prefix."""

    def __init__(self, folder: Path, overrides: dict[str, Any], direct: Pass | None) -> None:
        processor = _load_processor(folder)
        require(hasattr(processor, "image_processor"), f"{folder} has no image processor")
        tokenizer = tokens.with_declared_ids(processor.tokenizer, folder)
        if tokenizer is not processor.tokenizer:  # a processor looks its ids up when it is made
            parts = {name: getattr(processor, name) for name in processor.get_attributes()}
            parts |= {"tokenizer": tokenizer, "chat_template": processor.chat_template}
            processor = type(processor)(**parts)
        self.bare = isinstance(processor, hf.PaliGemmaProcessor)  # pretrained without a template
        require(self.bare or processor.chat_template, f"{folder} has no chat template")
        pretrained.check_overrides(
            overrides, processor.image_processor.valid_kwargs.__annotations__
        )
        if tile := overrides.get("max_image_size"):  # SmolVLM's tokens a tile do not follow it
            share = tile["longest_edge"] / processor.image_processor.max_image_size["longest_edge"]
            processor.image_seq_len = round(processor.image_seq_len * share**2)
        self.processor, self.overrides, self.direct = processor, overrides, direct
        self.plain = tokens.PlainText(tokenizer)

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        self.plain.check(instructions)
        inputs = self.encode(images, instructions)
        return self.direct.arrange(inputs) if self.direct else inputs

    def encode(self, images: np.ndarray, texts: Sequence[str]) -> dict[str, Tensor]:
        """What the model's own forward pass takes."""
        prompts = {text: self._wrap(text, images.shape[1]) for text in set(texts)}
        start = self.processor.tokenizer.bos_token
        inputs = self.processor(
            text=[prompts[text] for text in texts],
            images=[list(views) for views in images],
            return_tensors="pt",
            # Padding on the right leaves each token where it would be in a batch of one.
            text_kwargs={
                "padding": True,
                "padding_side": "right",
                "add_special_tokens": not (start and prompts[texts[0]].startswith(start)),
            },
            images_kwargs={"input_data_format": "channels_last", **self.overrides},
        )
        # All else goes to the model. Without their token types, Qwen's models lose their 3-D
        # positions, and PaliGemma's prompt turns causal in a padded batch.
        return {name: value for name, value in inputs.items() if name != "labels"}

    def _wrap(self, text: str, views: int) -> str:
        if self.bare:
            return f"{self.processor.image_token * views}{text}"
        content = [*[{"type": "image"}] * views, {"type": "text", "text": text}]
        turn = [{"role": "user", "content": content}]
        return str(self.processor.apply_chat_template(turn, add_generation_prompt=True))


class VisionLanguageModel(GenerativeBackbone):
    """Taps the language decoder at every image and text token."""

    prepare: Prompt

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        folder = hub.locate(config.model)
        self.model: Any = pretrained.load_model(hf.AutoModelForImageTextToText, folder, self.random)
        batch_images(self.model)
        if hasattr(base := self.model.base_model, "get_rope_index"):
            base.get_rope_index = partial(_on_cpu, base.get_rope_index)
        self.width = self.model.config.get_text_config().hidden_size
        self.prepare = Prompt(folder, config.processor, pass_for(base))
        self.waits = self.prepare.direct is None

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        config = hf.AutoConfig.for_model(**deepcopy(architecture))
        text = config.get_text_config()
        model = hf.AutoModelForImageTextToText.from_config(config)
        return Outline(model, text.num_hidden_layers, text.hidden_size)

    def blocks(self) -> nn.ModuleList:
        layers: nn.ModuleList = self.model.get_decoder().layers
        return layers

    def tunable(self) -> list[nn.Module]:
        return [self.model.get_input_embeddings(), self.blocks()]

    def vision_parts(self) -> list[nn.Module]:
        return [part for part in self.model.children() if part is not self.model.get_decoder()]

    def drop_lm_head(self) -> None:
        self.model = self.model.base_model

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        model, direct = self.model.base_model, self.prepare.direct
        states = self.capture(
            lambda: direct.run(model, inputs) if direct else model(**inputs, use_cache=False)
        )
        return Taps(states, inputs["attention_mask"].bool())

    def answer(self, image: np.ndarray, question: str, max_tokens: int) -> Answer:
        inputs = self.prepare.encode(image[None, None], [question])
        return tokens.generate(self.model, self.prepare.processor.tokenizer, inputs, max_tokens)
