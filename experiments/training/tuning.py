"""How training runs on a GPU: compiled where that repays, and the same bits every time."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from policy.policy import Policy

LONG_RUN = 10_000  # updates; compiling takes some seconds for each length of input


def tune(policy: Policy, updates: int) -> None:
    """Goes by the run's settings alone, so that a resumed run does as it did before."""
    if policy.device.type == "cuda" and policy.precision == torch.bfloat16 and updates >= LONG_RUN:
        compile_blocks(policy)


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


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Attention's gradients are otherwise summed in whatever order the GPU's threads finish."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    settings: Any = torch.utils.deterministic
    settings.fill_uninitialized_memory = False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
