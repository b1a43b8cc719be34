"""Picks the device and the precision to compute in."""

import platform

import torch
from torch import nn

from octap.errors import OctapError, require

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise OctapError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'") from error
    present = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    require(device.type == "cpu" or present, f"device '{name}' is not available; use cpu or auto")
    return device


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


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
