"""Gives RoboTwin its motion planner, without an edit to its files."""

import sys
from contextlib import redirect_stderr
from functools import partialmethod
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from io import StringIO
from pathlib import Path
from typing import Any

from .faults import Faults
from .kinematic import KinematicPlanner


def use_curobo(faults: Faults) -> None:
    module, printed = _load_planners()
    if not hasattr(module, "CuroboPlanner"):
        reason = " ".join(printed.split("\n  ")[-1].splitlines()[1:])  # what ends the traceback
        raise ImportError(f"cuRobo, which eval.planner=kinematic avoids, does not load ({reason})")
    # RoboTwin takes any error in a batch, a full GPU too, for grasps that are out of reach.
    module.MotionGen.plan_batch = faults.watching(module.MotionGen.plan_batch)


def use_kinematic() -> None:
    """With raster images and no shadows, which a CPU draws a hundred times as fast."""
    sys.modules["curobo"] = None  # type: ignore[assignment]  # even where it is installed
    _load_planners()[0].CuroboPlanner = KinematicPlanner
    render = import_module("sapien").render
    render.set_camera_shader_dir("default")
    render.set_camera_shader_dir = lambda _: None  # each scene asks for ray tracing
    task = import_module("envs._base_task").Base_Task
    task.setup_scene = partialmethod(task.setup_scene, shadow=False)


def _load_planners() -> tuple[Any, str]:
    """The module ahead of its package, which fails without cuRobo, and the errors that it hid."""
    import_module("envs")
    spec = spec_from_file_location("envs.robot.planner", Path("envs/robot/planner.py").absolute())
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    with redirect_stderr(StringIO()) as printed:
        spec.loader.exec_module(module)
    return module, printed.getvalue()
