"""What a device can do at best, as the rate of one large matrix product."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from backbones.hardware import precision_name
from experiments.runtime.timing import seconds
from policy.policy import Policy


@cache
def peak(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s."""
    side = 8192 if device.type == "cuda" else 512
    square = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds(lambda: square @ square.T) for _ in range(9))


def bfloat16_may_win(device: torch.device) -> bool:
    """Not where it is emulated, at a fraction of the rate: a row would take many minutes."""
    return peak(device, torch.bfloat16) > peak(device, torch.float32) / 2


def floor(flops: int, device: torch.device, dtype: torch.dtype) -> str:
    rate = peak(device, dtype)
    return (
        f"{flops / 1e9:.4g} GFLOP take {1000 * flops / rate:.4g} ms at the measured peak of "
        f"{precision_name(dtype)}"
    )


@contextmanager
def counting(policy: Policy) -> Iterator[FlopCounterMode]:
    replays, policy.replays = policy.replays, None  # the counter sees only eager work
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),  # torch cannot count every fused kernel
        FlopCounterMode(display=False) as counter,
    ):
        yield counter
    policy.replays = replays
