"""Steps a second in the GR1 simulator, against its own Gym wrapper."""

from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from envs.robocasa_gr1.benchmark import GROUPS, WIDTH, RobocasaGr1
from envs.workers import Worker
from experiments.bench.table import Measured, NotMeasured
from experiments.config.commands import BenchCommand
from experiments.config.sections import installation
from experiments.runtime.timing import race
from octap.errors import require

CHUNK = 16
VIEW = "video.ego_view_bg_crop_pad_res256_freq20"


def eval_gr1(command: BenchCommand) -> Measured:
    if not command.eval.python:
        raise NotMeasured("name the GR1 simulator's interpreter with eval.python=PATH")
    benchmark, place = RobocasaGr1(), installation(command.eval)
    embodiment, episode = benchmark.trial(place, benchmark.tasks[0])
    spec = benchmark.simulator(embodiment, place)
    rounds, length = (1, 2) if command.quick else (3, CHUNK)
    with (
        closing(Worker(spec)) as ours,
        closing(Worker(replace(spec, options=spec.options | {"stock": True}))) as stock,
    ):
        for worker in (ours, stock):
            worker.send("reset", asdict(episode))
        found, expected = [ours.receive()], [stock.receive()]
        drift = np.random.default_rng(0).normal(0, 0.01, (rounds * length, WIDTH))
        path = found[0]["observation"]["state"] + drift.cumsum(0, np.float32)
        chunks = np.split(path, rounds)
        theirs, own = race(
            rounds,
            lambda: expected.append(stock.call("step", gym_actions(chunks[len(expected) - 1]))),
            lambda: found.append(ours.call("step", chunks[len(found) - 1])),
        )
        versions = ", ".join(f"{k} {v}" for k, v in (ours.versions or {}).items() if "casa" in k)
    for status, observation in zip(found, expected, strict=True):
        require(agree(status["observation"], observation), "the Gym wrapper saw something else")
    return Measured(length / theirs, length / own, "steps/s", f"{versions}; one thread each")


def gym_actions(chunk: np.ndarray) -> list[dict[str, np.ndarray]]:
    return [{f"action.{name}": row[a:b] for name, (a, b) in GROUPS.items()} for row in chunk]


def agree(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Whether the adapter's observation is the wrapper's, bit for bit."""
    pairs = [(ours["state"][a:b], theirs[f"state.{name}"]) for name, (a, b) in GROUPS.items()]
    pairs += [
        (ours["images"]["ego_view"], theirs[VIEW]),
        (ours["instruction"], theirs["annotation.human.coarse_action"]),
    ]
    return all(np.array_equal(*pair) for pair in pairs)
