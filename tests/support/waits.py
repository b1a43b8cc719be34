"""Lists the calls that would make the host wait for a GPU, as if every tensor were on one."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

READS = {
    *("item", "tolist", "numpy", "cpu", "equal", "allclose", "__array__", "__contains__"),
    *("__bool__", "__int__", "__float__", "__index__"),
    *("nonzero", "argwhere", "masked_select", "masked_scatter", "masked_scatter_", "bincount"),
    *("unique", "unique_consecutive", "repeat_interleave"),
}


class Waits(TorchFunctionMode):
    def __init__(self, on_host):
        super().__init__()
        self.found, self.on_host = [], {id(x) for x in on_host}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("__getitem__", "__setitem__"):
            waits = any(getattr(x, "dtype", None) == torch.bool for x in tree_leaves(args[1]))
        elif name in ("tensor", "as_tensor"):
            waits = "device" in kwargs and not torch.is_tensor(args[0])
        elif name == "to" and id(args[0]) in self.on_host:
            self.found += [] if kwargs.get("non_blocking") else ["blocking copy"]
            return func(*args, **kwargs).clone()
        elif name in ("arange", "where"):
            waits = any(map(torch.is_tensor, args)) if name == "arange" else len(args) == 1
        else:
            waits = name in READS
        self.found += [name] * waits
        return func(*args, **kwargs)


@contextmanager
def waits(on_host=()):
    """The tensors `on_host` have yet to be copied to the GPU."""
    with Waits(on_host) as mode:
        yield mode.found
