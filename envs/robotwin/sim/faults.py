"""Tells a failure of RoboTwin's expert from a fault of the installation, which it reports alike.

A rejected seed is stored, and changes the episodes of every later run. So only the expert's own
failure may reject one.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import Any

LOADERS = ("create_actor", "create_obj", "create_glb", "create_sapien_urdf_obj")
# PyTorch, Warp and SAPIEN raise a plain RuntimeError when the GPU fails them.
GPU_FAULT = re.compile("cuda|cublas|cudnn|cusolver|vk::|vulkan|oidn|memory|buffer|device", re.I)


class Faults:
    """Made before RoboTwin's tasks are imported, since each takes its own copy of the loaders."""

    def __init__(self) -> None:
        self.hidden: list[Exception] = []  # of the machine, which RoboTwin caught
        self.undescribed: list[str] = []  # objects that it loaded without their grasp points
        utils = import_module("envs.utils")
        self.unstable = utils.UnStableError
        for name in LOADERS:
            checked = self._checked(loader := getattr(utils, name))
            for key, module in list(sys.modules.items()):
                if key.partition(".")[0] == "envs" and getattr(module, name, None) is loader:
                    setattr(module, name, checked)

    def forget(self) -> None:
        self.hidden, self.undescribed = [], []

    def watching(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def watched(*arguments: Any, **options: Any) -> Any:
            try:
                return call(*arguments, **options)
            except Exception as error:
                self.hidden += [error] * _is_the_machines(error)
                raise

        return watched

    def is_unplayable(self, error: Exception) -> bool:
        """Whether a seed's objects fell over, or found no room: two tasks then raise a string."""
        return isinstance(error, self.unstable) or "must derive from BaseException" in str(error)

    def blame(self, error: Exception | None) -> None:
        """After the expert's run, with what it raised. Returns only if the outcome is its own."""
        if self.hidden:
            raise self.hidden[0]
        if error and _is_the_machines(error):
            raise error
        if error and self.undescribed:
            raise OSError(f"cannot read the model_data of {self.undescribed[0]}") from error

    def _checked(self, loader: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(loader)
        def checked(*arguments: Any, **options: Any) -> Any:
            given = signature(loader).bind(*arguments, **options).arguments
            number = given.get("model_id", given.get("modelid"))
            name = f"assets/objects/{given['modelname']}"
            name += "" if number is None else f", model {number}"
            # RoboTwin would go on without the object, or leave it out of the clutter.
            if (actor := loader(*arguments, **options)) is None:
                raise FileNotFoundError(f"there is no mesh for {name}; unpack the assets again")
            self.undescribed += [name] * (actor.config is None)
            return actor

        return checked


def _is_the_machines(error: Exception) -> bool:
    of_the_gpu = isinstance(error, RuntimeError) and GPU_FAULT.search(str(error))
    return bool(of_the_gpu) or isinstance(error, ImportError | MemoryError | OSError)
