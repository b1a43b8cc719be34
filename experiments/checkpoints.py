"""Checkpoints in safetensors and JSON, since accelerate's own are pickles.

They hold no generator state: every random draw follows from the seed and the update's number.
"""

import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor
from torch.optim import Optimizer

from octap.formats import read_versioned, staged, write_json
from policy import storage
from policy.policy import Policy

FORMAT_VERSION = 1
FOLDER = "checkpoints"


@dataclass
class Position:
    update: int = 0  # updates done
    losses: list[float] = field(default_factory=list)  # since the last logged line


def save_checkpoint(run: Path, policy: Policy, optimiser: Optimizer, position: Position) -> None:
    older = _saved(run)
    names: dict[Tensor, str] = {parameter: name for name, parameter in policy.named_parameters()}
    moments = {
        f"{names[parameter]}/{key}": value
        for parameter, state in optimiser.state.items()
        for key, value in state.items()
    }
    with staged(run / FOLDER / f"{position.update:09d}") as draft:
        write_json(
            draft / "checkpoint.json", {"format_version": FORMAT_VERSION, **asdict(position)}
        )
        policy.save_weights(draft)
        save_file(moments, draft / "optimiser.safetensors")
    for folder in older:
        shutil.rmtree(folder)


def restore_checkpoint(run: Path, policy: Policy, optimiser: Optimizer) -> Position:
    """Loads the newest checkpoint, if there is one."""
    if not (saved := _saved(run)):
        return Position()
    position = Position(**read_versioned(saved[-1] / "checkpoint.json", FORMAT_VERSION))
    policy.load_weights(saved[-1])
    for label, value in storage.read_tensors(saved[-1] / "optimiser.safetensors").items():
        name, key = label.split("/")
        optimiser.state[policy.get_parameter(name)][key] = value.to(policy.device, copy=True)
    return position


def _saved(run: Path) -> list[Path]:
    return sorted((run / FOLDER).glob("[0-9]*"))
