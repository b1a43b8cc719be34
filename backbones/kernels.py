"""Layers that are faster than torch's own on a CPU in float32, and are torch's elsewhere."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# The tanh GELU is x × sigmoid(LINEAR × x + CUBIC × x³).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR
LEVELS = 2**16  # of a dropout draw
FEW_ROWS = 64
LARGE_MATRIX = 2**19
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


class Dropout(nn.Dropout):
    """Cuts each 64-bit draw into four, where torch makes a draw for every value, on one thread."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and _applies(x)):
            return super().forward(x)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape).float()
        kept = math.ceil((1 - self.p) * LEVELS)
        return x * draws.lt_(kept - LEVELS // 2).mul_(LEVELS / kept)


class Packed(NamedTuple):
    matrix: Tensor  # in oneDNN's layout
    source: tuple[int, int]  # the weight's address, and how often it had been written to
    row: Tensor  # its first, since a write through `.data` is not counted


class Linear(nn.Linear):
    """Keeps a second copy of a fixed matrix, laid out for oneDNN, to multiply a few rows by.

    A plain product lays the matrix out anew on every call, which only many rows repay.
    """

    packed: Packed | None = None

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if (
            torch.is_grad_enabled()
            or weight.requires_grad
            or weight.is_inference()
            or weight.numel() < LARGE_MATRIX
            or x.numel() > FEW_ROWS * self.in_features
            or not (_applies(x) and torch.backends.mkldnn.is_available())
        ):
            return F.linear(x, weight, self.bias)
        packed, source = self.packed, (weight.data_ptr(), weight._version)
        if packed is None or packed.source != source or not packed.row.equal(weight[0]):
            matrix = torch.ops.mkldnn._reorder_linear_weight(weight, FEW_ROWS)
            self.packed = packed = Packed(matrix, source, weight[0].clone())
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed.matrix, self.bias, "none", [], "")
        return y

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # it can be neither copied nor pickled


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
