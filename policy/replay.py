"""CUDA graphs for acting. One chunk is thousands of kernels, each shorter than its own launch.

A graph is kept only if it gives the eager result bit for bit, so it changes nothing but the time.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

MOST_SHAPES = 256  # each keeps room for its inputs and its output
MOST_VALUES = 2**21  # in an input; beyond that the kernels take longer than their launches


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
        key = module, module.training, next(module.parameters()).data_ptr(), shapes
        if graph := self.graphs.get(key):
            return graph(inputs)
        output = method(*args, **named)
        room = shapes in self.places or len(self.places) < MOST_SHAPES
        if room and key in self.seen and key not in self.graphs:
            self.graphs[key] = None
            if torch.is_tensor(output):
                if shapes not in self.places:
                    self.places[shapes] = [x.clone() for x in inputs], output.clone()
                places = iter(self.places[shapes][0])
                args, named = tree_map_only(Tensor, lambda _: next(places), (args, named))
                graph = self._record(module, partial(method, *args, **named), *self.places[shapes])
                self.graphs[key] = graph if graph and graph(inputs).equal(output) else None
        self.seen.add(key)
        return output

    def _record(
        self, module: nn.Module, run: Callable[[], Tensor], inputs: list[Tensor], output: Tensor
    ) -> Graph | None:
        graph, cached = torch.cuda.CUDAGraph(), torch.is_autocast_cache_enabled()
        self.stream.wait_stream(torch.cuda.current_stream())
        torch.set_autocast_cache_enabled(False)  # a cached cast is freed when autocast ends
        try:
            with torch.cuda.stream(self.stream):
                if waits_for_device(run):  # which also sets the libraries up on this stream
                    return None
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    output.copy_(run())
                finally:
                    graph.capture_end()
        finally:
            torch.set_autocast_cache_enabled(cached)
            torch.cuda.current_stream().wait_stream(self.stream)
        return Graph(graph, inputs, output, [weight.data for weight in module.parameters()])


def describe(value: Any, tensors: list[Tensor]) -> object:
    """All that a graph fixes about some arguments. Their tensors are added to `tensors`."""
    if isinstance(value, tuple):
        return tuple(describe(each, tensors) for each in value)
    if isinstance(value, Tensor) and not value.is_cpu and value.numel() <= MOST_VALUES:
        tensors.append(value)
        return value.shape, value.dtype
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError("a graph would miss a change in it, or gain nothing")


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
