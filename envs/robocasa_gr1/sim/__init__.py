"""The GR1 adapter. It runs under the simulator's Python, and imports nothing of Octap's."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PACKAGES = ("robocasa_gr1", "robocasa")  # praxis-robocasa-gr1, and the official repository
PACKS = {  # and what only the download brings to each
    "textures": "**/*.png",
    "fixtures": "**/*.obj",
    "objects/objaverse": "**/model.xml",
    "objects/sketchfab": "**/model.xml",
    "objects/lightwheel": "**/model.xml",
}
INSTALL = "Install it as docs/benchmarks.md says, and name its interpreter with eval.python=PATH."


def make_simulator(width: int, groups: dict[str, list[int]], stock: bool = False) -> Any:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    package, folder = _find_package()
    _require_assets(package, folder / "models" / "assets")
    try:
        import_module(f"{package}.utils.gym_utils")  # registers the tasks
    except (AssertionError, ImportError) as error:  # it asserts the versions of its libraries
        raise ImportError(f"{sys.executable} cannot import {package}: {error}\n{INSTALL}") from None
    from .simulator import Simulator
    from .stock import Stock

    return Stock() if stock else Simulator(package, width, groups)


def _find_package() -> tuple[str, Path]:
    for package in PACKAGES:
        if (found := find_spec(package)) and found.origin:
            folder = Path(found.origin).parent
            if (folder / "environments" / "tabletop").is_dir():
                return package, folder
            raise ImportError(f"{folder} is a RoboCasa without the GR1 tasks. {INSTALL}")
    raise ImportError(f"{sys.executable} has no GR1 simulator ({' or '.join(PACKAGES)}). {INSTALL}")


def _require_assets(package: str, assets: Path) -> None:
    """Each pack is looked for, since the download script carries on after one has failed."""
    if missing := [pack for pack, files in PACKS.items() if not any((assets / pack).glob(files))]:
        raise ImportError(
            f"{assets} lacks the packs {', '.join(missing)}. Download them with "
            f"`{sys.executable} -m {package}.scripts.download_tabletop_assets -y`."
        )
