"""A published MoonViT tower's tensors, as transformers' Kimi-K2.5 vision model takes them."""

import re
from collections.abc import Iterator
from typing import Any

from einops import rearrange
from torch import Tensor
from transformers import Kimi_K25VisionConfig

# Applied in one pass, since `norm1` and `fc1` mean different things on the two sides.
NAMES = {
    "pos_emb.weight": "pos_emb.position_embeddings",
    "encoder.blocks": "layers",
    "encoder.final_layernorm": "final_layernorm",
    "norm0": "norm1",
    "norm1": "norm2",
    "fc0": "fc1",
    "fc1": "fc2",
    "wo": "attn.proj",
}
PUBLISHED_NAME = re.compile(rf"\b({'|'.join(map(re.escape, NAMES))})\b")


def tower_config(vision: dict[str, Any], **extra: Any) -> Kimi_K25VisionConfig:
    same = (
        "patch_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
    )
    return Kimi_K25VisionConfig(
        **{key: vision[key] for key in same},
        pos_emb_height=vision["init_pos_emb_height"],
        pos_emb_width=vision["init_pos_emb_width"],
        **extra,
    )


def native_tensors(name: str, tensor: Tensor, heads: int) -> Iterator[tuple[str, Tensor]]:
    """One tensor of the tower, renamed; or three, for a fused query, key and value."""
    name = PUBLISHED_NAME.sub(lambda found: NAMES[found[0]], name)
    if ".wqkv." not in name or len(tensor) % (6 * heads):  # a misshapen one is reported later
        yield name, tensor
        return
    for part, rows in zip("qkv", tensor.chunk(3), strict=True):
        if part != "v":
            # The checkpoint rotates neighbouring channels together, and the native model rotates
            # a head's two halves. Without this the weights load cleanly and compute nonsense.
            rows = rearrange(rows, "(head pair two) ... -> (head two pair) ...", head=heads, two=2)
        yield name.replace("wqkv", f"attn.{part}_proj"), rows
