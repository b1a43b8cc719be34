"""Starts a policy from a trained one."""

from pathlib import Path

import torch

from backbones.tensor_files import read_tensors
from experiments.runs.integrity import digest_backbone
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
    fits = {
        name for name, value in stored.items() if name in own and own[name].shape == value.shape
    }
    lost = any(name.startswith("backbone.") for name in stored.keys() - fits)
    sections = (
        ("policy", head, policy.head.config, HEAD),
        ("backbone", backbone, policy.backbone.config, BACKBONE + TUNING * lost),
    )
    wanted = [
        f"{section}.{key}={getattr(theirs, key)}"
        for section, theirs, mine, keys in sections
        for key in keys
        if getattr(theirs, key) != getattr(mine, key)
    ]
    require(not wanted, f"to start from {folder}, give its own {' '.join(wanted)}")
    ours = policy.backbone.config
    require(
        backbone.sources() == ours.sources() or digest_backbone(backbone) == digest_backbone(ours),
        f"{folder} was trained on other weights of {ours.name}; give its own backbone.model",
    )
    changed = [
        f"{section}.{key}"
        for section, theirs, mine, _ in sections
        for key, value in vars(theirs).items()
        if value != getattr(mine, key) and key not in (*ours.sources(), "gradient_checkpointing")
    ]
    fresh = []
    for name, value in own.items():
        if name in fits and "_scaler." not in name:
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
    say(
        f"Starting from {folder}."
        + f" It had another {', '.join(changed)}." * bool(changed)
        + f" These start afresh: {', '.join(fresh)}." * bool(fresh)
    )


def _keep_scale(scaler: Scaler, stored: dict[str, torch.Tensor], prefix: str) -> None:
    """The weights expect the old scale. The bounds take in both datasets."""
    moved = stored[prefix + "spread"] > 0
    for name in ("centre", "spread"):
        scaler.get_buffer(name)[moved] = stored[prefix + name][moved]
    scaler.low.copy_(scaler.low.minimum(stored[prefix + "low"]))
    scaler.high.copy_(scaler.high.maximum(stored[prefix + "high"]))
