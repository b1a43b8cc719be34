"""A run's GPU memory under any layout, from sizes that are measured once."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from backbones.placeholder.inputs import TOKENS
from experiments.config.commands import TrainCommand

GB = 1e9
WORKSPACE = 0.3 * GB  # what cuBLAS and cuDNN take from torch's allocator
SLACK = 1.1  # the allocator holds more than it has handed out
CONTEXT, NCCL = 1.0 * GB, 1.5 * GB  # taken outside the allocator


class Shapes(NamedTuple):
    """Of one sample."""

    images: tuple[int, int, int]  # views, height, width
    widths: tuple[int, int] = (32, 32)  # of a state and an action, which hardly matter
    tokens: int = TOKENS  # of the longest instruction


@dataclass(frozen=True)
class Layout:
    """The settings that trade memory for time. None is left to be chosen."""

    parallel: str | None = None
    micro_batch_size: int | None = None
    gradient_checkpointing: bool | None = None

    @classmethod
    def given(cls, command: TrainCommand) -> Self:
        train, backbone = command.train, command.backbone
        return cls(train.parallel, train.micro_batch_size, backbone.gradient_checkpointing)

    def applied(self, command: TrainCommand) -> TrainCommand:
        train = replace(
            command.train, parallel=self.parallel, micro_batch_size=self.micro_batch_size
        )
        backbone = replace(command.backbone, gradient_checkpointing=self.gradient_checkpointing)
        return replace(command, train=train, backbone=backbone)

    def options(self) -> str:
        sections = ("train", "train", "backbone")
        return " ".join(
            f"{section}.{name}={str(value).lower()}"
            for section, (name, value) in zip(sections, vars(self).items(), strict=True)
            if value is not None
        )


@dataclass(frozen=True)
class Footprint:
    """In bytes. Trained weights are float32."""

    frozen: int  # weights and buffers, as they are placed
    trained: int
    copies: int  # that autocast makes of trained weights, and keeps for the backward pass
    largest: int  # trained tensor
    root: int  # of the trained weights, those that FSDP keeps gathered in float32
    unit: int  # the most that FSDP gathers for one block or the head
    gather: float  # the size of such a gathered weight, as a share of its own
    passing: int  # on the device only between updates: a video model's text encoder
    sample: int  # activations at their peak, for each sample of a micro-batch
    recomputed: int  # the same under activation checkpointing
    averaged: bool = False  # whether the trained weights have a moving average

    def peak(self, layout: Layout, ranks: int) -> int:
        """The most that torch has allocated on one rank."""
        assert layout.micro_batch_size
        each = self.recomputed if layout.gradient_checkpointing else self.sample
        activations = layout.micro_batch_size * each
        if ranks > 1 and layout.parallel == "fsdp":
            gradients = self.trained / ranks
            held = (3 + self.averaged) * gradients  # weights and two moments
            # One unit at work and one on its way, with the gradients of the last being reduced.
            gathered = self.root + (3 * self.gather + 2) * self.unit
            # The root's gradients come when the activations have gone, and are copied to be sent.
            update = gradients + gathered + max(activations, 3 * self.root)
        else:
            held = (
                3 + self.averaged + (ranks > 1)
            ) * self.trained  # DDP has buckets besides the gradients
            # A gradient is made whole before it is added to the earlier micro-batches'.
            update = self.trained + self.copies + activations + self.largest
        # Every rank holds all the weights, and tries a sample, before they are sharded.
        starting = self.trained + max(self.passing, self.copies + self.sample)
        return int(self.frozen + max(starting, held + max(update, self.passing)) + WORKSPACE)

    def need(self, layout: Layout, ranks: int) -> int:
        """What the GPU must have."""
        return int(SLACK * self.peak(layout, ranks) + CONTEXT + NCCL * (ranks > 1))
