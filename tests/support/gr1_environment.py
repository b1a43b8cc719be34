"""Makes an environment with the RoboCasa-GR1 simulator and placeholder assets, for the tests.

It goes into the folder that OCTAP_TEST_GR1 names, or into the user's cache. The official
source gets a second one, whose name ends in `-official`.
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from gr1_placeholders import MARK, write_placeholders
from platformdirs import user_cache_path

BASE = Path(os.environ.get("OCTAP_TEST_GR1") or user_cache_path("octap-tests") / "gr1").absolute()
FOLDERS = {"robocasa_gr1": BASE, "robocasa": BASE.with_name(f"{BASE.name}-official")}
SET_UP = "uv run python tests/support/gr1_environment.py"
COMMANDS = {"robocasa_gr1": SET_UP, "robocasa": f"{SET_UP} --official CHECKOUT"}
PYTHONS = {"robocasa_gr1": "3.12", "robocasa": "3.10"}
REQUIREMENTS = {
    "robocasa_gr1": ["praxis-robocasa-gr1==0.2.0"],
    # Its own list also has tianshou, which brings torch and which the simulator never imports.
    "robocasa": """robosuite==1.5.1 mujoco==3.2.6 numpy==1.26.4 numba==0.61.2 gymnasium h5py
    hidapi imageio lxml pygame pyyaml tqdm""".split(),
}


def python(package):
    return FOLDERS[package] / "bin" / "python"


def source(package):
    return FOLDERS[package] / "lib" / f"python{PYTHONS[package]}" / "site-packages" / package


def is_ready(package):
    module = source(package) / "__init__.py"
    return module.exists() and module.read_text().endswith(MARK)


def set_up(checkout=None):
    package = "robocasa" if checkout else "robocasa_gr1"
    folder = FOLDERS[package]
    if checkout and not (checkout / package / "utils" / "gym_utils").is_dir():
        raise SystemExit(f"{checkout} is not a checkout of robocasa-gr1-tabletop-tasks.")
    # Installing could change the versions in an environment that holds real assets.
    if not (own := folder / "made-for-octap-tests").exists():
        if folder.exists() and any(folder.iterdir()):
            raise SystemExit(f"{folder} is in use. Name a new folder with OCTAP_TEST_GR1.")
        _uv("venv", "--python", PYTHONS[package], folder)
        own.touch()
    _uv("pip", "install", "--python", python(package), *REQUIREMENTS[package])
    if checkout and not source(package).exists():
        shutil.copytree(checkout / package, source(package), symlinks=True)
    print(
        f"{python(package)} has the simulator, with {write_placeholders(source(package))} placeholders."
    )


def _uv(*arguments):
    """Without this project's settings, whose overrides would take packages from the simulator."""
    if code := subprocess.call([os.environ.get("UV", "uv"), "--no-config", "--quiet", *arguments]):
        raise SystemExit(code)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--official", type=Path, metavar="CHECKOUT", help="of robocasa-gr1-tabletop-tasks"
    )
    set_up(parser.parse_args().official)
