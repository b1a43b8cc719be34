"""The objective of a policy: flow matching on chunks of demonstrated actions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from backbones.base import Backbone
from experiments.data import text_cache
from experiments.runtime.distributed import Ranks
from experiments.training.actions.batches import Batches
from experiments.training.actions.compiling import compile_blocks
from experiments.training.objective import Callback, Loss, Objective
from experiments.training.schedule import positions
from policy.heads.dropout import draw_keys, give_keys
from policy.heads.layers import Attention
from policy.policy import Batch, Policy

LONG_RUN = 10_000  # updates; compiling takes some seconds for each kind of block
WATCHED = 16  # rows of a micro-batch whose attention is measured


class ActionObjective(Objective):
    model: Policy
    load: Batches

    def __init__(self, policy: Policy, batches: Batches) -> None:
        super().__init__()
        self.model, self.load = policy, batches
        self.device, self.precision = policy.device, policy.precision
        self.may_skip_weights = not policy.backbone.frozen
        # By the run's settings alone, so that a resumed run does as it did before.
        may_be_cached = policy.backbone.frozen and not batches.jitter
        reads_ahead = type(policy.backbone).read_ahead is not Backbone.read_ahead
        # Cached taps cost little to pad, and `EncodeAhead` expects samples in the order drawn.
        if not (may_be_cached or reads_ahead):
            self.lengths = partial(instruction_lengths, batches)
        fast = self.device.type == "cuda" and self.precision == torch.bfloat16
        if fast and batches.train.updates >= LONG_RUN:
            compile_blocks(policy)

    def forward(self, batch: Batch, places: Sequence[int]) -> Loss:
        keys = draw_keys(self.load.train.batch_size)[list(places)]
        give_keys(self.model.head, keys.to(self.device, non_blocking=True))
        loss = Loss(self.model(batch), batch.valid.sum())
        give_keys(self.model.head, None)
        return loss

    def parameter_groups(self) -> dict[str, nn.Module]:
        return {"lr": self.model.head, "backbone_lr": self.model.backbone}

    def shard_units(self) -> list[nn.Module]:
        return shard_units(self.model)

    def weights(self) -> dict[str, Tensor]:
        return self.model.own_weights()

    def load_weights(self, folder: Path) -> None:
        self.model.load_weights(folder)

    @contextmanager
    def watching(self) -> Iterator[dict[str, Tensor]]:
        """Two entropies. Near 0, attention has collapsed onto single keys."""
        found: dict[str, Tensor] = {}

        def measure(name: str, layer: Attention, inputs: tuple[Tensor | None, ...]) -> None:
            if name not in found:
                rows: list[Any] = [x if x is None else x[:WATCHED] for x in inputs]
                found[name] = layer.entropy(rows[0], rows[1], rows[3])

        owners = {
            "resampler_entropy": self.model.head.conditioner.resampler,
            "first_block_entropy": self.model.head.dit.blocks[0],
        }
        with ExitStack() as hooks:
            for name, owner in owners.items():
                if owner is not None:
                    layer = owner.get_submodule("attend")
                    hooks.enter_context(layer.register_forward_pre_hook(partial(measure, name)))
            yield found


class EncodeAhead(Callback):
    """Gives a backbone's text encoder the instructions of the next updates."""

    def __init__(self, read: text_cache.ReadAhead, batches: Batches, ranks: Ranks) -> None:
        self.read, self.batches, self.ranks, self.until = read, batches, ranks, 0

    def on_start(self, done: int) -> None:
        self.after_update(done)

    def after_update(self, update: int) -> None:
        train, ranks = self.batches.train, self.ranks
        if self.read.wanted and not self.batches.cached and self.until <= update < train.updates:
            span = max(1, text_cache.WINDOW * ranks.count // train.batch_size)
            self.until = min(update + span, train.updates)
            ahead = positions(train, ranks, range(update + 1, self.until + 1))
            self.read(text for part in ahead for text in self.batches.instructions(part))
            ranks.wait()  # another may have had far more to encode


def instruction_lengths(batches: Batches, positions: Sequence[int]) -> list[int]:
    """In bytes, which follow tokens closely enough in any language."""
    return [len(text.encode()) for text in batches.instructions(positions)]


def shard_units(policy: Policy) -> list[nn.Module]:
    # The head is one unit: its blocks' keys and values are made before the blocks run.
    return [*policy.backbone.blocks(), policy.head]
