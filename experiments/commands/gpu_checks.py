"""The checks of one backbone, with random weights, under the paper's head."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from backbones import hardware
from backbones.hardware import repeatable
from experiments.config.options import Job
from experiments.data.synthetic import INSTRUCTIONS, SIDE
from experiments.runtime.closeness import relative_error
from experiments.runtime.distributed import Ranks
from experiments.runtime.timing import race, seconds
from experiments.training import checkpoints
from experiments.training.actions.objective import ActionObjective
from experiments.training.memory.choice import DoesNotFit, capacity, choose
from experiments.training.memory.footprint import GB, Layout, Shapes
from experiments.training.memory.trace import measure
from experiments.training.train import make_objective, new_policy, read_data
from experiments.training.trainer import Trainer
from octap.errors import require

# How far bfloat16 may lie from float32, as a share of the norm. A gradient jumps wherever rounding
# carries a ReLU across zero; a wrong one is off by about its whole length.
TOLERANCE = {"taps": 0.05, "actions": 0.02, "loss": 0.02, "gradient": 0.25}
SHORT_RUN = 4  # updates, which are too few to be compiled


class Finding(NamedTuple):
    ok: bool
    detail: str
    figures: dict[str, Any]


class Subject:
    def __init__(self, run: AbstractContextManager[Job[Any]]) -> None:
        self.run, self.scratch = run, ExitStack()

    def checks(self) -> list[Callable[[], Finding]]:
        return [self.agreement, self.chunk, self.resume, self.update, self.long_run]

    def build(self) -> Finding:
        command = self.scratch.enter_context(self.run).config
        self.device, self.dtype = hardware.pick(command.device, command.train.precision)
        self.on_gpu = self.device.type == "cuda"
        self.data, self.samples = read_data(command)
        try:
            self._lay_out(command)
        except DoesNotFit:  # it takes several GPUs to fine-tune whole
            self._lay_out(replace(command, backbone=replace(command.backbone, mode="lora")))
        with self.device:  # a CPU would take a minute to draw the weights
            self.policy = new_policy(self.command, self.command.backbone, self.samples)
        self.trained = [weight for weight in self.policy.parameters() if weight.requires_grad]
        first = self.policy.backbone.blocks()[0].parameters()
        self.first_block = [weight for weight in first if weight.requires_grad]
        sizes = [sum(map(Tensor.numel, ws)) for ws in (self.policy.parameters(), self.trained)]
        mode = self.command.backbone.mode
        figures = {"family": command.backbone.family, "mode": mode, **vars(self.layout)}
        figures |= {"parameters": sizes[0], "trained": sizes[1]}
        detail = f"{sizes[0]:,} parameters; backbone.mode={mode} {self.layout.options()}"
        return Finding(True, detail, figures)

    def agreement(self) -> Finding:
        """With float32, on two samples with instructions of different lengths."""
        pair = [0, len(self.samples) - 1]
        batch = self._objective(updates=SHORT_RUN).load(range(2))
        inputs = self.policy.backbone.prepare(*self.samples.observe(pair))
        batch = batch._replace(inputs=inputs)
        found = []
        for dtype in (torch.float32, self.dtype):
            self._ready(self.trained, dtype)
            with torch.no_grad():
                taps, mask = self.policy.encode(inputs)
            seen = {"taps": taps.transpose(1, 2)[mask], "actions": self._act()}
            found.append(seen | self._loss_and_gradient(batch))
        return _compared(found[1], found[0], "float32")

    def chunk(self) -> Finding:
        """From a raw observation to raw actions, with the weights as a loaded policy has them."""
        self._ready([], self.dtype)
        first, *later = (self._act(seed) for seed in (0, 1, 1, 0))
        [time] = race(20 if self.on_gpu else 1, self._act)
        graphs = list(self.policy.replays.graphs.values()) if self.policy.replays else []
        figures = {"ms": round(1000 * time, 1), "graphs": sum(map(bool, graphs))}
        if not first.equal(later[-1]) or first.equal(later[-2]):
            return Finding(False, "the actions are not a function of the observation", figures)
        detail = f"{figures['ms']} ms, with {figures['graphs']} of {len(graphs)} CUDA graphs"
        return Finding(any(graphs) or not self.on_gpu, detail, figures)

    def resume(self) -> Finding:
        """Only the head and the first block learn, as all of them would be 50 GB to write.

        The gradient still passes through every block.
        """
        policy, out = self.policy, Path(self.command.out)
        self._ready(learning := [*policy.head.parameters(), *self.first_block], self.dtype)
        fixed = {name for name, weight in policy.named_parameters() if not weight.requires_grad}
        policy.own_names = [name for name in policy.own_names if name not in fixed]
        objective = self._objective(updates=SHORT_RUN, workers=0)
        with self._updating(objective) as (trainer, step):
            step(), step()
            checkpoints.save(out, trainer, checkpoints.Position(2))
            saved = learning[-1].detach().clone()
            losses = [step(), step()]
        expected = [weight.detach().clone() for weight in learning]
        position = checkpoints.restore_weights(out, objective)
        with self._updating(objective, position.update) as (trainer, step):
            checkpoints.restore_state(out, trainer)
            again = [step(), step()]
        differing = sum(not now.equal(was) for now, was in zip(learning, expected, strict=True))
        size = sum(file.stat().st_size for file in out.rglob("*.safetensors")) / GB
        figures = {"differing_tensors": differing, "checkpoint_gb": round(size, 2)}
        if saved.equal(expected[-1]):
            return Finding(False, "training did not change the backbone", figures)
        detail = f"{differing} of {len(learning)} tensors differ, two updates after a checkpoint"
        return Finding(losses == again and not differing, detail, figures)

    def update(self) -> Finding:
        """As a short run makes it."""
        self._ready(self.trained, self.dtype)
        return self._timed(self._objective(updates=SHORT_RUN))

    def long_run(self) -> Finding:
        """As the paper's recipe makes an update: on a GPU, with compiled blocks."""
        self._ready(self.trained, self.dtype)
        batch = (objective := self._objective()).load(range(self.layout.micro_batch_size or 1))
        timed = self._timed(objective)
        tuned, again = (self._loss_and_gradient(batch) for _ in range(2))
        with torch.compiler.set_stance("force_eager"):
            eager = self._loss_and_gradient(batch)
        close = _compared(tuned, eager, "eager")
        same = all(value.equal(again[name]) for name, value in tuned.items())
        detail = f"{timed.detail}; {close.detail}{'' if same else '; its gradients do not repeat'}"
        figures = timed.figures | close.figures | {"repeats_exactly": same}
        return Finding(timed.ok and close.ok and same, detail, figures)

    def _lay_out(self, command: Any) -> None:
        words = max(len(text.split()) for text in INSTRUCTIONS)
        shapes = Shapes((1, SIDE, SIDE), self.samples.embodiment.widths, words)
        train = command.train
        self.footprint = measure(
            command.backbone, command.policy, shapes, train.repeats, self.dtype
        )
        room = capacity(self.device)
        self.layout = choose(self.footprint, Layout(), train.batch_size // 2, 1, room)
        self.command = self.layout.applied(command)

    def _ready(self, learning: list[Any], dtype: torch.dtype) -> None:
        self.policy.requires_grad_(False).zero_grad()
        for weight in learning:
            weight.requires_grad_(True)
        self.policy.place(self.device, dtype).eval()

    def _objective(self, **changes: Any) -> ActionObjective:
        train = replace(self.command.train, workers=min(2, self.command.train.workers))
        command = replace(self.command, train=replace(train, **changes))
        return make_objective(command, self.policy, self.data, self.samples)

    def _act(self, seed: int = 0) -> Tensor:
        image = np.random.default_rng(seed).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
        state = np.zeros(self.samples.embodiment.widths[0])
        seen = {"images": {"camera": image}, "state": state, "instruction": INSTRUCTIONS[1]}
        return torch.from_numpy(self.policy.act(seen, rng=0))

    def _loss_and_gradient(self, batch: Any) -> dict[str, Tensor]:
        """Without dropout. The first block's gradient has come through all the others."""
        with repeatable(self.device):
            loss = self.policy.eval()(tree_map_only(Tensor, lambda x: x.to(self.device), batch))
            loss.backward()
        gradient = torch.cat([w.grad.flatten() for w in self.first_block if w.grad is not None])
        self.policy.zero_grad()
        return {"loss": loss.detach(), "gradient": gradient}

    @contextmanager
    def _updating(
        self, objective: ActionObjective, done: int = 0
    ) -> Iterator[tuple[Trainer, Callable[[], float]]]:
        def step() -> float:
            made = next(steps)
            require(made.details, f"update {made.update} is not finite")
            return made.loss

        trainer = Trainer(objective, objective.load.train, self.command.seed, Ranks())
        with closing(trainer.steps(done)) as steps:
            yield trainer, step
        trainer.optimiser.state.clear()

    def _timed(self, objective: ActionObjective) -> Finding:
        if self.on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        with self._updating(objective) as (_, step):
            first, [time] = seconds(step), race(SHORT_RUN - 1 if self.on_gpu else 1, step)
        estimate, size = self.footprint.peak(self.layout, 1), objective.load.train.batch_size
        figures = {"samples": size, "ms": round(1000 * time, 1), "first_s": round(first, 1)}
        figures["estimate_gb"] = round(estimate / GB, 2)
        detail = f"{figures['ms']} ms for {size} samples"
        if not self.on_gpu:
            return Finding(True, f"{detail}; only a GPU's memory is measured", figures)
        peak = torch.cuda.max_memory_allocated()
        figures["peak_gb"] = round(peak / GB, 2)
        figures["reserved_gb"] = round(torch.cuda.max_memory_reserved() / GB, 2)
        detail += f", at most {peak / GB:.1f} GB against an estimate of {estimate / GB:.1f}"
        return Finding(peak <= estimate, detail, figures)


def _compared(found: dict[str, Tensor], exact: dict[str, Tensor], what: str) -> Finding:
    gaps = {name: relative_error(found[name], x) for name, x in exact.items()}
    detail = f"off {what} by " + ", ".join(f"{gap:.2%} in {name}" for name, gap in gaps.items())
    # JSON has no NaN.
    figures = {f"{name}_gap": gap if math.isfinite(gap) else None for name, gap in gaps.items()}
    return Finding(all(gap < TOLERANCE[name] for name, gap in gaps.items()), detail, figures)
