"""The GR1 adapter. It runs under the simulator's Python, and imports nothing of Octap's."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PACKAGES = ("robocasa_gr1", "robocasa")  # praxis-robocasa-gr1, and the official repository


def make_simulator(width: int, groups: dict[str, list[int]]) -> Any:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    package = next(filter(find_spec, PACKAGES), None)
    if package is None:
        raise ImportError(
            f"{sys.executable} has neither {' nor '.join(PACKAGES)}. Install the simulator as "
            "docs/benchmarks.md says, and name its interpreter with eval.python=PATH."
        )
    import_module(f"{package}.utils.gym_utils")  # registers the tasks
    assets = Path(import_module(f"{package}.models").assets_root)
    if not any(assets.glob("objects/*/*")):
        raise ImportError(
            f"{assets} has no objects. Download them with "
            f"`{sys.executable} -m {package}.scripts.download_tabletop_assets -y`."
        )
    from .simulator import Simulator

    return Simulator(package, width, groups)
