"""Small pieces that the conditioner and the DiT share."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F


def plain_norm(x: Tensor) -> Tensor:
    """LayerNorm with no affine terms."""
    return F.layer_norm(x, x.shape[-1:], eps=1e-5)


def learned_tokens(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(count, width))


def mlp(inputs: int, width: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), activation, nn.Linear(width, outputs))


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, keep: Tensor | None = None
) -> Tensor:
    """Attention over (batch, tokens, width) tensors. `keep` is (batch, keys), true to attend."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    mask = None if keep is None else rearrange(keep, "batch keys -> batch 1 1 keys")
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).transpose(1, 2).flatten(2)


def angles(bucket: Tensor, count: int, span: int) -> Tensor:
    """bucket × 10000^(−i/span) for i < count, on a new last axis."""
    steps = torch.arange(count, dtype=torch.float32, device=bucket.device)
    return bucket[..., None].float() * torch.exp(steps * (-math.log(10000) / span))
