"""The RoboTwin adapter. It runs under the simulator's Python, and imports nothing of Octap's."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def make_simulator(root: str, poses: bool) -> Any:
    """`root` is RoboTwin's checkout, or the assets of the rlinf-robotwin-runtime package."""
    os.chdir(root)  # the checkout finds its files from here, and the package through ASSETS_PATH
    os.environ["ASSETS_PATH"] = root
    if Path("envs/_base_task.py").is_file():
        sys.path[:0] = [root, str(Path(root, "description", "utils"))]
        package, words = "envs", "generate_episode_instructions"
    elif find_spec("robotwin"):
        package, words = "robotwin.envs", "robotwin.description.instructions"
    else:
        raise ImportError(
            f"{root} is not a RoboTwin checkout, and {sys.executable} has no robotwin package. "
            "See docs/benchmarks.md, and name the simulator's interpreter with eval.python=PATH."
        )
    import_module(f"{package}._base_task")  # a missing library fails here, and not in an episode
    configs = Path(import_module(f"{package}._GLOBAL_CONFIGS").CONFIGS_PATH)
    from .simulator import Simulator

    return Simulator(package, configs, import_module(words).generate_episode_descriptions, poses)
