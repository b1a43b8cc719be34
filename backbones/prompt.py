"""Puts `backbone.prompt` around each instruction, before any family's own preparation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from backbones.base import Prepare
from backbones.config import BackboneConfig


class Prompted:
    """Stands in for a family's `prepare`, whose tokenizer and other parts stay within reach."""

    def __init__(self, prepare: Prepare, config: BackboneConfig) -> None:
        self.inner, self.prompted = prepare, config.prompted

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        return self.inner(images, [self.prompted(text) for text in instructions])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle asks before there is an `inner`
            raise AttributeError(name)
        return getattr(self.inner, name)
