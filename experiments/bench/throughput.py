"""How near some work comes to a device's peak, and the memory that it needs."""

from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from experiments.bench.measure import race
from policy.policy import Policy


def throughput(work: Callable[[], object], policy: Policy) -> str:
    """The peak is measured, as the rate of one large matrix product."""
    device, dtype = policy.device, policy.precision
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    [elapsed] = race(3, work)
    memory = f", {torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB at most" if on_gpu else ""
    replays, policy.replays = policy.replays, None  # the counter sees only eager work
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),  # torch 2.11 cannot count a fused kernel's shared keys
        FlopCounterMode(display=False) as counter,
    ):
        work()
    policy.replays = replays
    side = 8192 if on_gpu else 256
    square = torch.randn(side, side, device=device, dtype=dtype)
    peak = 2 * side**3 / race(9, lambda: square @ square)[0]
    share = counter.get_total_flops() / elapsed / peak
    return f"{share:.1%} of a measured peak of {peak / 1e12:.3g} TFLOP/s{memory}"
