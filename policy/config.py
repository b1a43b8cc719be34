"""The action head's settings. Imports no torch, so that a command can check its options at once."""

from dataclasses import dataclass

from octap.errors import require, require_at_least, require_at_most, require_choices
from octap.fields import option

CHOICES = {
    "pathway": ("resampler", "projector"),
    "tap_norm": ("plain", "affine", "none"),
    "resampler_init": ("flat", "sharp"),
    "positions": ("actions", "all"),
    "normalisation": ("min_max", "z_score"),
    "head": ("flow", "regression"),
    "actions": ("absolute", "relative"),
}


@dataclass
class HeadConfig:
    width: int
    heads: int
    ffn_width: int
    blocks: int
    pathway: str  # "projector" skips the resampler: the DiT reads every token of a tap
    tap_norm: str
    tokens_per_tap: int
    planning_tokens: int
    max_positions: int
    positions: str  # which tokens get a learned position: "actions" or "all"
    resampler_init: str  # "flat", as published, or "sharp": see `Resampler.sharpen`
    dropout: float
    horizon: int
    euler_steps: int
    normalisation: str  # of states and actions: "min_max" or "z_score"
    head: str = option("flow", absent="flow")
    actions: str = option("absolute", absent="absolute")
    history: int = option(0, absent=0)  # past observations, besides the present one
    history_stride: int | None = option(None, absent=None)  # steps between them; else the horizon

    def __post_init__(self) -> None:
        require_at_least("policy.", self, width=1, heads=1, ffn_width=1, blocks=1, horizon=1)
        require_at_least("policy.", self, tokens_per_tap=1, euler_steps=1, planning_tokens=0)
        require_at_most("policy.", self, width=2**14, ffn_width=2**16, blocks=256, euler_steps=1000)
        require_at_most("policy.", self, tokens_per_tap=4096, planning_tokens=4096, horizon=4096)
        require_at_most("policy.", self, max_positions=2**16, history=64)
        require_at_least("policy.", self, history=0, history_stride=1)
        # A setting that did nothing would still name a variant, and pass for an ablation.
        require(
            self.history or not self.history_stride, "policy.history_stride needs policy.history"
        )
        require(self.width % 2 == 0, "policy.width must be even")
        require(self.width % self.heads == 0, "policy.width must be a multiple of policy.heads")
        require(0 <= self.dropout < 1, "policy.dropout must be at least 0 and below 1")
        require_choices("policy.", self, CHOICES)
        needed = self.horizon + (1 + self.planning_tokens if self.positions == "all" else 0)
        require(self.max_positions >= needed, f"policy.max_positions must be at least {needed}")

    @property
    def ages(self) -> range:
        """How many steps ago each observation that it reads was made, the oldest first."""
        stride = self.history_stride or self.horizon
        return range(self.history * stride, -1, -stride)

    @property
    def rough_size(self) -> int:
        """The parameters of its blocks, which are nearly all of them."""
        return self.blocks * self.width * (6 * self.width + 2 * self.ffn_width)
