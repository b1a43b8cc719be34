"""Times a policy against its baseline, acting or training, once their outputs have agreed."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from backbones import hardware
from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.packing import has_int8
from backbones.taps import Taps
from experiments.bench.peak import bfloat16_may_win, counting, floor
from experiments.bench.plain_policy import PlainPolicy, PlainTrainer
from experiments.bench.table import Measured
from experiments.config.commands import TrainCommand
from experiments.data.tap_cache import cached_taps
from experiments.runtime.closeness import relative_error
from experiments.runtime.distributed import Ranks
from experiments.runtime.prefetch import load_ahead
from experiments.runtime.timing import race
from experiments.training.actions.batches import Batches
from experiments.training.actions.objective import ActionObjective
from experiments.training.schedule import positions
from experiments.training.train import make_objective, new_policy, policy_on, read_data
from experiments.training.trainer import Trainer
from octap.errors import require
from policy.policy import Policy

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.02}


class Work(NamedTuple):
    step: Callable[[], Any]  # returns the outputs to compare
    model: torch.nn.Module


def require_close(what: str, ours: Any, theirs: Any, dtype: torch.dtype) -> None:
    gap = relative_error(ours, theirs)
    require(gap < TOLERANCE[dtype], f"Octap and the baseline differ in {what}, by {gap:.2%}")


class GivenTaps(Backbone):
    """Does no work, so that a policy's time is its head's."""

    def __init__(self, config: BackboneConfig, batch: int, length: int, width: int) -> None:
        super().__init__(config)
        self.width = width
        mask = torch.arange(length) < length - torch.arange(batch)[:, None]
        self.inputs = {"states": torch.randn(batch, config.taps, length, width), "mask": mask}
        self.prepare = self._given

    def _given(self, _images: np.ndarray, _instructions: Sequence[str]) -> dict[str, Tensor]:
        return self.inputs

    def blocks(self) -> nn.ModuleList:
        return nn.ModuleList()

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        return Taps(**inputs)


class Contest:
    """The policy that `command` would train. With `given`, its backbone does no work."""

    def __init__(self, command: TrainCommand, given: GivenTaps | None = None) -> None:
        self.device, self.dtype = hardware.pick(command.device, command.train.precision)
        self.command, self.given = command, given
        self.data, self.samples = read_data(command)

    def sample(self, batch: int, rounds: int, lossy: bool = True) -> Measured:
        """Observations to chunks. Each side's way is its fastest that stays near float32."""
        images, instructions = self.samples.observe(range(batch))
        states = self.samples.chunks(range(batch), 1)[0]
        observations = [
            {"images": {"camera": views[0]}, "state": state, "instruction": text}
            for views, state, text in zip(images, states, instructions, strict=True)
        ]

        def act(side: Policy | PlainPolicy) -> np.ndarray:
            return side.act_batch(observations, [np.random.default_rng(n) for n in range(batch)])

        def fastest(ways: Mapping[str, Callable[[], Any]]) -> tuple[str, Any]:
            found: tuple[float, str, Any] | None = None
            for name, build in ways.items():
                side = build()
                for _ in range(3 if self.device.type == "cuda" else 1):  # the third is a replay
                    gap = relative_error(act(side), exact)
                require(
                    name != "float32" or gap < TOLERANCE[torch.float32],
                    f"Octap and the baseline differ in their actions, by {gap:.2%}",
                )
                [time] = race(-(-rounds // 3), partial(act, side)) if len(ways) > 1 else [0]
                if gap < TOLERANCE[torch.bfloat16] and (not found or time < found[0]):
                    found = time, name + f" ({gap:.2%} off float32)" * (name != "float32"), side
            assert found
            return found[1:]

        def theirs(dtype: torch.dtype, casts: bool = False) -> PlainPolicy:
            return self._plain(self._policy(), dtype).for_acting(casts)

        def ours(dtype: torch.dtype) -> Policy:
            return self._policy().for_acting(self.device, dtype)

        policy = self._policy().requires_grad_(False).eval().place(self.device, torch.float32)
        with counting(policy) as counter:
            exact = act(policy)
        del policy
        dtypes = [torch.float32] + [torch.bfloat16] * (lossy and bfloat16_may_win(self.device))
        stock = {hardware.precision_name(dtype): partial(theirs, dtype) for dtype in dtypes}
        stock |= {"autocast": partial(theirs, dtypes[1], True)} if dtypes[1:] else {}
        dtypes += [torch.int8] * (lossy and self.device.type == "cpu" and has_int8())
        own = {hardware.precision_name(dtype): partial(ours, dtype) for dtype in dtypes}
        (usual, plain), (chosen, policy) = fastest(stock), fastest(own)
        baseline, octap = race(rounds, lambda: act(plain), lambda: act(policy))
        limit = floor(counter.get_total_flops(), self.device, policy.precision)
        if policy.replays:
            limit += f"; {sum(map(bool, policy.replays.graphs.values()))} CUDA graphs"
        return self._row(baseline, octap, note=f"baseline in {usual}, Octap in {chosen}; {limit}")

    def update(self, rounds: int, cached: bool = False) -> Measured:
        """One side after the other, since a device may have room for only one."""
        policy = self._policy().place(self.device, self.dtype)
        contents = {"data.root": "", "backbone": ""}  # the cache is a scratch folder's
        taps = cached_taps(policy, self.samples, contents, self.command) if cached else None
        objective = make_objective(self.command, policy, self.data, self.samples, taps)
        batches = objective.load
        with _trained(objective) as work:
            found, ours = _time(work, rounds)
            memory = _peak_memory(work.step, self.device)
            with counting(policy) as counter:
                work.step()
        del policy, objective, work
        gc.collect()
        with _plainly_trained(self._plain(self._policy(), self.dtype), batches) as work:
            expected, theirs = _time(work, rounds)
            memory += _peak_memory(work.step, self.device)
        for what, *pair in zip(("the loss", "the gradient's norm"), found, expected, strict=True):
            require_close(what, pair[0], pair[1], self.dtype)
        notes = ["both in float32" if self.dtype == torch.float32 else "both under autocast"]
        notes += [floor(counter.get_total_flops(), self.device, self.dtype)]
        notes += ["{:.1f} GB against {:.1f}".format(*memory)] if memory else []
        return self._row(theirs, ours, note="; ".join(notes))

    def _policy(self) -> Policy:
        """The same each time. It is built on the device, where drawing weights is quickest."""
        with self.device:
            if self.given is None:
                return new_policy(self.command, self.command.backbone, self.samples)
            return policy_on(self.given, self.command, self.samples)

    def _plain(self, like: Policy, dtype: torch.dtype) -> PlainPolicy:
        with self.device:
            return PlainPolicy(like, dtype).to(self.device)

    def _row(self, baseline: float, octap: float, note: str) -> Measured:
        return Measured(1000 * baseline, 1000 * octap, "ms", f"{self.device.type}; {note}")


def _time(work: Work, rounds: int) -> tuple[Any, float]:
    """The warm-up gives the outputs. It has no dropout, whose draws differ between the sides."""
    work.model.eval()
    outputs = work.step()
    work.model.train()
    if torch.cuda.is_initialized():
        work.step()  # with dropout, blocks are compiled anew
    return outputs, race(rounds, work.step)[0]


@contextmanager
def _trained(objective: ActionObjective) -> Iterator[Work]:
    trainer = Trainer(objective, objective.load.train, objective.load.seed, Ranks())
    before = trainer.trained[0].detach().clone()
    with closing(trainer.steps()) as steps:
        yield Work(lambda: next(steps)[1:3], objective.model)
    require(not trainer.trained[0].equal(before), "Octap's updates did not change its weights")


@contextmanager
def _plainly_trained(plain: PlainPolicy, batches: Batches) -> Iterator[Work]:
    gc.collect()  # the policy that it was copied from
    trainer, stock = (
        PlainTrainer(plain, batches.train),
        replace(batches, prepare=plain.backbone.prepare),
    )

    def step() -> tuple[float, float]:
        batch: Any = next(stream)
        if isinstance(batch.inputs, Taps):
            states, mask = (x.to(plain.device) for x in batch.inputs)
            return trainer.update(list(states.unbind(1)), mask, batch)
        with plain.autocast():
            taps = plain.taps(batch.inputs)
        return trainer.update(*taps, batch)

    wanted = positions(batches.train, Ranks(), count(1))
    with closing(load_ahead(stock, wanted, batches.train.workers)) as stream:
        yield Work(step, plain.head)


def _peak_memory(work: Callable[[], object], device: torch.device) -> list[float]:
    """In GB, on a GPU."""
    if device.type != "cuda":
        return []
    torch.cuda.reset_peak_memory_stats(device)
    work()
    return [torch.cuda.max_memory_allocated(device) / 1e9]
