"""Starts a policy from a trained one."""

from pathlib import Path

import torch

from backbones.tensor_files import read_tensors
from octap.console import say
from octap.errors import require
from policy.location import WEIGHTS
from policy.policy import Policy
from policy.scaling import Scaler
from policy.storage import read_description

# With another value, weights of the same size would mean something else.
HEAD = ("width", "heads", "ffn_width", "blocks", "pathway", "tap_norm", "positions")
BACKBONE = ("name", "family", "taps", "tap_choice", "init")
TUNING = ("mode", "lora_rank", "train_vision")


@torch.no_grad()
def inherit(policy: Policy, folder: Path) -> None:
    """`policy` is fresh, with the scales of its own data."""
    backbone, head, robot = read_description(folder)
    stored, own = read_tensors(folder / WEIGHTS), policy.own_weights()
    lost = any(name.startswith("backbone.") and name not in own for name in stored)
    sections = (
        ("policy", head, policy.head.config, HEAD),
        ("backbone", backbone, policy.backbone.config, BACKBONE + TUNING * lost),
    )
    wanted = [
        f"{section}.{key}={getattr(theirs, key)}"
        for section, theirs, ours, keys in sections
        for key in keys
        if getattr(theirs, key) != getattr(ours, key)
    ]
    require(not wanted, f"to start from {folder}, give its own {' '.join(wanted)}")
    fresh = []
    for name, value in own.items():
        if name in stored and stored[name].shape == value.shape and "_scaler." not in name:
            value.copy_(stored[name])
        elif name.startswith("head."):
            fresh.append(name)
    config = policy.head.config
    alike = robot == policy.embodiment and head.normalisation == config.normalisation
    for kind, scaler in (("state", policy.state_scaler), ("action", policy.action_scaler)):
        if alike and (kind == "state" or head.actions == config.actions):
            _keep_scale(scaler, stored, f"{kind}_scaler.")
        else:
            fresh.append(f"the scale of {kind}s")
    say(f"Starting from {folder}." + f" These start afresh: {', '.join(fresh)}." * bool(fresh))


def _keep_scale(scaler: Scaler, stored: dict[str, torch.Tensor], prefix: str) -> None:
    """The weights expect the old scale. The bounds take in both datasets."""
    moved = stored[prefix + "spread"] > 0
    for name in ("centre", "spread"):
        scaler.get_buffer(name)[moved] = stored[prefix + name][moved]
    scaler.low.copy_(scaler.low.minimum(stored[prefix + "low"]))
    scaler.high.copy_(scaler.high.maximum(stored[prefix + "high"]))
