"""Octap: which pretrained backbone makes the better robot policy, and is the gap real?"""

from typing import TYPE_CHECKING, Any

from octap.errors import OctapError
from octap.packages import PACKAGES, import_own

if TYPE_CHECKING:
    from backbones import grounding
    from backbones.base import Backbone
    from backbones.taps import Taps
    from envs import benchmark
    from experiments.commands.api import evaluate, report, train
    from policy.playing import Player, Stream
    from policy.policy import Policy

__version__ = "0.3.0"
__all__ = [
    "Backbone",
    "OctapError",
    "Player",
    "Policy",
    "Stream",
    "Taps",
    "benchmark",
    "evaluate",
    "grounding",
    "report",
    "train",
]

_LAZY = {
    "Backbone": "backbones.base",
    **dict.fromkeys(("Player", "Stream"), "policy.playing"),
    "Policy": "policy.policy",
    "Taps": "backbones.taps",
    "benchmark": "envs.benchmark",
    "grounding": "backbones.grounding",
    **dict.fromkeys(("evaluate", "report", "train"), "experiments.commands.api"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'octap' has no attribute '{name}'")
    needs = PACKAGES if _LAZY[name].startswith(("experiments", "envs")) else ("backbones", "policy")
    module = import_own(_LAZY[name], needs)
    return module if name in ("benchmark", "grounding") else getattr(module, name)
