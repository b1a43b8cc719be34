"""Wan 2.2, with UMT5 for the instruction."""

from typing import Any

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn
from transformers import AutoModelForTextEncoding

from backbones.families.video.model import VideoModel


class Wan(VideoModel):
    transformer_class = WanTransformer3DModel
    text_encoder_class = AutoModelForTextEncoding
    text_width = "text_dim"

    @staticmethod
    def tokenise(tokenizer: Any, instruction: str) -> list[int]:
        return list(tokenizer.encode(" ".join(instruction.split())))

    def blocks(self) -> nn.ModuleList:
        blocks: nn.ModuleList = self.transformer.blocks
        return blocks

    def tunable(self) -> list[nn.Module]:
        return [
            self.transformer.patch_embedding,
            self.transformer.condition_embedder,
            self.blocks(),
        ]

    def encode_text(self, encoder: Any, ids: list[int]) -> Tensor:
        # Wan masks its padding and then zeroes those rows, so they need not be computed at all.
        rows: Tensor = encoder(torch.tensor([ids], device=encoder.device)).last_hidden_state[0]
        return rows

    def denoise(self, latents: Tensor, time: Tensor, text: Tensor) -> None:
        self.transformer(latents, time, text)
