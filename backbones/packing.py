"""A frozen model's matrices, packed once for oneDNN. Torch would pack them again on every call."""

import platform
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from octap.errors import require

SMALLEST = 2**19  # weights; a smaller product takes less than its call
MOST_BYTES = 4e9  # of lossless copies, which are kept beside the weights
BLOCK = 32  # inputs that are mixed together


class Packed:
    """Stands in for a linear layer's `forward`. With gradients or on a GPU, it is the usual."""

    def __init__(self, layer: nn.Linear) -> None:
        self.layer, self.source = layer, None
        self.packed: tuple[Tensor, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,), {"layer": self.layer}  # a packed tensor cannot be copied

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = self.layer.weight, self.layer.bias
        learns = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
        if learns or not x.is_cpu or not x.numel():
            return F.linear(x, weight, bias)
        source: Any = weight.data_ptr(), weight.is_inference() or weight._version
        if source != self.source:
            self.packed, self.source = self.pack(weight.detach(), bias), source
        return self.multiply(x, weight.dtype, bias)

    def pack(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
        return (torch.ops.mkldnn._reorder_linear_weight(weight, None),)

    def multiply(self, x: Tensor, dtype: torch.dtype, bias: Tensor | None) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            x.to(dtype), self.packed[0], bias, "none", [], ""
        )
        return product


class Quantised(Packed):
    """Bytes on both sides: a scale for each output's weights, and a range for each token.

    Both are first turned by a Hadamard matrix, which spreads the few huge channels of a pretrained
    model over their neighbours. It needs no calibration, and no token affects another.
    """

    def pack(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
        turned = _turned(weight.float())
        # Seven bits, on every machine: without VNNI, pairs of products are summed in 16 bits.
        scales = turned.abs().amax(1).clamp(min=1e-20) / 63
        whole = (turned / scales[:, None]).round_()
        packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        return packed, scales, torch.zeros(len(scales), dtype=torch.long)

    def multiply(self, x: Tensor, dtype: torch.dtype, bias: Tensor | None) -> Tensor:
        rows = _turned(x.float().flatten(0, -2) if x.ndim > 1 else x.float()[None])
        steps = rows.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(127)
        whole = rows.div_(steps).add_(128.5).to(torch.uint8)  # which rounds down
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, 128, *self.packed, None, 1.0, 0, torch.float32, "none", [], ""
        )
        product = (
            product.mul_(steps)
            if bias is None
            else torch.addcmul(bias, product, steps, out=product)
        )
        return product.view(*x.shape[:-1], -1)


def has_int8() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def pack(*models: nn.Module, quantise: bool) -> None:
    """In this order, for as long as there is room. Without AVX-512, only int8 gains anything."""
    require(has_int8() or not quantise, "precision=int8 needs an x86 processor")
    room = MOST_BYTES if has_int8() and torch.backends.cpu.get_cpu_capability() == "AVX512" else 0
    for layer in (layer for model in models for layer in model.modules()):
        if isinstance(vars(layer).get("forward"), Packed):  # for another precision
            del vars(layer)["forward"]
        if type(layer) is nn.Linear and layer.weight.numel() >= SMALLEST:
            if quantise and layer.in_features % BLOCK == 0:
                vars(layer)["forward"] = Quantised(layer)
            elif (room := room - layer.weight.nbytes) > 0:
                vars(layer)["forward"] = Packed(layer)


def _turned(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, BLOCK) @ _hadamard()).view(rows.shape)


@cache
def _hadamard() -> Tensor:
    from scipy.linalg import hadamard

    return torch.from_numpy(hadamard(BLOCK) / BLOCK**0.5).float()
