"""The checks that every backbone must pass, so that an adapter's bug is not taken for a finding."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from backbones.config import BackboneConfig
from backbones.hardware import precision_name
from backbones.registry import build_backbone
from backbones.taps import Taps
from experiments.runtime.closeness import relative_error
from octap.errors import require
from policy.config import HeadConfig
from policy.embodiments.direct import Direct
from policy.policy import Batch, Policy

SIZE = 112
IMAGES = (
    np.random.default_rng(0).integers(0, 256, (3, 7, 7, 3), np.uint8).repeat(16, 1).repeat(16, 2)
)
SHORT, OTHER, LONG = "lift the red cube", "lift the blue ball", "put the green cylinder in the bowl"
EMBODIMENT = Direct(["camera"], [SIZE, SIZE], ["position"], ["x", "y"])
OBSERVATION = {"images": {"camera": IMAGES[0]}, "state": [0.5], "instruction": SHORT}


class Conformance:
    """Each check raises `OctapError` to fail. `checks` gives them in the order to run."""

    def __init__(
        self, backbone: BackboneConfig, head: HeadConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        torch.manual_seed(0)
        self.policy = Policy(build_backbone(backbone), head, EMBODIMENT).place(device, dtype).eval()
        self.backbone = self.policy.backbone
        self.rounding = 1e-4 if dtype == torch.float32 else 5e-2

    def checks(self) -> list[Callable[[], None]]:
        return [
            self.taps_are_the_chosen_blocks_outputs,
            self.padding_changes_nothing,
            self.the_image_changes_the_taps,
            self.the_instruction_changes_the_taps,
            self.every_view_is_seen,
            self.evaluation_is_deterministic,
            self.gradients_reach_exactly_the_trained_parts,
            self.updates_lower_the_loss,
            self.saving_and_loading_keep_the_actions,
        ]

    def taps_are_the_chosen_blocks_outputs(self) -> None:
        outputs: list[Tensor] = []  # in the order that they run, whatever the list's own order

        def record(_block: nn.Module, _inputs: Any, output: Any) -> None:
            states = (output if torch.is_tensor(output) else output[0]).float().clone()
            outputs.append(self.backbone.tokens(len(outputs), states))

        with ExitStack() as hooks:
            for block in self.backbone.blocks():
                hooks.enter_context(block.register_forward_hook(record))
            states, mask = self.taps([[0]], [SHORT])
        shape = (1, self.backbone.config.taps, mask.shape[1], self.backbone.width)
        require(states.shape == shape, f"the taps have shape {tuple(states.shape)}, not {shape}")
        require(
            len(outputs) == self.backbone.depth,
            f"{len(outputs)} of {self.backbone.depth} blocks ran",
        )
        for tap, group in enumerate(self.backbone.tapped):
            expected = torch.stack([outputs[block] for block in group]).mean(dim=0)
            gap = relative_error(states[:, tap, : expected.shape[1]], expected)  # words may follow
            require(gap < 1e-5, f"tap {tap} is not the output of blocks {group}")

    def padding_changes_nothing(self) -> None:
        states, mask = self.taps([[1], [0]], [LONG, SHORT])
        gap = relative_error(states[1][:, mask[1]], self._alone)
        require(gap < self.rounding, f"beside a longer instruction, the taps moved by {gap:.1e}")

    def the_image_changes_the_taps(self) -> None:
        self._require_change(self._alone, self._one([1], SHORT), "the image")

    def the_instruction_changes_the_taps(self) -> None:
        self._require_change(self._alone, self._one([0], OTHER), "the instruction")

    def every_view_is_seen(self) -> None:
        both = self._one([0, 1], SHORT)
        self._require_change(both, self._one([2, 1], SHORT), "the first of two views")
        self._require_change(both, self._one([0, 2], SHORT), "the second of two views")
        states, mask = self.taps([[2, 2], [0, 1]], [LONG, SHORT])
        require(
            relative_error(states[1][:, mask[1]], both) < self.rounding,
            "views of two samples are mixed",
        )

    def evaluation_is_deterministic(self) -> None:
        first, second = (self.policy.act(OBSERVATION, rng=0) for _ in range(2))
        require(np.array_equal(first, second), "the same observation and noise gave other actions")

    def gradients_reach_exactly_the_trained_parts(self) -> None:
        self.policy(self._batch).backward()
        reached = {name for name, p in self.policy.named_parameters() if p.grad is not None}
        trained = {name for name, p in self.policy.named_parameters() if p.requires_grad}
        blocks = [
            any(p.grad is not None and p.grad.any() for p in block.parameters())
            for block in self.backbone.blocks()
        ]
        self.policy.zero_grad()
        require(
            trained == reached, f"no gradient reaches {', '.join(sorted(trained - reached)[:3])}"
        )
        require(set(blocks) == {not self.backbone.frozen}, f"blocks that learn: {blocks}")

    def updates_lower_the_loss(self) -> None:
        groups: list[dict[str, Any]] = [
            {
                "params": list(self.policy.head.parameters()),
                "lr": 0.03 / self.policy.head.config.width,
            },
            {"params": [p for p in self.backbone.parameters() if p.requires_grad], "lr": 1e-5},
        ]
        optimiser, losses = torch.optim.AdamW(groups), []
        for _ in range(5):
            (loss := self.policy(self._batch)).backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        require(losses[-1] < losses[0], f"the loss went from {losses[0]:.4g} to {losses[-1]:.4g}")

    def saving_and_loading_keep_the_actions(self) -> None:
        precision = precision_name(self.policy.precision)
        with TemporaryDirectory() as scratch:
            self.policy.save(folder := Path(scratch) / "policy")
            loaded = Policy.load(folder, str(self.policy.device), precision)
            before, after = (
                torch.from_numpy(p.act(OBSERVATION, rng=0)) for p in (self.policy, loaded)
            )
        gap = relative_error(after, before)
        require(gap < self.rounding / 10, f"the actions moved by {gap:.1e}")

    @cached_property
    def _alone(self) -> Tensor:
        return self._one([0], SHORT)

    @cached_property
    def _batch(self) -> Batch:
        horizon, device = self.policy.head.config.horizon, self.policy.device
        inputs = self.backbone.prepare(IMAGES[:2, None], [SHORT, LONG])
        shapes = ((2, 1), (2, horizon, 2), (2, 1, horizon, 2))
        state, actions, noise = (torch.randn(shape, device=device) for shape in shapes)
        valid, time = torch.ones(2, horizon, device=device), torch.rand(2, 1, device=device)
        taps = self.policy.encode(inputs) if self.backbone.frozen else inputs
        return Batch(taps, state, actions, valid, noise, time)

    @torch.no_grad()
    def taps(self, views: Sequence[Sequence[int]], instructions: Sequence[str]) -> Taps:
        inputs = self.backbone.prepare(IMAGES[np.array(views)], instructions)
        with self.policy.autocast():
            taps: Taps = self.backbone({k: x.to(self.policy.device) for k, x in inputs.items()})
        return taps

    def _one(self, views: Sequence[int], instruction: str) -> Tensor:
        states, mask = self.taps([views], [instruction])
        return states[0][:, mask[0]]

    def _require_change(self, before: Tensor, after: Tensor, what: str) -> None:
        for tap, (old, new) in enumerate(zip(before, after, strict=True)):
            require(relative_error(new, old) > 1e-5, f"tap {tap} does not depend on {what}")
