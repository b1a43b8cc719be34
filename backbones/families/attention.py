"""Attention over all of a batch's images in one call.

These vision towers pack their images into one sequence. Without the flash-attn package they
attend to one image at a time, and wait for the device in every layer to learn their lengths.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, vision_utils

NAME = "octap_flash"  # a tower hands over the whole sequence if the name has "flash" in it
PACKED = ("Kimi_K25VisionAttention", "Qwen2_5_VLVisionAttention", "Qwen3VLVisionAttention")


def batch_images(model: nn.Module) -> None:
    AttentionInterface.register(NAME, packed_attention)
    layer: Any
    for layer in model.modules():
        if type(layer).__name__ in PACKED:
            layer.config._attn_implementation = NAME


def image_runs(grid: Tensor, merge: int) -> dict[str, Tensor]:
    """Where each patch lies, and each image ends. A tower that is not told asks the device."""
    return {
        "position_ids": vision_utils.get_vision_position_ids(grid, merge),
        "cu_seqlens": vision_utils.get_vision_cu_seqlens(grid),
    }


def packed_attention(
    _layer: nn.Module,
    *packed: Tensor,
    cu_seq_lens_q: Tensor,
    max_length_q: int,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Query, key and value (1, head, token, width) → (1, token, head, width).

    `cu_seq_lens_q` bounds the runs of tokens that see each other: images, or their windows.
    """
    bounds, longest, total = cu_seq_lens_q.long(), max_length_q, packed[0].shape[2]
    rows, runs = [x[0].transpose(0, 1) for x in packed], len(bounds) - 1
    if runs * longest == total:
        return _attend([x.unflatten(0, (runs, longest)) for x in rows], None, scaling), None
    # Windows at an image's edge are smaller, so they are padded.
    places = bounds[:-1, None] + torch.arange(longest, device=bounds.device)
    keep = (places < bounds[1:, None])[:, None, None]
    read = _attend([x[places.clamp(max=total - 1)] for x in rows], keep, scaling)
    tokens = torch.arange(total, device=bounds.device)
    run = torch.searchsorted(bounds, tokens, right=True) - 1
    return read[:, run * longest + tokens - bounds[run]], None


def _attend(parts: list[Tensor], keep: Tensor | None, scale: float) -> Tensor:
    """Each part is (run, token, head, width)."""
    query, key, value = (x.transpose(1, 2) for x in parts)
    read = F.scaled_dot_product_attention(query, key, value, keep, scale=scale)
    return read.transpose(1, 2).flatten(0, 1)[None]
