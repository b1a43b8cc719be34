"""The baseline head: the paper's equations in eager torch, laid out as its authors run them.

Each block makes its own keys, values and modulation on every pass, and updates every token.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from policy.config import HeadConfig


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def linears(*widths: int) -> nn.ModuleList:
    return nn.ModuleList(map(nn.Linear, widths[:-1], widths[1:]))


def angles(bucket: Tensor, count: int, span: int) -> Tensor:
    steps = torch.arange(count, device=bucket.device)
    return bucket[:, None] * torch.exp(-math.log(10000) * steps / span)


class Attention(nn.Module):
    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.q, self.k, self.v, self.out = (nn.Linear(config.width, config.width) for _ in range(4))

    def attend(self, x: Tensor, memory: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (
            y.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for y in (self.q(x), self.k(memory), self.v(memory))
        )
        read = F.scaled_dot_product_attention(q, k, v, mask)
        result: Tensor = self.out(read.transpose(1, 2).flatten(2))
        return result


class Resampler(Attention):
    def __init__(self, config: HeadConfig) -> None:
        super().__init__(config)
        self.queries = nn.Parameter(torch.empty(config.tokens_per_tap, config.width))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        queries = self.queries.expand(len(tokens), -1, -1)
        result: Tensor = self.norm(queries + self.attend(queries, tokens, mask[:, None, None]))
        return result


class Block(Attention):
    def __init__(self, config: HeadConfig) -> None:
        super().__init__(config)
        self.modulation = nn.Linear(config.width, 2 * config.width)
        self.ffn = linears(config.width, config.ffn_width, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, time: Tensor, memory: Tensor | None) -> Tensor:
        scale, shift = self.modulation(F.silu(time))[:, None].chunk(2, dim=-1)
        y = norm(x) * (1 + scale) + shift
        x = x + self.dropout(self.attend(y, y if memory is None else memory))
        hidden = self.dropout(F.gelu(self.ffn[0](norm(x)), approximate="tanh"))
        result: Tensor = x + self.dropout(self.ffn[1](hidden))
        return result


class PlainHead(nn.Module):
    """Takes raw taps, each (batch, length, tap_width), and their mask (batch, length)."""

    def __init__(
        self, config: HeadConfig, taps: int, tap_width: int, state_width: int, action_width: int
    ) -> None:
        super().__init__()
        width, self.config = config.width, config
        self.projector = nn.Linear(tap_width, width)
        self.depth_embedding = nn.Parameter(torch.empty(taps, width))
        self.resampler = Resampler(config)
        self.time = linears(256, width, width)
        self.action_encoder = linears(action_width, width) + linears(2 * width, width, width)
        self.state_encoder = linears(state_width, width, width)
        self.planning = nn.Parameter(torch.empty(config.planning_tokens, width))
        self.positions = nn.Parameter(torch.empty(config.max_positions, width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.decoder = linears(width, width, action_width)

    def conditions(self, taps: Sequence[Tensor], mask: Tensor) -> list[Tensor]:
        return [  # float16 taps come from a cache, which holds them normalised
            self.resampler(
                self.projector(tap.to(depth) if tap.dtype == torch.half else norm(tap.to(depth)))
                + depth,
                mask,
            )
            for tap, depth in zip(taps, self.depth_embedding, strict=True)
        ]

    def prefix(self, state: Tensor) -> Tensor:
        token = self.state_encoder[1](F.relu(self.state_encoder[0](state.to(self.planning))))
        return torch.cat([token[:, None], self.planning.expand(len(state), -1, -1)], dim=1)

    def velocity(
        self, actions: Tensor, bucket: Tensor, prefix: Tensor, conditions: list[Tensor]
    ) -> Tensor:
        horizon, half = actions.shape[1], self.config.width // 2
        slow, fast = angles(bucket, 128, 127), angles(bucket, half, half)
        waves = torch.cat([slow.cos(), slow.sin()], dim=-1).to(self.planning)
        time = self.time[1](F.silu(self.time[0](waves)))
        tokens = self.action_encoder[0](actions.to(self.planning))
        sinusoid = torch.cat([fast.sin(), fast.cos()], dim=-1).to(tokens)[:, None].expand_as(tokens)
        tokens = F.silu(self.action_encoder[1](torch.cat([tokens, sinusoid], dim=-1)))
        tokens = self.action_encoder[2](tokens)
        if self.config.positions == "all":
            x = torch.cat([prefix, tokens], dim=1) + self.positions[: prefix.shape[1] + horizon]
        else:
            x = torch.cat([prefix, tokens + self.positions[:horizon]], dim=1)
        for index, block in enumerate(self.blocks):
            x = block(x, time, None if index % 2 else conditions[index // 2])
        result: Tensor = self.decoder[1](F.relu(self.decoder[0](x[:, -horizon:])))
        return result

    def sample(self, taps: Sequence[Tensor], mask: Tensor, state: Tensor, noise: Tensor) -> Tensor:
        conditions, prefix = self.conditions(taps, mask), self.prefix(state)
        actions, steps = noise, self.config.euler_steps
        for step in range(steps):
            bucket = torch.full((len(noise),), 1000 * step // steps, device=noise.device)
            actions = actions + self.velocity(actions, bucket, prefix, conditions) / steps
        return actions

    def loss(
        self,
        taps: Sequence[Tensor],
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        valid: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        """`noise` is (batch, repeat, step, width) and `time` (batch, repeat)."""
        state, actions, valid, *conditions = (
            x.repeat_interleave(time.shape[1], dim=0)
            for x in (state, actions, valid, *self.conditions(taps, mask))
        )
        noise, time = noise.flatten(0, 1), time.flatten()
        noisy = torch.lerp(noise, actions, time[:, None, None])
        velocity = self.velocity(noisy, (1000 * time).long(), self.prefix(state), conditions)
        error = (velocity - (actions - noise)).square().mean(dim=-1)
        return (error * valid).sum() / valid.sum()


def plain_weights(config: HeadConfig, ours: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies of the tensors in a `Head`'s state, as `PlainHead` names and divides them."""
    parts = {
        "query": ["q"],
        "key_value": ["k", "v"],
        "expand": ["ffn.0"],
        "contract": ["ffn.1"],
        "modulation": [f"blocks.{index}.modulation" for index in range(config.blocks)],
        "action_in": ["action_encoder.0"],
        "action_encoder.0": ["action_encoder.1"],
        "resampler.depth_embedding": ["depth_embedding"],
    } | {f"{name}.2": [f"{name}.1"] for name in ("time", "state_encoder", "decoder")}
    weights: dict[str, Tensor] = {}
    for name, value in ours.items():
        path = f".{name.partition('.')[2]}."
        old = next((key for key in parts if f".{key}." in path), "")
        names = [path.replace(old, new)[1:-1] for new in parts.get(old, [""])]
        pieces = (piece.to(torch.float32, copy=True) for piece in value.chunk(len(names)))
        weights.update(zip(names, pieces, strict=True))
    return weights
