"""Compiles a policy's blocks for training."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from backbones.base import GenerativeBackbone
from policy.policy import Policy

TUNED_LENGTH = 256  # tokens
ALIGNMENT = 8  # CUDA's attention takes another way with a mask whose length is not a multiple

type Forward = Callable[..., Tensor]


def keep_kernels_in(cache: Path) -> None:
    """Unless the user named a folder. torch names its own in the same variable."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    if Path(cache_dir()) == Path(default_cache_dir()).absolute():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.absolute() / "kernels")


def compile_blocks(policy: Policy, **options: Any) -> None:
    """A stack's blocks share their kernels. Hooks, so taps and sharding too, stay outside."""
    from torch._inductor.config import triton

    settings: Any = torch._dynamo.config
    # Past a limit, which shapes are compiled would depend on where a run was resumed.
    settings.recompile_limit = settings.accumulated_recompile_limit = sys.maxsize
    settings.optimize_ddp = False  # it would cut up a block, which is no larger than a few buckets
    triton.mix_order_reduction = False  # its kernels hold only on one side of some length
    # Left to itself, torch tunes kernels for any shape to the first it met, which a resume changes.
    compiled = partial(torch.compile, dynamic=False, **options)
    backbone = policy.backbone
    decodes = isinstance(backbone, GenerativeBackbone) and not backbone.waits
    unfit: set[torch.Size] = set()
    # The first block's attention is watched by a hook, and the last has shapes of its own.
    blocks = list(policy.head.dit.blocks)[1:-1]
    # A frozen backbone must give the same taps as its cache holds.
    for block in blocks + ([] if backbone.frozen else policy.stacked_blocks()):
        own: Any = block.forward
        # Checkpointing stays outside too: within it, a layer's least side effect breaks the graph.
        recomputed = getattr(own, "func", None) is checkpoint
        forward = compiled(own.args[0] if recomputed else own)
        if decodes and block in backbone.blocks():
            forward = partial(_at_any_length, forward, unfit)
        block.forward = partial(checkpoint, forward, **own.keywords) if recomputed else forward


def _at_any_length(
    forward: Forward,
    unfit: set[torch.Size],
    x: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Tensor | None,
) -> Tensor:
    """A decoder's compiled block, with one set of kernels whichever length comes first.

    Shapes that those kernels prove `unfit` for get their own.
    """
    length, rows, mask = x.shape[1], [x, *position_embeddings], attention_mask
    if mask is not None:
        spare = -length % ALIGNMENT
        rows, mask = [F.pad(row, (0, 0, 0, spare)) for row in rows], F.pad(mask, (0, spare))

    def run(pass_on: Callable[[Tensor, int], Tensor]) -> Tensor:
        states, *rotation = (pass_on(row, 1) for row in rows)
        keep = None if mask is None else pass_on(mask, 3)
        states = forward(states, position_embeddings=tuple(rotation), attention_mask=keep)
        return states if mask is None else states[:, :length]

    if x.shape not in unfit:
        try:
            return run(_marked)
        except AssertionError as error:
            if "Guard failed" not in str(error):
                raise
            unfit.add(x.shape)
    return run(lambda row, _: row.clone())


def _marked(x: Tensor, axis: int) -> Tensor:
    x = x.clone()  # a mark stays on its tensor, and a view would tie kernels to its base's shape
    torch._dynamo.mark_dynamic(x, axis, hint_override=TUNED_LENGTH)
    return x
