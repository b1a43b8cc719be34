"""CUDA graphs for acting. One chunk is thousands of kernels, each shorter than its own launch.

A graph is kept only if it gives the eager result bit for bit, so it changes nothing but the time.
"""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

# Each set of shapes keeps room for its inputs and its output. Any beyond these limits run eagerly.
MOST_SHAPES, MOST_BYTES = 256, 2**30


class Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor
    weights: list[Tensor]  # so that no other tensor takes an address that it reads

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        for place, value in zip(self.inputs, inputs, strict=True):
            place.copy_(value)
        self.graph.replay()
        return self.output.clone()


class Replays:
    """Runs a method eagerly the first time that it meets some shapes, and as a graph after."""

    def __init__(self, methods: Iterable[tuple[nn.Module, str]], device: torch.device) -> None:
        self.methods, self.device = list(methods), device
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.seen: set[object] = set()
        self.graphs: dict[object, Graph | None] = {}  # None where a call cannot be replayed
        self.places: dict[object, tuple[list[Tensor], Tensor]] = {}  # shared by a stack's blocks
        self.held = 0  # bytes in those

    @contextmanager
    def active(self) -> Iterator[None]:
        own = [vars(module).get(name) for module, name in self.methods]
        for module, name in self.methods:
            vars(module)[name] = partial(self._call, module, getattr(module, name))
        try:
            with torch.cuda.device(self.device):
                yield
        finally:
            for (module, name), method in zip(self.methods, own, strict=True):
                if method is None:
                    del vars(module)[name]
                else:
                    vars(module)[name] = method

    def _call(self, module: nn.Module, method: Callable[..., Any], *args: Any, **named: Any) -> Any:
        inputs: list[Tensor] = []
        try:
            shapes = type(module), tuple(named), describe((args, tuple(named.values())), inputs)
        except TypeError:
            return method(*args, **named)
        steps = getattr(vars(module).get("config"), "euler_steps", None)  # which a user may change
        mode = module.training, torch.is_autocast_enabled("cuda"), steps
        key = module, mode, next(module.parameters()).data_ptr(), shapes
        if graph := self.graphs.get(key):
            return graph(inputs)
        output = method(*args, **named)
        if key in self.seen and key not in self.graphs:
            self.graphs[key] = None
            if torch.is_tensor(output) and self._make_room(shapes, inputs, output):
                places = iter(self.places[shapes][0])
                args, named = tree_map_only(Tensor, lambda _: next(places), (args, named))
                graph = self._record(module, partial(method, *args, **named), *self.places[shapes])
                if graph and graph(inputs).equal(output):
                    self.graphs[key] = graph
                else:  # a pool ends with its last graph
                    self.pool = torch.cuda.graph_pool_handle()
        self.seen.add(key)
        return output

    def _make_room(self, shapes: object, inputs: list[Tensor], output: Tensor) -> bool:
        if shapes not in self.places:
            size = self.held + sum(x.nbytes for x in (*inputs, output))
            if len(self.places) == MOST_SHAPES or size > MOST_BYTES:
                return False
            self.places[shapes], self.held = ([x.clone() for x in inputs], output.clone()), size
        return True

    def _record(
        self, module: nn.Module, run: Callable[[], Tensor], inputs: list[Tensor], output: Tensor
    ) -> Graph | None:
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self.stream.wait_stream(current)
        with ExitStack() as undo:
            undo.callback(current.wait_stream, self.stream)
            undo.enter_context(torch.cuda.stream(self.stream))
            undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)  # a cached cast is freed when autocast ends
            if waits_for_device(run):  # which also sets the libraries up on this stream
                return None
            if gc.isenabled():  # freeing an earlier policy's graphs would spoil this one
                undo.callback(gc.enable)
                gc.disable()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            undo.callback(graph.capture_end)
            output.copy_(run())
        return Graph(graph, inputs, output, [weight.data for weight in module.parameters()])


def describe(value: Any, tensors: list[Tensor]) -> object:
    """All that a graph fixes about some arguments. Their tensors are added to `tensors`."""
    if isinstance(value, tuple):
        return tuple(describe(each, tensors) for each in value)
    if isinstance(value, Tensor) and not value.is_cpu:
        tensors.append(value)
        return value.shape, value.stride(), value.dtype
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError("a graph would miss a change in it")


def waits_for_device(run: Callable[[], object]) -> bool:
    """As a mixture of experts does to route its tokens. No graph can hold that."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return False
