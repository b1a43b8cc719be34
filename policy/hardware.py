"""Picks the device and the precision to compute in."""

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
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32


def cast_fixed_weights(module: nn.Module, dtype: torch.dtype) -> None:
    """Casts once the matrices that are not trained, which autocast would cast on every call."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            layer.to(dtype)
