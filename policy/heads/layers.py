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


class Float32Linear(nn.Module):
    """Ignores autocast, for states and actions: rounding one to eight bits is millimetres.

    It is no `nn.Linear`, so what rounds a frozen model's matrices leaves it alone.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Linear(inputs, outputs).parameters()

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.float(), self.weight.float(), self.bias.float())


def mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))


class Attention(nn.Module):
    """Over (batch, tokens, width) tensors. `keep` is (batch, keys), true to attend."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, query: Tensor, key: Tensor, value: Tensor, keep: Tensor | None) -> Tensor:
        q, k, v = map(self._by_head, (query, key, value))
        # A CPU's fused kernel has a slow bfloat16 backward pass. Fake tensors stand for a GPU's.
        if q.is_cpu and q.dtype == torch.bfloat16 and q.requires_grad and type(q) is Tensor:
            read = _weights(q, k, keep) @ v
        else:
            mask = None if keep is None else rearrange(keep, "batch keys -> batch 1 1 keys")
            read = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        return read.transpose(1, 2).flatten(2)

    @torch.no_grad()
    def entropy(self, query: Tensor, key: Tensor, keep: Tensor | None) -> Tensor:
        """The mean over heads and queries, in nats: ln(keys) when flat, and 0 on a single key."""
        weights = _weights(self._by_head(query), self._by_head(key), keep).float()
        entropy: Tensor = torch.special.entr(weights).sum(-1).mean()
        return entropy

    def _by_head(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)


def _weights(query: Tensor, key: Tensor, keep: Tensor | None) -> Tensor:
    logits = (query / math.sqrt(query.shape[-1])) @ key.mT
    if keep is not None:
        logits = logits.masked_fill(~keep[:, None, None], -math.inf)
    return logits.softmax(-1)


def angles(bucket: Tensor, count: int, span: int) -> Tensor:
    """bucket × 10000^(−i/span) for i < count, on a new last axis."""
    steps = torch.arange(count, dtype=torch.float32, device=bucket.device)
    return bucket[..., None].float() * torch.exp(steps * (-math.log(10000) / span))
