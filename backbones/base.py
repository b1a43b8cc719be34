"""The contract that every backbone keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from backbones.config import BackboneConfig, Hollow
from backbones.taps import Taps, capture, tap_blocks
from octap.errors import OctapError

# Images (batch, view, height, width, 3) as RGB bytes, and an instruction each → model inputs.
type Prepare = Callable[[np.ndarray, Sequence[str]], dict[str, Tensor]]


class Outline(NamedTuple):
    model: nn.Module  # with random weights, or none on the meta device
    depth: int
    width: int


class Answer(NamedTuple):
    text: str  # with its special tokens, less the one that ends it
    finished: bool  # false if the limit on tokens cut it off


class Backbone(nn.Module, ABC):
    """Turns images and instructions into the raw outputs of some of its blocks.

    A family sets `width` and `prepare`, and implements `blocks` and `forward`. `prepare` runs on
    the CPU in loader workers, so it must be picklable and hold no weights. A family leaves its
    model's weights random when `random` is true, and reads no weights at all when `hollow` is.
    """

    width: int
    prepare: Prepare
    waits = True  # whether `forward` may read from the device, which no CUDA graph can hold

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def blocks(self) -> nn.ModuleList:
        """The stack of blocks that is tapped."""

    @abstractmethod
    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        """The taps for what `prepare` returned. `capture` collects them."""

    def tokens(self, block: int, output: Tensor) -> Tensor:
        """A block's output as (batch, length, width), where the block gives another shape."""
        return output

    def tunable(self) -> list[nn.Module]:
        """The parts that fine-tuning trains."""
        return [self.blocks()]

    def vision_parts(self) -> list[nn.Module]:
        """What `train_vision` trains as well."""
        raise OctapError(
            f"{self.config.name} has no separate vision tower for backbone.train_vision"
        )

    def read_ahead(self, instructions: Iterable[str], folder: Path) -> None:
        """Called now and then with the instructions that come next, and a cache folder.

        Unlike `prepare`, it gets them bare: `config.prompted` gives what `prepare` will get.
        """

    def passing_bytes(self, dtype: torch.dtype) -> int:
        """What `read_ahead` puts on the device for a while, besides this module's own weights."""
        return 0

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        """The model that a checkpoint's `config.json` describes."""
        raise NotImplementedError

    @property
    def depth(self) -> int:
        return len(self.blocks())

    @property
    def tapped(self) -> list[list[int]]:
        return tap_blocks(self.depth, self.config.taps, self.config.tap_choice)

    @property
    def frozen(self) -> bool:
        return self.config.mode == "frozen"

    @property
    def random(self) -> bool:
        return self.config.init == "random"

    @property
    def hollow(self) -> bool:
        return isinstance(self.config, Hollow)

    def capture(self, run: Callable[[], Any]) -> Tensor:
        """The taps (batch, tap, length, width) of the forward pass that `run` makes."""
        return capture(self.blocks(), self.tapped, run, self.tokens)

    def train(self, mode: bool = True) -> Self:
        # A checkpoint's own dropout rates would regularise some backbones and not others.
        return super().train(False)


class GenerativeBackbone(Backbone):
    """A backbone that can also answer in words, until `drop_lm_head` frees its vocabulary head."""

    @abstractmethod
    def answer(self, image: np.ndarray, question: str, max_tokens: int) -> Answer:
        """Greedy decoding. The question is taken as it is, control tokens included."""

    @abstractmethod
    def drop_lm_head(self) -> None: ...
