"""What the two models share: prompt, loading and forward pass."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from accelerate import init_empty_weights
from PIL import Image
from torch import Tensor, nn
from transformers import Qwen2Tokenizer

from backbones import hub, pretrained
from backbones.base import Answer, GenerativeBackbone
from backbones.config import BackboneConfig
from backbones.families import tokens
from backbones.families.attention import batch_images
from backbones.families.decoder import decode, is_plain, places_of, with_images
from backbones.families.moonvit.images import patchify
from backbones.families.moonvit.tower import Tables, native_tensors, run_tower
from backbones.taps import Taps
from octap.errors import require
from octap.formats import read_json

CHAT = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{images}{text}<|im_end|>\n<|im_start|>assistant\n"
)


class Parts(nn.Module):
    def __init__(self, tower: nn.Module, projector: nn.Module, language: nn.Module) -> None:
        super().__init__()
        self.tower: Any = tower
        self.projector = projector  # (token, 4 patches, tower width) → (token, width)
        self.language: Any = language


class Prompt:
    def __init__(
        self, family: type["MoonVitModel"], folder: Path, max_patches: int, tables: Tables
    ) -> None:
        loaded = pretrained.load_processor(Qwen2Tokenizer, folder)
        self.tokenizer = tokens.with_declared_ids(loaded, folder)
        self.family, self.max_patches, self.tables = family, max_patches, tables
        self.placeholder_id = self.tokenizer.convert_tokens_to_ids(family.placeholder)
        self.plain = tokens.PlainText(self.tokenizer)

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        self.plain.check(instructions)
        return self.encode(images, instructions)

    def encode(self, images: np.ndarray, texts: Sequence[str]) -> dict[str, Tensor]:
        flat = (Image.fromarray(view) for views in images for view in views)
        fitted = [np.asarray(self.family.fit(image, self.max_patches)) for image in flat]
        patches, grid = patchify(np.stack(fitted))
        slots = self.family.placeholder * (int(grid[0].prod()) // 4)
        views = range(1, images.shape[1] + 1)
        shown = "".join(self.family.image_part.format(view=view, slots=slots) for view in views)
        prompts = [CHAT.format(images=shown, text=text) for text in texts]
        ids = self.tokenizer(prompts, padding=True, padding_side="right", return_tensors="pt")
        places = places_of(self.placeholder_id, ids["input_ids"])
        return {"patches": patches, "places": places, **self.tables(grid), **ids}


class MoonVitModel(GenerativeBackbone):
    model_type: ClassVar[str]
    placeholder: ClassVar[str]  # the token that an image feature replaces
    placeholder_key: ClassVar[str]  # where config.json has its id
    image_part: ClassVar[str]
    max_patches: ClassVar[int]
    fit: ClassVar["staticmethod[[Image.Image, int], Image.Image]"]
    prefixes: ClassVar[dict[str, str]]  # the checkpoint's → those of `Parts`

    prepare: Prompt

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        folder = hub.locate(config.model)
        architecture = read_json(folder / "config.json")
        found = architecture.get("model_type")
        require(found == self.model_type, f"{folder} holds a {found} model, not {self.model_type}")
        pretrained.check_overrides(config.processor, ["max_patches"])
        limit = config.processor.get("max_patches", self.max_patches)
        require(
            isinstance(limit, int) and limit >= 4,
            "backbone.processor.max_patches must be 4 or more",
        )
        with pretrained.reading(folder):
            placeholder_id = architecture[self.placeholder_key]
            if self.random:
                model, _, self.width = self.outline(architecture)
            else:
                with init_empty_weights():
                    model, _, self.width = self.outline(architecture)
        self.model: Any = model
        batch_images(model)
        self.prepare = Prompt(type(self), folder, limit, Tables(self.model.tower))
        language: Any = self.model.language
        self.waits = not is_plain(language.config)
        require(
            self.prepare.tokenizer.encode(self.placeholder) == [placeholder_id],
            f"the tokenizer and config.json in {folder} disagree on {self.placeholder}",
        )
        if not self.random:
            self._load(folder)

    def blocks(self) -> nn.ModuleList:
        layers: nn.ModuleList = self.model.language.model.layers
        return layers

    def tunable(self) -> list[nn.Module]:
        return [self.model.language.get_input_embeddings(), self.blocks()]

    def vision_parts(self) -> list[nn.Module]:
        return [self.model.tower, self.model.projector]

    def drop_lm_head(self) -> None:
        del self.model.language.lm_head

    def see(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The image tokens of all images, one after another: (token, width)."""
        features: Tensor = self.model.projector(run_tower(self.model.tower, inputs))
        return features

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        decoder, embedded = self.model.language.model, self._embed(inputs)
        if self.waits:
            states = self.capture(lambda: decoder(**embedded, use_cache=False))
        else:
            states = self.capture(lambda: decode(decoder, embedded["inputs_embeds"]))
        return Taps(states, inputs["attention_mask"].bool())

    def answer(self, image: np.ndarray, question: str, max_tokens: int) -> Answer:
        language, inputs = self.model.language, self.prepare.encode(image[None, None], [question])
        embedded = self._embed({name: x.to(language.device) for name, x in inputs.items()})
        return tokens.generate(language, self.prepare.tokenizer, embedded, max_tokens)

    def _embed(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        words = self.model.language.get_input_embeddings()(inputs["input_ids"])
        return {
            "inputs_embeds": with_images(words, inputs["places"], self.see(inputs)),
            "attention_mask": inputs["attention_mask"],
        }

    def _load(self, folder: Path) -> None:
        tensors: dict[str, Tensor] = {}
        heads = self.model.tower.config.num_attention_heads
        for name, tensor in pretrained.read_tensors(folder).items():
            theirs = next((prefix for prefix in self.prefixes if name.startswith(prefix)), "")
            name = self.prefixes.get(theirs, "") + name.removeprefix(theirs)
            is_tower = name.startswith("tower.")
            tensors.update(native_tensors(name, tensor, heads) if is_tower else [(name, tensor)])
        head, table = "language.lm_head.weight", "language.model.embed_tokens.weight"
        if self.model.language.config.tie_word_embeddings and table in tensors:
            # A tied head may be stored or left out, but it must be the embedding.
            same = torch.equal(tensors.setdefault(head, tensors[table]), tensors[table])
            require(same, f"{folder} ties its vocabulary head, yet stores a different one")
        pretrained.assign_tensors(self.model, tensors, folder)
