"""The benchmarks, by name."""

from envs.benchmark import Benchmark
from envs.tabletop.benchmark import Tabletop
from octap.errors import require

BENCHMARKS: dict[str, type[Benchmark]] = {Tabletop.name: Tabletop}


def get_benchmark(name: str) -> Benchmark:
    require(name in BENCHMARKS, f"unknown benchmark '{name}'; known: {', '.join(BENCHMARKS)}")
    return BENCHMARKS[name]()
