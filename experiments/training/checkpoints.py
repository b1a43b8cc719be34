"""Checkpoints in safetensors and JSON, since accelerate's and torch's own are pickles.

They hold whole tensors, so any number of ranks can resume one. They hold no generator state:
every random draw follows from the seed and the update's number.
"""

import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor
from torch.optim import Optimizer

from backbones.tensor_files import read_tensors, write_tensors
from experiments.runtime.distributed import Ranks
from experiments.training.parallel import shard_like
from octap.errors import naming, require
from octap.formats import read_versioned, staged, write_json
from policy.location import WEIGHTS
from policy.policy import Policy

FORMAT_VERSION = 1
FOLDER = "checkpoints"
POSITION, MOMENTS = "checkpoint.json", "optimiser.safetensors"


@dataclass
class Position:
    update: int = 0  # updates done
    losses: list[float] = field(default_factory=list)  # since the last logged line
    skipped: list[int] = field(default_factory=list)  # updates that were not finite


def require_finite(weights: dict[str, Tensor]) -> None:
    for name, value in weights.items():
        require(value.isfinite().all(), f"{name} has overflowed; lower train.lr in a new run")


def save(run: Path, policy: Policy, optimiser: Optimizer, position: Position, ranks: Ranks) -> None:
    """Every rank calls this. Older checkpoints go only once the new one is whole."""
    names: dict[Tensor, str] = {parameter: name for name, parameter in policy.named_parameters()}
    weights = ranks.gather(policy.own_weights())
    moments = ranks.gather({
        f"{names[parameter]}/{key}": value
        for parameter, state in optimiser.state.items()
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


def restore_weights(run: Path, policy: Policy) -> Position:
    """From the newest checkpoint, if there is one. This comes before the policy is sharded."""
    position = newest_position(run)
    for folder in _saved(run)[-1:]:
        policy.load_weights(folder)
    return position


def restore_optimiser(run: Path, policy: Policy, optimiser: Optimizer) -> None:
    for folder in _saved(run)[-1:]:
        for label, value in read_tensors(folder / MOMENTS).items():
            name, key = label.split("/")
            weight = policy.get_parameter(name)
            optimiser.state[weight][key] = shard_like(value, weight)


def _saved(run: Path) -> list[Path]:
    return sorted((run / FOLDER).glob("[0-9]*"))
