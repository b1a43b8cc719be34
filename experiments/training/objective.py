"""What the training loop is given: an objective to minimise, and callbacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Loss(NamedTuple):
    """The loop divides the gradients by the count over all micro-batches and ranks."""

    total: Tensor
    cells: Tensor


class Objective(nn.Module, ABC):
    model: nn.Module  # holds every trained weight, by the names that a checkpoint has
    device: torch.device
    precision: torch.dtype
    # Samples' positions in the run → a batch. It runs in loader workers, so it holds no weights.
    load: Callable[[Sequence[int]], Any]
    # Likewise → how long each is, if a batch is padded to its longest.
    lengths: Callable[[Sequence[int]], Sequence[int]] | None = None
    may_skip_weights = False  # whether a pass can leave a trained weight without a gradient

    @abstractmethod
    def forward(self, batch: Any, places: Sequence[int]) -> Loss:
        """`places` are its samples' within the update. Torch is seeded alike for all its parts."""

    @abstractmethod
    def parameter_groups(self) -> dict[str, nn.Module]:
        """By the `train` option that gives their learning rate."""

    @abstractmethod
    def shard_units(self) -> list[nn.Module]:
        """The modules whose weights FSDP gathers together."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """What a checkpoint keeps of the model."""

    @abstractmethod
    def load_weights(self, folder: Path) -> None: ...

    def watching(self) -> AbstractContextManager[dict[str, Tensor]]:
        """Around an update that is logged. It gives further scalars for that line, on `device`."""
        return nullcontext({})


class Callback:
    """Every rank calls these, while the device holds no gradients or activations."""

    def on_start(self, done: int) -> None:
        """`done` updates were made before this process began."""

    def after_update(self, update: int) -> None: ...

    def on_log(self, row: dict[str, Any]) -> None:
        """On the main rank alone, with a line of `metrics.jsonl`."""

    def before_checkpoint(self) -> None: ...

    def state(self) -> dict[str, Tensor]:
        """Kept in each checkpoint, and restored in place before `on_start`."""
        return {}
