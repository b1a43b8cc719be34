"""Imports Octap's other packages, whose common names a user's own code may shadow."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

PACKAGES = ("backbones", "conf", "envs", "experiments", "policy")


def import_own(module: str, needs: Iterable[str]) -> ModuleType:
    home = Path(__file__).resolve().parents[1]
    for package in needs:
        spec = find_spec(package)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / package:
            raise ImportError(
                f"{spec.origin} hides Octap's own '{package}' package. Rename it, or keep its "
                "folder off Python's path (PYTHONSAFEPATH=1 leaves out the script's folder)."
            )
    return import_module(module)
