"""Times a little of a condition's training and evaluation on this machine. Nothing is kept."""

import time
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count, islice
from statistics import fmean

import torch

from backbones import hub
from backbones.hardware import pick_device, pick_dtype
from backbones.taps import Taps
from envs.benchmark import Provenance, SimulatedBenchmark
from experiments.config.sections import EvalConfig
from experiments.data.collect import collect
from experiments.data.tap_cache import repays
from experiments.evaluation.episodes import plan_episodes, plan_tasks
from experiments.evaluation.rollouts import roll_out, simulators
from experiments.runs.integrity import pinned
from experiments.runtime.distributed import Ranks
from experiments.runtime.prefetch import load_ahead
from experiments.runtime.timing import seconds
from experiments.study.design import StudyCondition
from experiments.training.memory.choice import find_hardware
from experiments.training.schedule import positions
from experiments.training.train import make_objective, new_policy, plan_layout, read_data
from experiments.training.trainer import Trainer
from octap.console import say
from octap.errors import require
from policy.policy import Policy

SECONDS = 3  # that each piece of work is repeated for, after once to warm up


@dataclass(frozen=True)
class Cost:
    """In bytes, and in seconds on one device. None where it is not known."""

    policy: int | None = None
    copied: int = 0  # a backbone from a folder, which each policy holds but no checkpoint
    cache: int = 0
    caching: float = 0
    update: float | None = None
    episode: float | None = None
    trial: bool = False


def trial(condition: StudyCondition) -> Cost:
    require(condition.has_data, "a trial needs the dataset; name it with data.root=FOLDER")
    command, device = condition.train.config, pick_device(condition.train.config.device)
    for source in deepcopy(command.backbone).sources().values():
        hub.locate(source, weights=False)  # a wrong path fails before a long collection
    if condition.collect:
        collect(condition.collect)
    data, samples = read_data(command)
    dtype, hardware = pick_dtype(command.train.precision, device), find_hardware(device, Ranks())
    command = plan_layout(command, None, samples, dtype, hardware).applied(command)
    policy = new_policy(command, pinned(command.backbone, None), samples).place(device, dtype)
    cost = Cost(sum(value.nbytes for value in policy.own_weights().values()), trial=True)
    if isinstance(condition.benchmark, SimulatedBenchmark):
        say(f"Timing {condition.name}: one whole episode for each simulator")
        each = _episode(
            policy.eval(), condition.benchmark, condition.evaluate.config.eval, data.provenance
        )
        cost = replace(cost, episode=each)

    say(f"Timing {condition.name}: training")
    parts = command.train.parts(1)
    size = -(-command.train.batch_size // parts)
    one_part = replace(command, train=replace(command.train, batch_size=size, updates=1))
    objective = make_objective(one_part, policy, data, samples)
    if policy.backbone.frozen and not command.data.augment and repays(samples, command.train):

        @torch.no_grad()
        def encode() -> Taps:
            inputs = policy.backbone.prepare(
                *samples.observe([n % len(samples) for n in range(size)])
            )
            return Taps(*(x.cpu() for x in policy.encode(inputs)))

        taps = encode()
        if (cache := taps.states.nbytes * len(samples) // size) <= command.cache.max_gb * 1e9:
            cost = replace(cost, cache=cache, caching=_timed(encode) * len(samples) / size)
            objective.load.cached = lambda _: taps
    trainer = Trainer(objective, one_part.train, command.seed, Ranks())
    wanted = positions(one_part.train, Ranks(), count(1))
    with closing(load_ahead(objective.load, wanted, command.train.workers)) as stream:
        backward = _timed(lambda: trainer.backward(1, islice(stream, 1)))
    return replace(cost, update=parts * backward + _timed(lambda: trainer.apply(1)))


def _episode(
    policy: Policy, benchmark: SimulatedBenchmark, config: EvalConfig, trained: Provenance
) -> float:
    """An untrained policy runs to the step limit, so a good one takes less."""
    split, tasks = next(iter(plan_tasks(benchmark, config, trained).items()))
    with simulators(policy, benchmark, config) as workers:
        few = replace(config, splits=[split], tasks=tasks[:1], episodes=len(workers))
        episodes = plan_episodes(benchmark, few, trained)[split]
        start = time.perf_counter()
        for rollout in roll_out(policy, workers, episodes, config):
            require(not rollout.error, str(rollout.error))
        return (time.perf_counter() - start) / len(episodes)


def _timed(work: Callable[[], object]) -> float:
    seconds(work)
    times = [seconds(work)]
    while sum(times) < SECONDS:
        times.append(seconds(work))
    return fmean(times)
