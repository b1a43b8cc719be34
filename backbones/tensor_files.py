"""The tensor files that Octap writes itself: safetensors, with a checksum."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from xxhash import xxh3_128

from octap.errors import naming, require

CHECKSUM = "xxh3_128"  # in a file's metadata, of its tensors' bytes in order of name


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    path.touch()
    usual = path.stat().st_mode
    save_file(tensors, path, {CHECKSUM: _checksum(tensors)})
    if path.stat().st_mode != usual:  # safetensors ignores the umask, and locks colleagues out
        path.chmod(usual)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """safetensors finds a file that is cut short, but not one whose numbers were damaged."""
    with (
        naming(f"{path} is missing or damaged", (OSError, SafetensorError)),
        safe_open(path, "pt") as file,
    ):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - no dict
        stated = (file.metadata() or {}).get(CHECKSUM)
        require(not stated or stated == _checksum(tensors), "its checksum does not match")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    total = xxh3_128()
    for name in sorted(tensors):
        if tensors[name].numel():
            total.update(tensors[name].detach().cpu().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()
