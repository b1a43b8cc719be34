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

from octap.errors import first_line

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
    """Runs a method eagerly the first time that it meets some shapes, and as a graph after.

    Where one method calls others, they get graphs of their own only if it cannot have one.
    """

    def __init__(self, methods: Iterable[tuple[nn.Module, str]], device: torch.device) -> None:
        self.methods, self.device = list(methods), device
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.seen: set[object] = set()
        self.graphs: dict[object, Graph | None] = {}  # None where a call cannot be replayed
        self.places: dict[object, tuple[list[Tensor], Tensor]] = {}  # shared by a stack's blocks
        self.held = 0  # bytes in those
        self.within = False  # a method that may yet become a graph
        self.steps: tuple[object, ...] = ()

    @contextmanager
    def active(self) -> Iterator[None]:
        configs = (vars(module).get("config") for module, _ in self.methods)
        self.steps = tuple(getattr(c, "euler_steps", None) for c in configs)  # a user may change it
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
        if self.within:
            return method(*args, **named)
        inputs: list[Tensor] = []
        try:
            shapes = type(module), tuple(named), describe((args, tuple(named.values())), inputs)
        except TypeError:
            return method(*args, **named)
        mode = module.training, torch.is_autocast_enabled("cuda"), self.steps
        key = module, mode, next(module.parameters()).data_ptr(), shapes
        if key in self.graphs:
            graph = self.graphs[key]
            return graph(inputs) if graph else method(*args, **named)
        self.within = True
        try:
            output = method(*args, **named)
            if key in self.seen:
                self.graphs[key] = None
                if torch.is_tensor(output) and self._make_room(shapes, inputs, output):
                    places = iter(self.places[shapes][0])
                    args, named = tree_map_only(Tensor, lambda _: next(places), (args, named))
                    run = partial(method, *args, **named)
                    self.graphs[key] = self._checked(module, run, shapes, inputs, output)
        finally:
            self.within = False
        self.seen.add(key)
        return output

    def _checked(
        self,
        module: nn.Module,
        run: Callable[[], Tensor],
        shapes: object,
        inputs: list[Tensor],
        expected: Tensor,
    ) -> Graph | None:
        try:
            graph = self._record(module, run, *self.places[shapes])
            if graph and graph(inputs).equal(expected):
                return graph
        except RuntimeError as error:
            name = type(module).__name__
            warnings.warn(f"{name} runs without a CUDA graph: {first_line(error)}", stacklevel=1)
        self.pool = torch.cuda.graph_pool_handle()  # a pool ends with its last graph
        return None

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
        weights = [x.data for x in (*module.parameters(), *module.buffers())]
        return Graph(graph, inputs, output, weights)


def describe(value: Any, tensors: list[Tensor]) -> object:
    """All that a graph fixes about some arguments. Their tensors are added to `tensors`."""
    if type(value) is dict:
        return tuple(value), describe(tuple(value.values()), tensors)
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
