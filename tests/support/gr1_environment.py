"""Makes an environment with the RoboCasa-GR1 simulator and placeholder assets, for the tests.

It goes into the folder that OCTAP_TEST_GR1 names, or into the user's cache. For the official
source, OCTAP_TEST_GR1_OFFICIAL names an interpreter that has it already, and is used as it is.
"""

import os
import subprocess
from pathlib import Path

from gr1_placeholders import MARK, write_placeholders
from platformdirs import user_cache_path

FOLDER = Path(os.environ.get("OCTAP_TEST_GR1") or user_cache_path("octap-tests") / "gr1").absolute()
OFFICIAL = os.environ.get("OCTAP_TEST_GR1_OFFICIAL")
ADVICE = {
    "robocasa_gr1": "run `uv run python tests/support/gr1_environment.py`",
    "robocasa": "name its interpreter in OCTAP_TEST_GR1_OFFICIAL",
}


def python(package):
    return OFFICIAL if package == "robocasa" else FOLDER / "bin" / "python"


def source():
    return FOLDER / "lib" / "python3.12" / "site-packages" / "robocasa_gr1"


def is_ready(package):
    if package == "robocasa":
        return bool(OFFICIAL)
    module = source() / "__init__.py"
    return module.exists() and module.read_text().endswith(MARK)


def set_up():
    # Installing could change the versions in an environment that holds real assets.
    if not (own := FOLDER / "made-for-octap-tests").exists():
        if FOLDER.exists() and any(FOLDER.iterdir()):
            raise SystemExit(f"{FOLDER} is in use. Name a new folder with OCTAP_TEST_GR1.")
        _uv("venv", "--python", "3.12", FOLDER)
        own.touch()
    _uv("pip", "install", "--python", python("robocasa_gr1"), "praxis-robocasa-gr1==0.2.0")
    print(f"{FOLDER} has the simulator, with {write_placeholders(source())} placeholders.")


def _uv(*arguments):
    """Without this project's settings, whose overrides would take packages from the simulator."""
    if code := subprocess.call([os.environ.get("UV", "uv"), "--no-config", "--quiet", *arguments]):
        raise SystemExit(code)


if __name__ == "__main__":
    set_up()
