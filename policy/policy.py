"""The whole policy: embodiment, backbone and action head."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from backbones import hardware
from backbones.base import Backbone
from backbones.registry import build_backbone
from backbones.taps import Taps
from backbones.tensor_files import write_tensors
from octap.errors import require
from policy import storage
from policy.config import HeadConfig
from policy.cuda_graphs import Replays
from policy.embodiments import Embodiment
from policy.heads.flow import FlowHead, Guide
from policy.heads.layers import plain_norm
from policy.location import WEIGHTS, locate
from policy.scaling import MARGIN, Scaler

WRONG_UNITS = 10  # ranges beyond those of training, where most of a state lies

type Observation = Mapping[str, Any]


class Batch(NamedTuple):
    """Training samples. State and actions are in the embodiment's model space, unscaled."""

    inputs: dict[str, Tensor] | Taps  # for the backbone, or what `Policy.encode` made of them
    state: Tensor  # (batch, state_width)
    actions: Tensor  # (batch, step, action_width)
    valid: Tensor  # (batch, step); false past the end of an episode
    noise: Tensor  # (batch, repeat, step, action_width)
    time: Tensor  # (batch, repeat)


class Policy(nn.Module):
    """Maps a raw observation to a chunk of raw actions. Get one with `Policy.load`."""

    def __init__(self, backbone: Backbone, head: HeadConfig, embodiment: Embodiment) -> None:
        super().__init__()
        state_width, action_width = embodiment.widths
        self.backbone = backbone
        self.embodiment = embodiment
        self.head = FlowHead(head, backbone.config.taps, backbone.width, state_width, action_width)
        self.state_scaler = Scaler(state_width)
        self.action_scaler = Scaler(action_width)
        self.precision = torch.float32
        self.replays: Replays | None = None
        # The backbone's untrained tensors are left out: its pretrained files already hold them.
        trained = {name for name, value in self.named_parameters() if value.requires_grad}
        self.own_names = [
            name
            for name in self.state_dict()
            if name in trained or backbone.random or not name.startswith("backbone.")
        ]

    @classmethod
    def load(
        cls, folder: str | PathLike[str], device: str = "auto", precision: str = "auto"
    ) -> Self:
        """Opens a run's `policy` folder, or a hub id, ready to act."""
        folder, (place, dtype) = locate(folder), hardware.pick(device, precision)
        backbone, head, embodiment = storage.read_description(folder)
        storage.require_intact(folder, backbone)
        with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to use
            policy = cls(build_backbone(backbone), head, embodiment)
        policy.load_weights(folder, assign=True)
        return policy.requires_grad_(False).eval().place(place, dtype)

    def place(self, device: torch.device, precision: torch.dtype) -> Self:
        self.precision, self.replays = precision, None
        if device.type == "cuda":
            blocks = [(block, "forward") for block in self.stacked_blocks()]
            whole = [] if self.backbone.waits else [(self, "predict")]
            self.replays = Replays([*whole, *blocks, (self.head, "sample")], device)
        return hardware.place(self, device, precision)

    def stacked_blocks(self) -> list[nn.Module]:
        """The backbone's tapped blocks, and those of its vision tower or text model."""
        from transformers.modeling_layers import GradientCheckpointingLayer as Layer

        others = [layer for layer in self.backbone.modules() if isinstance(layer, Layer)]
        return list(dict.fromkeys([*self.backbone.blocks(), *others]))

    def save(self, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
        """Writes a new folder that `load` opens. A sharded policy is given its whole `weights`."""
        folder.mkdir()
        storage.write_description(folder, self.backbone.config, self.head.config, self.embodiment)
        write_tensors(folder / WEIGHTS, weights or self.own_weights())

    def own_weights(self) -> dict[str, Tensor]:
        state = self.state_dict()
        return {name: state[name] for name in self.own_names}

    def load_weights(self, folder: Path, assign: bool = False) -> None:
        """`assign` takes the stored tensors as they are, where a copy would round them."""
        stored = storage.read_weights(folder / WEIGHTS, like=self.own_weights())
        self.load_state_dict(stored, strict=False, assign=assign)

    @property
    def device(self) -> torch.device:
        return self.state_scaler.centre.device

    def act(
        self, observation: Observation, rng: np.random.Generator | int | None = None
    ) -> np.ndarray:
        """The next actions, (horizon, action_width), in the robot's own units.

        `observation` has `images` (camera name → RGB uint8 array), `state` and `instruction`.
        The policy samples: give `rng`, a seed or a generator, to repeat its answer.
        """
        chunk: np.ndarray = self.act_batch([observation], [np.random.default_rng(rng)])[0]
        return chunk

    def act_batch(
        self, observations: Sequence[Observation], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """`act` for several observations at once, each with a noise stream of its own."""
        for observation in observations:
            if beyond := self.out_of_range(observation):
                warnings.warn(
                    f"values {beyond} of the state lie far outside those of training, and were "
                    "bounded; check their units and order",
                    stacklevel=2,
                )
        return self.sample_chunks(observations, rngs)

    def out_of_range(self, observation: Observation) -> list[int]:
        """The values of its state that will be bounded. A state in other units is refused."""
        require("state" in observation, "an observation needs 'state'")
        excess = self.state_scaler.excess(self._state(observation)[1])
        far = np.flatnonzero(excess > WRONG_UNITS).tolist()
        require(
            2 * len(far) <= np.isfinite(excess).sum(),
            f"values {far} of the state are over {WRONG_UNITS} ranges from those of training; "
            "give it in the dataset's units",
        )
        return [int(number) for number in np.flatnonzero(excess > MARGIN)]

    @torch.inference_mode()
    def sample_chunks(
        self, observations: Sequence[Observation], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """`act_batch` for a simulator, whose states are right however far a policy strays."""
        require(len(observations) == len(rngs) > 0, "give one generator for each observation")
        images, raw, states, instructions = zip(*map(self._read, observations), strict=True)
        shape = (self.head.config.horizon, self.embodiment.widths[1])
        noise = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])
        inputs = self._here(self.backbone.prepare(np.stack(images), instructions))
        state, start = (torch.from_numpy(x).to(self.device) for x in (np.stack(states), noise))
        with self.replays.active() if self.replays else nullcontext():
            actions = self.predict(inputs, state, start)
        require(actions.isfinite().all(), "the policy gave actions that are not finite")
        return self.embodiment.decode_chunk(np.stack(raw), actions.cpu().numpy())

    def predict(
        self, inputs: Mapping[str, Tensor], state: Tensor, noise: Tensor, guide: Guide | None = None
    ) -> Tensor:
        """Tensors to tensors, with gradients if they are on. State and actions are unscaled."""
        taps, mask = self.encode(inputs)
        with self.autocast():
            actions = self.head.sample(taps, mask, self.state_scaler.normalise(state), noise, guide)
        restored: Tensor = self.action_scaler.restore(actions)
        return restored

    def encode(self, inputs: Mapping[str, Tensor]) -> Taps:
        """The backbone's taps, normalised: all that happens before the head's first weight."""
        with self.autocast():
            states, mask = self.backbone(self._here(inputs))
        if self.head.config.tap_norm != "none":
            states = plain_norm(states)
        return Taps(states.to(self.tap_dtype), mask)

    @property
    def tap_dtype(self) -> torch.dtype:
        """Float16 for taps that may be cached, so that the head gets the same values without.

        Raw taps stay in float32: a language model's can overflow float16.
        """
        small = self.backbone.frozen and self.head.config.tap_norm != "none"
        return torch.float16 if small else torch.float32

    def autocast(self) -> torch.autocast:
        return hardware.autocast(self.device, self.precision)

    def forward(self, batch: Batch) -> Tensor:
        """The training loss, summed over the batch's valid steps."""
        taps, mask = batch.inputs if isinstance(batch.inputs, Taps) else self.encode(batch.inputs)
        state = self.state_scaler.normalise(batch.state)
        actions = self.action_scaler.normalise(batch.actions)
        with self.autocast():
            error: Tensor = self.head(taps, mask, state, actions, batch.noise, batch.time)
        return (error * batch.valid).sum()

    def _here(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: x.to(self.device, non_blocking=x.is_cpu) for name, x in inputs.items()}

    def _read(self, observation: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        for key in ("images", "state", "instruction"):
            require(key in observation, f"an observation needs '{key}'")
        raw, state = self._state(observation)
        images = self.embodiment.images(observation["images"])
        return images, raw, state, self.embodiment.instruction(observation["instruction"])

    def _state(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """As given, and as the model takes it."""
        state = self.embodiment.state(observation["state"])
        require(state.ndim == 1, f"'state' must be one row, not of shape {state.shape}")
        return np.asarray(observation["state"], np.float32), state
