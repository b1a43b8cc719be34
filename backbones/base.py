"""The contract that every backbone keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from backbones.config import BackboneConfig
from octap.errors import require

TAPS = 8

# Images (batch, view, height, width, 3) as RGB bytes, and an instruction each → model inputs.
type Prepare = Callable[[np.ndarray, Sequence[str]], dict[str, Tensor]]


class Taps(NamedTuple):
    states: Tensor  # (batch, tap, length, width)
    mask: Tensor  # (batch, length); false on padding


def tap_blocks(depth: int) -> list[int]:
    """The zero-based blocks at evenly spaced depths, the first and the last among them."""
    require(depth >= TAPS, f"a backbone needs at least {TAPS} blocks, and this one has {depth}")
    return [round(tap * (depth - 1) / (TAPS - 1)) for tap in range(TAPS)]


class Backbone(nn.Module, ABC):
    """Turns images and instructions into the raw outputs of eight of its blocks.

    A family sets `width` and `prepare`, and implements `blocks` and `forward`. `prepare` runs on
    the CPU in loader workers, so it must be picklable and hold no weights.
    """

    width: int
    prepare: Prepare

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def blocks(self) -> nn.ModuleList:
        """The stack of blocks that is tapped."""

    @abstractmethod
    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        """The taps for what `prepare` returned. `tapping` collects them."""

    def tunable(self) -> list[nn.Module]:
        """The parts that fine-tuning trains."""
        return [self.blocks()]

    @property
    def depth(self) -> int:
        return len(self.blocks())

    @property
    def tapped(self) -> list[int]:
        return tap_blocks(self.depth)

    @property
    def frozen(self) -> bool:
        return self.config.mode == "frozen"

    def train(self, mode: bool = True) -> Self:
        # A checkpoint's own dropout rates would regularise some backbones and not others.
        return super().train(False)

    @contextmanager
    def tapping(self) -> Iterator[list[Tensor]]:
        """Collects the tapped blocks' outputs, shallowest first.

        Hooks see the last block before the final norm, which `hidden_states` does not.
        """
        outputs: list[Tensor] = []

        def keep(_module: nn.Module, _inputs: Any, output: Tensor | tuple[Tensor, ...]) -> None:
            outputs.append(output if torch.is_tensor(output) else output[0])

        with ExitStack() as hooks:
            for index in self.tapped:
                hooks.enter_context(self.blocks()[index].register_forward_hook(keep))
            yield outputs
