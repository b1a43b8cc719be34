"""The RoboTwin adapter. It runs under the simulator's Python, and imports nothing of Octap's."""

import glob
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

ADVICE = "See docs/benchmarks.md, and name the simulator's interpreter with eval.python=PATH."


def make_simulator(root: str, poses: bool, planner: str) -> Any:
    os.chdir(root)  # it finds its files from here
    sys.path[:0] = [root, str(Path(root, "description", "utils"))]
    _sort_file_lists()
    try:
        from .faults import Faults
        from .planners import use_curobo, use_kinematic
        from .simulator import Simulator

        faults = Faults()
        if planner == "kinematic":
            use_kinematic()
        else:
            use_curobo(faults)
        words = import_module("generate_episode_instructions")
        return Simulator(words.generate_episode_descriptions, poses, faults)
    except ImportError as error:
        raise ImportError(f"{error} in {sys.executable}. {ADVICE}") from error
    except (OSError, ValueError) as error:  # the checkout reads assets as it is imported
        raise ImportError(f"{error} (under {root})") from error  # shown without a traceback


def _sort_file_lists() -> None:
    """Five tasks draw their object from a `glob`, whose order differs from one disk to the next."""
    unsorted = glob.glob

    def in_order(*arguments: Any, **options: Any) -> list[Any]:
        return sorted(unsorted(*arguments, **options))

    glob.glob = in_order
