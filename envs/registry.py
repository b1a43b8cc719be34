"""The benchmarks, by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from envs.benchmark import Benchmark
from envs.custom import Custom
from envs.robocasa_gr1.benchmark import RobocasaGr1
from envs.robotwin.benchmark import RoboTwin
from envs.tabletop.benchmark import Tabletop
from octap.errors import require

BENCHMARKS: dict[str, Any] = {kind.name: kind for kind in (Tabletop, RoboTwin, RobocasaGr1, Custom)}


def get_benchmark(settings: Mapping[str, Any]) -> Benchmark:
    """From its `name` and its options, of which those that are None are not given."""
    options = {key: value for key, value in settings.items() if value is not None}
    name = options.pop("name")
    require(name in BENCHMARKS, f"unknown benchmark '{name}'; known: {', '.join(BENCHMARKS)}")
    own = {entry.name for entry in fields(BENCHMARKS[name])}
    for key in options:
        require(key in own, f"benchmark.{key} does nothing on {name}")
    benchmark: Benchmark = BENCHMARKS[name](**options)
    return benchmark
