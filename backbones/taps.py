"""Which of a backbone's blocks are tapped, and the capture of their outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octap.errors import require


class Taps(NamedTuple):
    states: Tensor  # (batch, tap, length, width)
    mask: Tensor  # (batch, length); false on padding


def tap_blocks(depth: int, count: int, choice: str) -> list[list[int]]:
    """For each tap, the zero-based blocks whose outputs it is the mean of."""
    require(depth >= count, f"{count} taps need at least {count} blocks, and there are {depth}")
    if choice == "bin_means":
        return [blocks.tolist() for blocks in np.array_split(range(depth), count)]
    if choice == "last" or count == 1:
        return [[depth - 1]] * count
    if choice == "final":
        return [[block] for block in range(depth - count, depth)]
    return [[round(tap * (depth - 1) / (count - 1))] for tap in range(count)]


def capture(
    blocks: nn.ModuleList,
    groups: Sequence[Sequence[int]],
    run: Callable[[], Any],
    tokens: Callable[[int, Tensor], Tensor],
) -> Tensor:
    """Calls `run`, and returns (batch, tap, length, width). No other block's output is kept.

    Hooks see the last block before the final norm, which `hidden_states` does not.
    """
    taps: dict[int, Tensor] = {}

    def keep(
        tap: int, index: int, _block: nn.Module, _inputs: Any, output: Tensor | tuple[Tensor, ...]
    ) -> None:
        states = tokens(index, (output if torch.is_tensor(output) else output[0]).float())
        # The division also copies, so a model that edits its states in place cannot change a tap.
        share = states / len(groups[tap])
        taps[tap] = taps[tap] + share if tap in taps else share

    with ExitStack() as hooks:
        for tap, group in enumerate(groups):
            for index in group:
                hooks.enter_context(blocks[index].register_forward_hook(partial(keep, tap, index)))
        run()
    return torch.stack([taps[tap] for tap in range(len(groups))], dim=1)
