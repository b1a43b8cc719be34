"""Measures a policy's footprint from one forward pass on fake tensors, which hold no memory.

Only the weights are fake, and so all that is computed from them. Token ids, masks and grids stay
real, since models branch on them. The pass runs on the CPU, so every machine finds the same.
"""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import batched
from typing import Any, NamedTuple
from warnings import catch_warnings

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from backbones.config import BackboneConfig, Hollow
from backbones.placeholder.inputs import example
from backbones.registry import build_backbone
from experiments.training.actions.objective import shard_units
from experiments.training.memory.footprint import Footprint, Shapes
from experiments.training.parallel import matrices_of
from policy.config import HeadConfig
from policy.embodiments.direct import Direct
from policy.policy import Batch, Policy

SAMPLES = 2  # the fewest that have padding
GRADIENTS = 3  # of the largest activation's size are alive at once in the backward pass
# CUDA's autocast runs these in float32, and the CPU's does not.
WIDENED = {"layer_norm", "group_norm", "normalize", "softmax", "pow", "rsqrt", "exp", "sum"}


def measure(
    backbone: BackboneConfig, head: HeadConfig, shapes: Shapes, repeats: int, dtype: torch.dtype
) -> Footprint:
    """`backbone` names folders, of which only the config files are read."""
    policy = fake_policy(backbone, head, shapes, dtype, FakeTensorMode(allow_non_fake_inputs=True))
    batch = made_up_batch(policy, SAMPLES, shapes, repeats)
    tally, spans = Tally(policy), list[_Span]()
    with ExitStack() as hooks:
        for block in policy.backbone.blocks():
            hooks.enter_context(block.register_forward_pre_hook(lambda *_: tally.end(spans)))
            hooks.enter_context(block.register_forward_hook(lambda *x: tally.end(spans, x[2])))
        with as_on_cuda(), tally:
            tally.end(spans, policy(batch))
    before, *rest = spans
    # Under checkpointing a block keeps only its input, until its turn in the backward pass.
    inner = [span.live - last.live - span.output for last, span in batched(spans[:-1], 2)]
    spared = max(0, sum(inner) - max(inner) - sum(span.output for span in rest))
    learning = spans if backbone.train_vision else rest
    backward = spans[-1].live + GRADIENTS * max(span.largest for span in learning)
    later = max(backward, *(span.most for span in rest))
    inputs = 2 * sum(x.nbytes for x in tree_leaves(batch))  # the next micro-batch's arrive early
    trained = [weight for weight in policy.parameters() if weight.requires_grad]
    gathered = [
        sum(weight.nbytes for weight in weights)
        for weights in matrices_of(shard_units(policy)).values()
    ]
    return Footprint(
        frozen=sum(x.nbytes for x in (*policy.parameters(), *policy.buffers()))
        - sum(weight.nbytes for weight in trained),
        trained=sum(weight.nbytes for weight in trained),
        copies=tally.most_copies,
        largest=max(weight.nbytes for weight in trained),
        root=sum(weight.nbytes for weight in trained) - sum(gathered),
        unit=max(gathered),
        gather=dtype.itemsize / 4,
        passing=policy.backbone.passing_bytes(dtype),
        sample=(inputs + max(before.most, later)) // SAMPLES,
        recomputed=(inputs + max(before.most, later - spared)) // SAMPLES,
    )


def fake_policy(
    backbone: BackboneConfig,
    head: HeadConfig,
    shapes: Shapes,
    dtype: torch.dtype,
    mode: FakeTensorMode,
) -> Policy:
    policy = hollow_policy(backbone, head, shapes)
    with faking(policy, mode):
        policy.place(torch.device("meta"), dtype)
    return policy.train()


def hollow_policy(backbone: BackboneConfig, head: HeadConfig, shapes: Shapes) -> Policy:
    """Its weights are on the meta device."""
    state, action = ([""] * width for width in shapes.widths)
    hollow = Hollow(**vars(backbone))
    hollow.init, hollow.gradient_checkpointing = "random", False
    with torch.random.fork_rng(devices=[]), init_empty_weights():
        return Policy(build_backbone(hollow), head, Direct([], [], state, action))


@contextmanager
def faking(model: nn.Module, mode: FakeTensorMode) -> Iterator[None]:
    """Makes the weights fake at its end. After that none can be moved, even to where it is."""
    buffers = {
        name: torch.zeros_like(x, device="cpu") if x.is_meta else x
        for name, x in model.named_buffers(remove_duplicate=False)
    }
    yield
    with mode:
        fakes = {
            x: nn.Parameter(torch.empty(x.shape, dtype=x.dtype), x.requires_grad)
            for x in model.parameters()
        }
    weights = {name: fakes[x] for name, x in model.named_parameters(remove_duplicate=False)}
    for path, tensor in (buffers | weights).items():
        layer, _, name = path.rpartition(".")
        setattr(model.get_submodule(layer), name, tensor)


def made_up_batch(policy: Policy, size: int, shapes: Shapes, repeats: int) -> Batch:
    chunk = (policy.head.config.horizon, shapes.widths[1])
    seen = size * len(policy.head.config.ages)
    return Batch(
        policy.backbone.prepare(*example(seen, shapes.images, shapes.tokens)),
        state=torch.zeros(seen, shapes.widths[0]),
        actions=torch.zeros(size, *chunk),
        valid=torch.ones(size, chunk[0], dtype=torch.bool),
        noise=torch.zeros(size, repeats, *chunk),
        time=torch.zeros(size, repeats),
    )


@contextmanager
def as_on_cuda() -> Iterator[None]:
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        _Rewrites(),
        catch_warnings(action="ignore"),
    ):
        yield


class _Rewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in WIDENED and torch.is_autocast_enabled("cpu"):
            if getattr(args[0], "dtype", None) == torch.bfloat16:
                args = (args[0].float(), *args[1:])
        elif name in ("__getitem__", "__setitem__"):
            # A fake tensor cannot count a mask, even a real one.
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if index and torch.is_tensor(index[0]) and index[0].dtype == torch.bool:
                args = (args[0], (*index[0].nonzero(as_tuple=True), *index[1:]), *args[2:])
        return func(*args, **kwargs or {})


class _Span(NamedTuple):
    """The activations of a tapped block, or of the work before or after one, in bytes."""

    live: int  # at its end
    most: int
    largest: int  # single tensor
    output: int


class Tally(TorchDispatchMode):
    """Counts live bytes: those made from weights alone apart from those that grow with a batch."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.live = self.most = self.largest = self.copies = self.most_copies = 0
        self.from_weights = {id(weight.untyped_storage()): True for weight in policy.parameters()}

    def end(self, spans: list[_Span], output: Any = ()) -> None:
        size = sum(x.nbytes for x in tree_leaves(output)[:1])
        spans.append(_Span(self.live, self.most, self.largest, size))
        self.most, self.largest = self.live, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        read = [id(x.untyped_storage()) for x in tree_leaves(args) if isinstance(x, Tensor)]
        fixed = bool(read) and all(self.from_weights.get(key) for key in read)
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            if id(storage) not in self.from_weights and id(storage) not in read:
                self.from_weights[id(storage)] = fixed
                self._count(fixed, storage.nbytes())
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        return result

    def _count(self, fixed: bool, size: int) -> None:
        if fixed:
            self.copies += size
            self.most_copies = max(self.most_copies, self.copies)
        else:
            self.live += size
            self.most, self.largest = max(self.most, self.live), max(self.largest, size)

    def _free(self, key: int, size: int) -> None:
        self._count(self.from_weights.pop(key), -size)
