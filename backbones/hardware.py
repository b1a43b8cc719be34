"""Picks the device and the precision to compute in."""

import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from octap.errors import OctapError, first_line, require

DEVICES = Path("/dev")
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if _has_gpu() else "cpu") if name == "auto" else name)
    except RuntimeError as error:
        raise OctapError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'") from error
    if device.type == "cuda" and _has_gpu():
        _start_cuda()
    present = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    require(device.type == "cpu" or present, f"device '{name}' is not available; use cpu or auto")
    return device


def _has_gpu() -> bool:
    """Whether this process was given one, working or not. `is_available` hides a broken one."""
    if not torch.backends.cuda.is_built():
        return False
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.device_count():
            return True
    # torch counts through the driver's library, which may be the broken part.
    shown = re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    return bool(shown) and any(os.access(file, os.W_OK) for file in DEVICES.glob("nvidia[0-9]*"))


def _start_cuda() -> None:
    try:
        torch.cuda.init()
    except RuntimeError as error:
        reason = first_line(error).partition(". Please")[0]
        raise OctapError(
            f"there is a GPU, but torch {torch.__version__} cannot use it: {reason}\n"
            "Update the driver, install a torch built for its CUDA version, or pass device=cpu."
        ) from error


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware has it: emulated, it is far slower."""
    if precision != "auto":
        require(precision in PRECISIONS, "precision must be auto, float32 or bfloat16")
        return PRECISIONS[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif platform.machine() == "aarch64":
        native = torch.ops.mkldnn._is_mkldnn_bf16_supported()  # on x86 it counts emulation
    else:
        native = torch.cpu._is_avx512_bf16_supported()  # as does every CPU with AMX
    return torch.bfloat16 if native else torch.float32


def pick(device: str, precision: str) -> tuple[torch.device, torch.dtype]:
    return (place := pick_device(device)), pick_dtype(precision, place)


def pick_acting(device: str, precision: str) -> tuple[torch.device, torch.dtype]:
    """A trained policy may also act in int8, which is lossy, so `auto` never picks it."""
    if precision != "int8":
        known = precision in ("auto", *PRECISIONS)
        require(known, "precision must be auto, float32, bfloat16 or int8")
        return pick(device, precision)
    require((place := pick_device(device)).type == "cpu", "precision=int8 needs device=cpu")
    return place, torch.int8


def precision_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def place[M: nn.Module](module: M, device: torch.device, dtype: torch.dtype) -> M:
    """Readies a model to compute in `dtype` under `autocast`, whatever it was stored in.

    Matrices that are not trained are cast once, where autocast would cast them on every call.
    All else is float32, so norms, residuals and updates keep their precision.
    """
    for layer in module.modules():
        for weight in layer.parameters(recurse=False):
            fixed = isinstance(layer, nn.Linear) and not weight.requires_grad
            weight.data = weight.data.to(device, dtype if fixed else torch.float32)
    return module.to(device)


@contextmanager
def visiting[M: nn.Module](module: M, device: torch.device, dtype: torch.dtype) -> Iterator[M]:
    """As `place`, for a while. Meanwhile the CPU keeps the weights, so none is copied back."""
    home = [(weight, weight.data) for weight in module.parameters()]
    try:
        with torch.inference_mode(False):
            place(module, device, dtype)
        yield module
    finally:
        for weight, stored in home:
            weight.data = stored
        module.cpu()  # its buffers
        torch.cuda.empty_cache()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Attention's gradients are otherwise summed in whatever order the GPU's threads finish."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    settings: Any = torch.utils.deterministic
    settings.fill_uninitialized_memory = False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
