"""Cosmos-Predict 2.5, with Cosmos-Reason1 for the instruction."""

from typing import Any

import torch
from diffusers import CosmosTransformer3DModel
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText

from backbones.config import BackboneConfig
from backbones.families.video.model import TEXT_LENGTH, VideoModel
from octap.errors import require

SYSTEM = "You are a helpful assistant who will provide prompts to an image generator."


class Cosmos(VideoModel):
    transformer_class = CosmosTransformer3DModel
    text_encoder_class = AutoModelForImageTextToText
    text_width = "encoder_hidden_states_channels"

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        require(
            self.transformer.config.use_crossattn_projection,
            f"{self.folder} is not a Cosmos-Predict 2.5 model",
        )
        # The projection joins the frozen text encoder: an instruction is 100 MB before it, and
        # 1 MB after.
        self.transformer.register_to_config(use_crossattn_projection=False)

    @staticmethod
    def tokenise(tokenizer: Any, instruction: str) -> list[int]:
        turns = [
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("system", SYSTEM), ("user", instruction))
        ]
        return list(tokenizer.apply_chat_template(turns, return_dict=True)["input_ids"])

    @staticmethod
    def text_part(encoder: Any) -> Any:
        return encoder.get_decoder()

    def blocks(self) -> nn.ModuleList:
        blocks: nn.ModuleList = self.transformer.transformer_blocks
        return blocks

    def tunable(self) -> list[nn.Module]:
        return [self.transformer.patch_embed, self.transformer.time_embed, self.blocks()]

    def encode_text(self, encoder: Any, ids: list[int]) -> Tensor:
        # As in diffusers' pipeline, the padding is encoded like any text, with no mask.
        padded = ids + [self.prepare.tokenizer.pad_token_id] * (TEXT_LENGTH - len(ids))
        row = torch.tensor([padded], device=encoder.device)
        layers = encoder(row, output_hidden_states=True, use_cache=False).hidden_states[1:]
        states = torch.stack([layer[0].float() for layer in layers], dim=1)
        deviation, mean = torch.std_mean(states, dim=-1, keepdim=True)
        rows: Tensor = self.transformer.crossattn_proj(
            ((states - mean) / (deviation + 1e-8)).flatten(1)
        )
        return rows

    def denoise(self, latents: Tensor, time: Tensor, text: Tensor) -> None:
        self.transformer(
            latents,
            time,
            text,
            condition_mask=torch.ones_like(latents[:, :1]),  # the frame is given, not generated
            padding_mask=latents.new_zeros(1, 1, *latents.shape[-2:]),  # it repeats this itself
        )
