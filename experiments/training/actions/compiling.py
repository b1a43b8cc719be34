"""Compiles a policy's blocks for training."""

import sys
from typing import Any

import torch

from policy.policy import Policy


def compile_blocks(policy: Policy, backend: Any = "inductor") -> None:
    """A stack's blocks share their kernels. Hooks, so taps and sharding too, stay outside."""
    settings: Any = torch._dynamo.config
    # Past a limit, which shapes are compiled would depend on where a run was resumed.
    settings.recompile_limit = settings.accumulated_recompile_limit = sys.maxsize
    settings.optimize_ddp = False  # it would cut up a block, which is no larger than a few buckets
    # The first block's attention is watched by a hook, and the last has shapes of its own.
    blocks = list(policy.head.dit.blocks)[1:-1]
    # A frozen backbone must give the same taps as its cache holds.
    for block in blocks + ([] if policy.backbone.frozen else policy.stacked_blocks()):
        # Kernels for any shape would be tuned to the first one met, which a resume changes.
        block.forward = torch.compile(block.forward, dynamic=False, backend=backend)
