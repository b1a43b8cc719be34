"""Times a policy against its baseline, acting or training, once their outputs have agreed."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from backbones import hardware
from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.taps import Taps
from experiments.bench.plain_policy import PlainPolicy, PlainTrainer
from experiments.bench.table import Measured
from experiments.config.commands import TrainCommand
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

    def sample(self, batch: int, rounds: int, figures: bool = False) -> Measured:
        """Observations to chunks. `figures` adds the rate of arithmetic and the peak memory."""
        policy = self._policy().requires_grad_(False).eval()
        plain = self._plain(policy).for_acting()
        images, instructions = self.samples.observe(range(batch))
        states = self.samples.chunks(range(batch), 1)[0]
        observations = [
            {"images": {"camera": views[0]}, "state": state, "instruction": text}
            for views, state, text in zip(images, states, instructions, strict=True)
        ]

        def act(side: Policy | PlainPolicy) -> np.ndarray:
            return side.act_batch(observations, [np.random.default_rng(n) for n in range(batch)])

        policy.place(self.device, self.dtype)
        *_, actions = (act(policy) for _ in range(3))  # on a GPU, the third is the first replay
        note = throughput(lambda: act(policy), policy) if figures else ""
        require_close("their actions", actions, act(plain), self.dtype)
        theirs, ours = race(rounds, lambda: act(plain), lambda: act(policy))
        return self._row(theirs, ours, note)

    def update(self, rounds: int, figures: bool = False) -> Measured:
        """One side after the other, since a device may have room for only one."""
        policy = self._policy().place(self.device, self.dtype)
        objective = make_objective(self.command, policy, self.data, self.samples)
        batches = objective.load
        with _trained(objective) as work:
            found, ours = _time(work, rounds)
            note = throughput(work.step, policy) if figures else ""
        del policy, objective, work
        gc.collect()
        with _plainly_trained(self._plain(self._policy()), batches) as work:
            expected, theirs = _time(work, rounds)
        for what, *pair in zip(("the loss", "the gradient's norm"), found, expected, strict=True):
            require_close(what, pair[0], pair[1], self.dtype)
        return self._row(theirs, ours, note)

    def _policy(self) -> Policy:
        """The same each time. It is built on the device, where drawing weights is quickest."""
        with self.device:
            if self.given is None:
                return new_policy(self.command, self.command.backbone, self.samples)
            return policy_on(self.given, self.command, self.samples)

    def _plain(self, like: Policy) -> PlainPolicy:
        with self.device:
            return PlainPolicy(like, self.dtype).to(self.device)

    def _row(self, baseline: float, octap: float, note: str) -> Measured:
        precision = f"both sides in {hardware.precision_name(self.dtype)}"
        notes = ", ".join(filter(None, (self.device.type, precision, note)))
        return Measured(1000 * baseline, 1000 * octap, "ms", notes)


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
        with plain.autocast():
            taps = plain.taps(batch.inputs)
        return trainer.update(*taps, batch)

    wanted = positions(batches.train, Ranks(), count(1))
    with closing(load_ahead(stock, wanted, batches.train.workers)) as stream:
        yield Work(step, plain.head)


def throughput(work: Callable[[], object], policy: Policy) -> str:
    """The peak is measured, as the rate of one large matrix product."""
    device, dtype = policy.device, policy.precision
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    [elapsed] = race(3, work)
    memory = f", {torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB at most" if on_gpu else ""
    replays, policy.replays = policy.replays, None  # the counter sees only eager work
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),  # torch 2.11 cannot count a fused kernel's shared keys
        FlopCounterMode(display=False) as counter,
    ):
        work()
    policy.replays = replays
    side = 8192 if on_gpu else 256
    square = torch.randn(side, side, device=device, dtype=dtype)
    peak = 2 * side**3 / race(9, lambda: square @ square)[0]
    share = counter.get_total_flops() / elapsed / peak
    return f"{share:.1%} of a measured peak of {peak / 1e12:.3g} TFLOP/s{memory}"
