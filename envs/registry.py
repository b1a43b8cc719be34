"""The benchmarks, by name."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from envs.benchmark import Benchmark
from envs.custom import Custom
from envs.gym.benchmark import Gym
from envs.metaworld.benchmark import MetaWorld
from envs.robocasa_gr1.benchmark import RobocasaGr1
from envs.robotwin.benchmark import RoboTwin
from envs.tabletop.benchmark import Tabletop
from octap.errors import naming, require

ENTRY_POINTS = "octap.benchmarks"
BENCHMARKS: dict[str, Any] = {
    kind.name: kind for kind in (Tabletop, RoboTwin, RobocasaGr1, MetaWorld, Gym, Custom)
}


@cache
def plugins() -> dict[str, EntryPoint]:
    """Those that installed packages offer. No other name is ever imported."""
    found = entry_points(group=ENTRY_POINTS)
    return {point.name: point for point in found if point.name not in BENCHMARKS}


def kind_of(name: str) -> Any:
    """A benchmark's class, or None."""
    if name not in plugins():
        return BENCHMARKS.get(name)
    with naming(f"cannot load the benchmark '{name}'", (ImportError, AttributeError)):
        kind = plugins()[name].load()
    require(
        is_dataclass(kind)
        and isinstance(kind, type)
        and issubclass(kind, Benchmark)
        and kind.name == name,
        f"{plugins()[name].value} must be a dataclass that extends Benchmark, with name = '{name}'",
    )
    return kind


def get_benchmark(settings: Mapping[str, Any]) -> Benchmark:
    """From its `name` and its options, of which those that are None are not given."""
    options = {key: value for key, value in settings.items() if value is not None}
    name = options.pop("name")
    known = ", ".join([*BENCHMARKS, *plugins()])
    require(kind := kind_of(name), f"unknown benchmark '{name}'; known: {known}")
    own = {entry.name for entry in fields(kind)}
    for key in options:
        require(key in own, f"benchmark.{key} does nothing on {name}")
    benchmark: Benchmark = kind(**options)
    return benchmark
