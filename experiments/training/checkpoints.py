"""Checkpoints in safetensors and JSON, since accelerate's and torch's own are pickles.

They hold whole tensors, so any number of ranks can resume one. They hold no generator state:
every random draw follows from the seed and the update's number.
"""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from backbones.tensor_files import read_tensors, write_tensors
from experiments.training.objective import Callback, Objective
from experiments.training.parallel import shard_like
from experiments.training.trainer import Trainer
from octap.errors import naming, require
from octap.formats import read_versioned, staged, write_json
from policy.location import WEIGHTS

FORMAT_VERSION = 1
FOLDER = "checkpoints"
POSITION, MOMENTS, CALLBACKS = "checkpoint.json", "optimiser.safetensors", "callbacks.safetensors"


@dataclass
class Position:
    update: int = 0  # updates done
    losses: list[float] = field(default_factory=list)  # since the last logged line
    skipped: list[int] = field(default_factory=list)  # updates that were not finite


def require_finite(weights: dict[str, Tensor]) -> None:
    for name, value in weights.items():
        require(value.isfinite().all(), f"{name} has overflowed; lower train.lr in a new run")


def save(
    run: Path, trainer: Trainer, position: Position, callbacks: Sequence[Callback] = ()
) -> None:
    """Every rank calls this. Older checkpoints go only once the new one is whole."""
    objective, ranks = trainer.objective, trainer.ranks
    names: dict[Tensor, str] = {weight: name for name, weight in objective.model.named_parameters()}
    weights, others = ranks.gather(objective.weights()), ranks.gather(_states(callbacks))
    moments = ranks.gather({
        f"{names[parameter]}/{key}": value
        for parameter, state in trainer.optimiser.state.items()
        for key, value in state.items()
    })  # fmt: skip

    def write() -> None:
        require_finite(weights)
        older = _saved(run)
        for unfinished in (run / FOLDER).glob(".*.partial"):  # that a kill left
            shutil.rmtree(unfinished)
        with (
            naming(f"cannot save a checkpoint in {run}", (OSError, SafetensorError)),
            staged(run / FOLDER / f"{position.update:09d}") as draft,
        ):
            write_json(draft / POSITION, {"format_version": FORMAT_VERSION, **asdict(position)})
            write_tensors(draft / WEIGHTS, weights)
            write_tensors(draft / MOMENTS, moments)
            if others:
                write_tensors(draft / CALLBACKS, others)
        for folder in older:
            shutil.rmtree(folder)

    ranks.on_main(write)


def newest_position(run: Path) -> Position:
    for folder in _saved(run)[-1:]:
        stored = read_versioned(folder / POSITION, FORMAT_VERSION)
        with naming(f"{folder / POSITION} is damaged", (TypeError,)):
            position = Position(**stored)
            require(f"{position.update:09}" == folder.name, "it names another update")
        return position
    return Position()


def restore_weights(run: Path, objective: Objective) -> Position:
    """From the newest checkpoint, if there is one. This comes before the model is sharded."""
    position = newest_position(run)
    for folder in _saved(run)[-1:]:
        objective.load_weights(folder)
    return position


@torch.no_grad()
def restore_state(run: Path, trainer: Trainer, callbacks: Sequence[Callback] = ()) -> None:
    """The optimiser's and the callbacks'."""
    for folder in _saved(run)[-1:]:
        for label, value in read_tensors(folder / MOMENTS).items():
            name, key = label.split("/")
            weight = trainer.objective.model.get_parameter(name)
            trainer.optimiser.state[weight][key] = shard_like(value, weight)
        states = _states(callbacks)
        stored = read_tensors(folder / CALLBACKS) if (folder / CALLBACKS).exists() else {}
        require(stored.keys() == states.keys(), f"{folder} holds the state of other callbacks")
        for name, value in stored.items():
            states[name].copy_(shard_like(value, states[name]))


def _states(callbacks: Sequence[Callback]) -> dict[str, Tensor]:
    stateful = [state for callback in callbacks if (state := callback.state())]
    return {f"{n}/{name}": x for n, state in enumerate(stateful) for name, x in state.items()}


def _saved(run: Path) -> list[Path]:
    return sorted((run / FOLDER).glob("[0-9]*"))
