"""Shrinks a card to a model of the same kind that a CPU runs in milliseconds."""

from copy import deepcopy
from typing import Any

DEPTH = 9  # room for eight taps, and a block that is not tapped
DECODER = {
    "num_hidden_layers": DEPTH,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "vocab_size": 1500,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
}
# These replace only the settings that an architecture has.
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "depth": 3,
    "num_heads": 2,
    "out_hidden_size": 32,
    "fullatt_block_indexes": [0, 1, 2],
    "deepstack_visual_indexes": [0, 1, 2],
    "init_pos_emb_height": 6,
    "init_pos_emb_width": 6,
    "qkv_hidden_size": 48,
    "projector_hidden_size": 128,
}
ENCODER = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
WHOLE = ENCODER | {
    "num_hidden_layers": DEPTH,
    "depths": [2, 2, 3, 2],
    "hidden_sizes": [16, 16, 32, 32],
    "embedding_size": 8,
    "projection_dim": 32,
    "num_layers": DEPTH,
    "attention_head_dim": 12,
    "ffn_dim": 32,
    "text_dim": 16,
    "adaln_lora_dim": 4,
    "text_embed_dim": 16,
    "encoder_hidden_states_channels": 16,
    "crossattn_proj_in_channels": DEPTH * 32,
}
TEXT_MODEL = ENCODER | {"num_hidden_layers": 1, "d_model": 16}


def shrunk(card: dict[str, Any]) -> dict[str, Any]:
    card = deepcopy(card)
    _shrink(card["architecture"], WHOLE)
    if "text_model" in card:
        _shrink(card["text_model"], TEXT_MODEL)
    if "vae" in card:
        card["vae"] |= {"base_dim": 4, "decoder_base_dim": 4, "num_res_blocks": 1}
    return card


def _shrink(architecture: dict[str, Any], sizes: dict[str, Any]) -> None:
    architecture |= {key: size for key, size in sizes.items() if key in architecture}
    if text := architecture.get("text_config"):
        text |= DECODER
        if "rope_scaling" in text:
            text["rope_scaling"]["mrope_section"] = [4, 2, 2]
        _shrink(architecture["vision_config"], TOWER)
