"""Runs a language decoder's blocks without waiting for the device.

transformers reads masks and positions back from it, to choose what kind of attention to use.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Each is an embedding, a rotation, and blocks one after another.
PLAIN = ("gemma", "llama", "qwen2", "qwen2_5_vl_text", "qwen3", "qwen3_vl_text")


def is_plain(config: Any) -> bool:
    """Whether `decode` computes what this decoder's own forward pass does."""
    return (
        config.model_type in PLAIN
        and config._attn_implementation == "sdpa"  # which is causal when given no mask
        and getattr(config, "is_causal", True)
        and {*(getattr(config, "layer_types", None) or ())} <= {"full_attention"}
        and config.rope_parameters["rope_type"] in ("default", "llama3")  # others read positions
    )


def places_of(token: int, ids: Tensor) -> Tensor:
    """Among all of a batch's tokens, row after row."""
    return (ids.flatten() == token).nonzero()[:, 0]


def with_images(words: Tensor, places: Tensor, seen: Tensor) -> Tensor:
    """`words` (batch, length, width), with the image tokens `seen` (..., width) in `places`."""
    seen = seen.flatten(0, -2).to(words.dtype)
    if len(seen) != len(places):
        raise ValueError(f"the prompts have {len(places)} places for {len(seen)} image tokens")
    return words.flatten(0, 1).index_copy(0, places, seen).view_as(words)


def decode(
    decoder: Any,
    x: Tensor,
    positions: Tensor | None = None,
    keep: Tensor | None = None,
    additions: Sequence[tuple[Tensor, Tensor]] = (),
) -> None:
    """Attention is causal, so no real token sees the padding on its right; or to all in `keep`.

    `additions` are places, and what is added there after each of the first blocks.
    """
    if positions is None:
        positions = torch.arange(x.shape[1], device=x.device)[None]
    rotation = decoder.rotary_emb(x, positions)
    mask = None if keep is None else keep.bool()[:, None, None]
    for number, block in enumerate(decoder.layers):
        x = block(x, position_embeddings=rotation, attention_mask=mask)
        if number < len(additions):
            places, values = additions[number]
            x = x.flatten(0, 1).index_add(0, places, values.to(x.dtype)).view_as(x)
