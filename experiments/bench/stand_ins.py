"""Made-up data and models for the rows that time a policy, whose speed no content changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.taps import Taps
from experiments.commands import BenchCommand
from experiments.made_up import made_up_run
from experiments.options import Job


@contextmanager
def training(command: BenchCommand, frames: int, *options: str) -> Iterator[Job]:
    """`octap train` with these options, on a dataset of `frames` frames in a scratch folder."""
    if command.quick:
        options += ("backbone=qwen3_vl_4b",)
    options += (f"device={command.device}",)
    random = "backbone=qwen3_vl_4b" in options
    with made_up_run(options, frames, random, tiny=command.quick) as job:
        yield job


class GivenTaps(Backbone):
    """Does no work, so that a policy's time is its head's."""

    def __init__(self, config: BackboneConfig, batch: int, length: int, width: int) -> None:
        super().__init__(config)
        self.width = width
        mask = torch.arange(length) < length - torch.arange(batch)[:, None]
        self.inputs = {"states": torch.randn(batch, config.taps, length, width), "mask": mask}
        self.prepare = self._given

    def _given(self, _images: np.ndarray, _instructions: Sequence[str]) -> dict[str, Tensor]:
        return self.inputs

    def blocks(self) -> nn.ModuleList:
        return nn.ModuleList()

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        return Taps(**inputs)
