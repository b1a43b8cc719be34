"""The tabletop simulator.

A worker process loads this folder by path, possibly under Python 3.10 with NumPy 1.26. So it
uses relative imports only, and nothing else of Octap's.
"""

import os
import sys
from typing import Any


def make_simulator(image_size: int, stock: bool = False) -> Any:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")  # needs no screen; read when mujoco is imported
    if stock:
        os.environ.pop("LP_NUM_THREADS", None)  # it runs alone, so Mesa may have every core
    _check_graphics()
    from .simulator import Simulator
    from .stock import Stock

    return (Stock if stock else Simulator)(image_size)


def _check_graphics() -> None:
    try:
        import mujoco

        mujoco.GLContext(1, 1).free()
    except ModuleNotFoundError:
        raise
    except Exception as error:  # PyOpenGL reports a missing library in several ways
        raise ImportError(
            f"OpenGL is not working ({type(error).__name__}: {error})\n"
            "Install it: `apt install libegl1 libgl1 libgl1-mesa-dri` on Debian or Ubuntu, "
            "`dnf install mesa-libEGL mesa-libGL mesa-dri-drivers` on Fedora or RHEL."
        ) from error
