"""What an update and a chunk cost on either side, counted on fake tensors without a GPU.

Both sides run eagerly, so compiled blocks and CUDA graphs are not in these figures. Nor is
`prepare`, which runs on the CPU.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from accelerate import init_empty_weights
from torch import nn
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._foreach_utils import _foreach_supported_types
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from experiments.bench.plain_policy import PlainPolicy, PlainTrainer
from experiments.config.commands import TrainCommand
from experiments.runtime.distributed import Ranks
from experiments.training.actions.objective import ActionObjective
from experiments.training.memory.footprint import Shapes
from experiments.training.memory.trace import Tally, as_on_cuda, faking, hollow_policy
from experiments.training.train import make_objective, read_data
from experiments.training.trainer import Trainer
from policy.policy import Batch

DTYPE = torch.bfloat16
# Which torch does not count on a CPU: the query's place among the arguments, and matrix products.
ATTENTION = {
    "_scaled_dot_product_flash_attention_for_cpu": (0, 2),
    "_scaled_dot_product_flash_attention_for_cpu_backward": (1, 5),
}


class Cost(NamedTuple):
    flops: int  # of matrix products, convolutions and attention
    calls: int  # of operators, views aside
    peak: int  # bytes in tensors, weights and moments included


class Costs(NamedTuple):
    baseline: Cost
    octap: Cost


def update_costs(command: TrainCommand) -> Costs:
    """Of an update after the first, in one micro-batch."""
    train = replace(command.train, micro_batch_size=command.train.batch_size, updates=1)
    plain, objective = _sides(replace(command, train=train), acting=False)
    stock, batch = _batches(plain, objective, train.batch_size)
    theirs, ours = PlainTrainer(plain, train), Trainer(objective, train, command.seed, Ranks())
    for group in theirs.optimiser.param_groups:
        group["fused"] = True  # as it is on a GPU

    def baseline() -> None:
        inputs: Any = stock.inputs
        with plain.autocast():
            taps = plain.taps(inputs)
        theirs.update(*taps, stock)

    def octap() -> None:
        ours.backward(2, [batch])
        ours.apply(1)

    return Costs(
        _count(baseline, plain, stock, _moments(theirs.optimiser)),
        _count(octap, objective, batch, _moments(ours.optimiser)),
    )


def sample_costs(command: TrainCommand) -> Costs:
    """Of one chunk, from one observation."""
    plain, objective = _sides(command, acting=True)
    stock, batch = _batches(plain, objective, 1)
    theirs, ours = (each.inputs for each in (stock, batch))
    assert isinstance(theirs, dict) and isinstance(ours, dict)
    state, noise = batch.state, batch.noise[:, 0]

    @torch.no_grad()
    def baseline() -> None:
        taps = plain.taps(theirs)
        plain.actions.restore(plain.head.sample(*taps, plain.states.normalise(state), noise))

    @torch.no_grad()
    def octap() -> None:
        objective.model.predict(ours, state, noise)

    return Costs(_count(baseline, plain, stock), _count(octap, objective, batch))


def _sides(command: TrainCommand, acting: bool) -> tuple[PlainPolicy, ActionObjective]:
    data, samples = read_data(command)
    shapes = Shapes(samples.observe([0])[0].shape[1:4], samples.embodiment.widths)
    policy = hollow_policy(command.backbone, command.policy, shapes)
    if acting:
        policy.requires_grad_(False).eval()
    with torch.random.fork_rng(devices=[]), init_empty_weights():
        plain = PlainPolicy(policy, DTYPE)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with faking(policy, mode), faking(plain, mode):
        policy.place(torch.device("meta"), DTYPE)
        if acting:
            plain.for_acting()
    return plain, make_objective(command, policy, data, samples)


def _batches(plain: PlainPolicy, objective: ActionObjective, size: int) -> tuple[Batch, Batch]:
    stock = replace(objective.load, prepare=plain.backbone.prepare)
    return stock(range(size)), objective.load(range(size))


def _moments(optimiser: torch.optim.Optimizer) -> list[Any]:
    """Has it make them, as its first step does."""
    for group in optimiser.param_groups:
        for weight in group["params"]:
            weight.grad = torch.empty_like(weight)
    optimiser.step()
    optimiser.zero_grad()
    return list(optimiser.state.values())


def _count(work: Callable[[], None], model: nn.Module, *held: Any) -> Cost:
    before = sum(x.nbytes for x in tree_leaves([*model.parameters(), *model.buffers(), held]))
    with as_on_cuda(), _MadeUpValues(), _in_bulk(), _Counter(model) as counter:
        work()
    return Cost(counter.flops, counter.calls, before + counter.peak)


@contextmanager
def _in_bulk() -> Iterator[None]:
    """torch would clip fake gradients one by one, and real ones all at once."""
    _foreach_supported_types.append(FakeTensor)
    try:
        yield
    finally:
        _foreach_supported_types.remove(FakeTensor)


class _MadeUpValues(TorchFunctionMode):
    """For the loss and the norm, which an update reads."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("item", "tolist") and isinstance(args[0], FakeTensor):
            return torch.ones(args[0].shape).tolist()
        return func(*args, **kwargs or {})


class _Counter(Tally):
    flops = calls = peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        name = func.overloadpacket.__name__
        self.calls += func.namespace == "aten" and not (func.is_view or name == "_unsafe_view")
        self.peak = max(self.peak, self.live + self.copies)
        if name in ATTENTION:
            first, products = ATTENTION[name]
            self.flops += 2 * products * args[first].numel() * args[first + 1].shape[2]
        elif formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        return result
