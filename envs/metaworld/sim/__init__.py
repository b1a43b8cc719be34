"""The Meta-World adapter. It runs under the simulator's Python, and imports nothing of Octap's."""

import os
import sys
from importlib.metadata import version
from typing import Any

INSTALL = "Install it as docs/benchmarks.md says, and name its interpreter with eval.python=PATH."


def make_simulator(side: int) -> Any:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        found = version("metaworld")
    except ImportError:
        raise ImportError(f"{sys.executable} has no Meta-World. {INSTALL}") from None
    if not found.startswith("3."):
        raise ImportError(f"Meta-World {found} lacks the v3 tasks. {INSTALL}")
    from .simulator import Simulator

    return Simulator(side, found)
