"""A published MoonViT tower's tensors and inputs, as transformers' Kimi-K2.5 model takes them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from transformers import Kimi_K25VisionConfig, vision_utils

from backbones.families.attention import image_runs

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


class Tables:
    """Finds on the CPU all that follows from the grids of a batch's images, which are alike."""

    def __init__(self, tower: Any) -> None:
        learned = tower.patch_embed.pos_emb
        self.fit = learned.num_grid_per_side, learned.interpolation_mode
        self.corners = learned.interpolation_align_corners

    def __call__(self, grid: Tensor) -> dict[str, Tensor]:
        indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
            grid, *self.fit, self.corners
        )
        pattern = "(row h column w) -> (row column) (h w)"
        numbers, columns = torch.arange(len(indices)), int(grid[0, 2]) // 2
        return image_runs(grid, merge=1) | {
            "interp_indices": indices,
            "interp_weights": weights,
            "frame_index": torch.zeros_like(numbers),
            "squares": rearrange(numbers, pattern, h=2, column=columns, w=2),
        }


def run_tower(tower: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    """From `patches` and their `Tables`, without waiting for the device: (token, 4, width)."""
    tables = {name: inputs[name] for name in ("interp_indices", "interp_weights", "frame_index")}
    x: Tensor = tower.patch_embed(inputs["patches"], grid_thw=None, **tables)
    rotation, bounds = tower.rotary_emb(x, inputs["position_ids"]), inputs["cu_seqlens"]
    longest = len(x) // (len(bounds) - 1)
    for block in tower.layers:
        x = block(x, cu_seqlens=bounds, max_seqlen=longest, position_embeddings=rotation)
    normed: Tensor = tower.final_layernorm(x)
    return normed[inputs["squares"]]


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
