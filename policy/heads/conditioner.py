"""Turns a backbone's taps into the conditions that the DiT reads."""

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from policy.config import HeadConfig
from policy.heads.layers import Attention, learned_tokens


class Resampler(nn.Module):
    """Learned queries that read each tap into a fixed number of tokens."""

    def __init__(self, config: HeadConfig, taps: int) -> None:
        super().__init__()
        width = config.width
        self.attend = Attention(config.heads)
        self.depth_embedding = learned_tokens(taps, width)
        self.queries = learned_tokens(config.tokens_per_tap, width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        if config.resampler_init == "sharp":
            self.sharpen()

    @torch.no_grad()
    def sharpen(self) -> None:
        """Scales the initial weights so that each query starts on a few tokens of its own.

        As published, all queries start on the same plain average of the tap, in which a small
        object or one word is lost, and a short run spends most of its updates on a plateau.
        Here the attention logits start with a deviation near 2, and what a query reads starts
        about as large as the query itself.
        """
        self.queries.mul_(15)
        self.query.weight.mul_(15)
        self.key_value.weight.chunk(2)[0].mul_(3)
        self.out.weight.mul_(3)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """(batch, tap, length, width) → (batch, tap, token, width)."""
        batch, count = tokens.shape[:2]
        tokens = tokens + self.depth_embedding[:, None]
        if spare := -mask.shape[1] % 8:  # attention is a quarter faster on whole vectors of keys
            tokens, mask = F.pad(tokens, (0, 0, 0, spare)), F.pad(mask, (0, spare))
        key, value = self.key_value(tokens.flatten(0, 1)).chunk(2, dim=-1)
        query = self.query(self.queries).expand(batch * count, -1, -1)
        keep = repeat(mask, "batch length -> (batch tap) length", tap=count)
        read: Tensor = self.norm(self.queries + self.out(self.attend(query, key, value, keep)))
        return rearrange(read, "(batch tap) token width -> batch tap token width", tap=count)


class Conditioner(nn.Module):
    """One projector and one resampler, shared by all taps."""

    def __init__(self, config: HeadConfig, taps: int, tap_width: int) -> None:
        super().__init__()
        self.resampler = Resampler(config, taps) if config.pathway == "resampler" else None
        # Last, since its size is the backbone's: all the rest then starts the same for every one.
        self.projector = nn.Linear(tap_width, config.width)
        affine = config.tap_norm == "affine"
        self.gain = nn.Parameter(torch.ones(tap_width)) if affine else None
        self.shift = nn.Parameter(torch.zeros(tap_width)) if affine else None
        self.ages = learned_tokens(len(config.ages), config.width) if config.history else None

    def forward(self, taps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """Conditions (batch, tap, token, width), and their mask if they still hold padding."""
        if self.gain is not None and self.shift is not None:
            taps = taps * self.gain + self.shift
        tokens = self.projector(
            taps if torch.is_autocast_enabled(taps.device.type) else taps.float()
        )
        if self.ages is not None:  # a sample's observations follow one another in the batch
            count = len(self.ages)
            tokens = tokens.unflatten(0, (-1, count)) + self.ages[:, None, None]
            tokens = rearrange(tokens, "batch age tap length width -> batch tap (age length) width")
            mask = rearrange(mask, "(batch age) length -> batch (age length)", age=count)
        return (tokens, mask) if self.resampler is None else (self.resampler(tokens, mask), None)
