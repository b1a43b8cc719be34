"""Layers that are faster than torch's own on a CPU in float32, and are torch's elsewhere."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# The tanh GELU is x × sigmoid(LINEAR × x + CUBIC × x³).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR
PIECE = 1024  # rows


def _applies(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _quadratic(x: Tensor, factor: float) -> Tensor:
    return torch.addcmul(x.new_full((), LINEAR), x, x, value=factor)


def _gate(x: Tensor) -> Tensor:
    return _quadratic(x, CUBIC).mul_(x).sigmoid_()


class _GeluWithSlope(torch.autograd.Function):
    """Keeps its slope in place of its input, so that the way back is one product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gate = _gate(x)
        y = x * gate
        slope = _quadratic(x, 3 * CUBIC).mul_(y)
        ctx.save_for_backward(slope.addcmul_(slope, gate, value=-1).add_(gate))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = ctx.saved_tensors[0]
        return gradient * slope


class TanhGelu(nn.Module):
    """Through a sigmoid, which takes a CPU a third of the time of a tanh."""

    def forward(self, x: Tensor) -> Tensor:
        if not _applies(x):
            return F.gelu(x, approximate="tanh")
        y: Tensor = _GeluWithSlope.apply(x) if x.requires_grad else _gate(x).mul_(x)
        return y


class _ProductInPieces(torch.autograd.Function):
    """Of float16 rows that need no gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        y = weight.new_empty(len(rows), len(weight))
        for piece, out in zip(rows.split(PIECE), y.split(PIECE), strict=True):
            torch.addmm(bias, piece.float(), weight.T, out=out)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        rows: Tensor = ctx.saved_tensors[0]
        total = gradient.new_zeros(gradient.shape[1], rows.shape[1])
        for piece, part in zip(rows.split(PIECE), gradient.split(PIECE), strict=True):
            total.addmm_(part.T, piece.float())
        return None, total, gradient.sum(dim=0)


class WideningLinear(nn.Linear):
    """Also takes float16, and widens it a piece at a time, which stays in the CPU's cache."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float16 and not x.requires_grad and _applies(self.weight):
            y: Tensor = _ProductInPieces.apply(x.flatten(0, -2), self.weight, self.bias)
            return y.view(*x.shape[:-1], -1)
        return super().forward(x if torch.is_autocast_enabled(x.device.type) else x.float())
