"""The action DiT: blocks that read one tap each, alternating with self-attention.

Its work comes in three parts, so that nothing is computed twice: `read` depends on the
observation alone, `embed_time` on the flow time alone, and `forward` on the noisy actions.
"""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from policy.config import HeadConfig
from policy.heads.dropout import Dropout
from policy.heads.layers import Attention, Float32Linear, angles, learned_tokens, mlp, plain_norm

TIME_FREQUENCIES = 128


class Memory(NamedTuple):
    """What one block attends to."""

    keys_and_values: Tensor  # (batch, token, 2 × width)
    keep: Tensor | None  # (batch, token)


class Context(NamedTuple):
    prefix: Tensor  # (batch, state and planning tokens, width)
    memories: list[Memory]  # for every second block


class TimeEmbedding(NamedTuple):
    """Leading axes are (batch, repeat), or (1, 1) where all share one time."""

    sinusoid: Tensor  # (..., 1, width)
    modulation: Tensor  # (..., 1, 2 × block, width): each block's gain, then its shift


class Block(nn.Module):
    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        width = config.width
        self.attend = Attention(config.heads)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.expand = nn.Linear(width, config.ffn_width)
        self.activation = nn.GELU("tanh")
        self.contract = nn.Linear(config.ffn_width, width)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, x: Tensor, gain: Tensor, shift: Tensor, memory: Memory | None, last: int
    ) -> Tensor:
        """Updates x (batch, repeat, token, width), and returns its `last` tokens."""
        y = torch.addcmul(shift, plain_norm(x), gain)
        source, keep = memory or (self.key_value(y).flatten(0, 1), None)
        if last < x.shape[2]:
            x, y = x[:, :, -last:], y[:, :, -last:]
        # Against a tap, all repeats are one long row of queries, so its keys are never copied.
        query = self.query(y).view(len(source), -1, x.shape[-1])
        key, value = source.chunk(2, dim=-1)
        x = x + self.dropout(self.out(self.attend(query, key, value, keep))).view_as(x)
        hidden = self.dropout(self.activation(self.expand(plain_norm(x))))
        updated: Tensor = x + self.dropout(self.contract(hidden))
        return updated


class ActionDiT(nn.Module):
    def __init__(self, config: HeadConfig, state_width: int, action_width: int) -> None:
        super().__init__()
        width = config.width
        self.config = config
        self.time = mlp(2 * TIME_FREQUENCIES, width)
        self.modulation = nn.Linear(width, config.blocks * 2 * width)  # all blocks in one product
        self.action_in = Float32Linear(action_width, width)
        self.action_encoder = mlp(2 * width, width)
        self.state_encoder = (
            nn.Sequential(Float32Linear(state_width, width), nn.ReLU(), nn.Linear(width, width))
            if state_width
            else None
        )
        self.planning = learned_tokens(config.planning_tokens, width)
        self.positions = learned_tokens(config.max_positions, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.decoder = nn.Sequential(
            Float32Linear(width, width), nn.ReLU(), Float32Linear(width, action_width)
        )

    def read(self, conditions: Tensor, keep: Tensor | None, state: Tensor) -> Context:
        """conditions (batch, tap, token, width), their mask, and state (batch, state_width)."""
        prefix = self.planning.expand(len(state), -1, -1)
        if self.state_encoder is not None:
            prefix = torch.cat([self.state_encoder(state)[:, None], prefix], dim=1)
        if self.config.positions == "all":
            prefix = prefix + self.positions[: prefix.shape[1]]
        readers = [block.get_submodule("key_value") for block in self.blocks[::2]]
        taps = conditions.unbind(1)
        # With fewer taps than readers, neighbouring blocks share a tap.
        shared = [taps[index * len(taps) // len(readers)] for index in range(len(readers))]
        memories = [Memory(read(tap), keep) for read, tap in zip(readers, shared, strict=True)]
        return Context(prefix, memories)

    def embed_time(self, bucket: Tensor) -> TimeEmbedding:
        """Everything that depends on the integer time `bucket`, of any shape."""
        width, bucket = self.config.width, bucket[..., None]
        slow = angles(bucket, TIME_FREQUENCIES, TIME_FREQUENCIES - 1)
        time = self.time(torch.cat([slow.cos(), slow.sin()], dim=-1))
        modulation = self.modulation(nn.functional.silu(time)).unflatten(-1, (-1, 2, width))
        # A gain is 1 + its scale. In float32: next to 1, bfloat16 would round a small scale away.
        modulation = modulation.float() + torch.eye(2, 1, device=bucket.device)
        fast = angles(bucket, width // 2, width // 2)
        return TimeEmbedding(
            torch.cat([fast.sin(), fast.cos()], dim=-1), modulation.flatten(-3, -2)
        )

    def forward(self, actions: Tensor, context: Context, time: TimeEmbedding) -> Tensor:
        """The velocity at noisy `actions` (batch, repeat, step, action_width)."""
        repeats, horizon = actions.shape[1:3]
        tokens = self.action_in(actions)
        tokens = self.action_encoder(torch.cat([tokens, time.sinusoid.expand_as(tokens)], dim=-1))
        first = context.prefix.shape[1] if self.config.positions == "all" else 0
        prefix = rearrange(context.prefix, "batch token width -> batch 1 token width")
        x = torch.cat(
            [prefix.expand(-1, repeats, -1, -1), tokens + self.positions[first : first + horizon]],
            dim=2,
        )
        modulation = time.modulation.unbind(-2)
        for index, block in enumerate(self.blocks):
            memory = None if index % 2 else context.memories[index // 2]
            # Only the action tokens are decoded, so the last block updates no others.
            last = horizon if index == len(self.blocks) - 1 else x.shape[2]
            x = block(x, modulation[2 * index], modulation[2 * index + 1], memory, last)
        velocity: Tensor = self.decoder(x)
        return velocity
