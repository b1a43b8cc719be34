"""Parallelises an objective over the ranks: a copy on each (DDP), or a share of it (FSDP2)."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from experiments.runtime.distributed import Ranks
from experiments.training.objective import Objective
from octap.console import say


def matrices_of(units: Iterable[nn.Module]) -> dict[nn.Module, set[nn.Parameter]]:
    """What FSDP gathers for each unit, in the run's precision.

    They are the weights that autocast would round anyway, so sharding changes no number.
    """
    found = {
        unit: {
            weight
            for layer in unit.modules()
            if isinstance(layer, nn.Linear)
            for weight in layer.parameters(recurse=False)
            if weight.requires_grad
        }
        for unit in units
    }
    return {unit: weights for unit, weights in found.items() if weights}


def parallelise(objective: Objective, ranks: Ranks, how: str | None) -> nn.Module:
    """The module to call. Its gradients are the mean of the ranks'."""
    if ranks.count == 1:
        return objective
    if how != "fsdp":
        return DistributedDataParallel(
            objective,
            find_unused_parameters=objective.may_skip_weights,
            gradient_as_bucket_view=True,
        )
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh(objective.device.type, (ranks.count,))
    matrices = matrices_of(objective.shard_units())
    # Frozen weights have no gradients or moments, and cost less to copy than to gather.
    frozen = {weight for weight in objective.parameters() if not weight.requires_grad}
    # The root comes first, to take the norms from within the blocks and keep them in float32.
    fsdp.fully_shard(objective, mesh=mesh, ignored_params=frozen.union(*matrices.values()))
    mixed = fsdp.MixedPrecisionPolicy(objective.precision, torch.float32, cast_forward_inputs=False)
    for unit in list(matrices):
        others = set(unit.parameters()) - matrices.pop(unit)  # each whole copy goes as it is cut
        fsdp.fully_shard(unit, mesh=mesh, mp_policy=mixed, ignored_params=others)
    trained: list[Any] = [weight for weight in objective.parameters() if weight.requires_grad]
    held, total = (sum(x.numel() for x in xs) for xs in ([w.to_local() for w in trained], trained))
    say(f"This rank holds {held:,} of {total:,} trained parameters.")
    return objective


def accumulating(model: nn.Module, more: bool) -> AbstractContextManager[None]:
    """Saves DDP's exchange until the last micro-batch. FSDP would need whole gradients for it."""
    return model.no_sync() if more and isinstance(model, DistributedDataParallel) else nullcontext()


def shard_like(value: Tensor, weight: Any) -> Tensor:
    """An optimiser's stored moment, laid out as its weight is."""
    if value.ndim and hasattr(weight, "placements"):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(
            value.clone(), weight.device_mesh, weight.placements, src_data_rank=None
        )
    return value.to(weight.device, copy=True)
