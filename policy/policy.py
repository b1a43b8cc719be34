"""The whole policy: embodiment, backbone and action head."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from backbones import hardware
from backbones.base import Backbone
from backbones.packing import pack
from backbones.registry import build_backbone
from backbones.taps import Taps
from backbones.tensor_files import write_tensors
from octap.errors import naming, require
from policy import storage
from policy.config import HeadConfig
from policy.cuda_graphs import Replays
from policy.embodiments import Embodiment
from policy.embodiments.base import Encoding
from policy.heads.base import Guide, Head
from policy.heads.flow import FlowHead
from policy.heads.inpainting import Inpainting, soft_mask
from policy.heads.layers import plain_norm
from policy.heads.regression import RegressionHead
from policy.location import WEIGHTS, locate
from policy.playing import Observation as Observation
from policy.playing import Player, Stream
from policy.scaling import MARGIN, Scaler

WRONG_UNITS = 10  # ranges beyond those of training, where most of a state lies

HEADS: dict[str, type[Head]] = {"flow": FlowHead, "regression": RegressionHead}


class Batch(NamedTuple):
    """Training samples. State and actions are in the embodiment's model space, unscaled.

    With a history, the inputs and the state have a row for each of a sample's observations.
    """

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
        self.encoding = Encoding(embodiment, head.actions == "relative")
        self.head = HEADS[head.head](
            head, backbone.config.taps, backbone.width, state_width, action_width
        )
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
        folder, (place, dtype) = locate(folder), hardware.pick_acting(device, precision)
        backbone, head, embodiment = storage.read_description(folder)
        storage.require_intact(folder, backbone)
        with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to use
            policy = cls(build_backbone(backbone), head, embodiment)
        policy.load_weights(folder, assign=True)
        return policy.for_acting(place, dtype)

    def for_acting(self, device: torch.device, precision: torch.dtype) -> Self:
        """Frozen, and readied for speed. Around int8's products, all is float32."""
        lossy = precision == torch.int8
        self.requires_grad_(False).eval().place(device, torch.float32 if lossy else precision)
        if device.type == "cpu":
            pack(self.head, self.backbone, quantise=lossy)
        return self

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
        With `policy.history`, it also has `history`: the earlier observations, oldest first. For
        real-time chunking, `previous` is what is left of the last chunk, and its first `delay`
        actions are committed. Give `rng`, a seed or a generator, to repeat an answer.
        """
        chunk: np.ndarray = self.act_batch([observation], [np.random.default_rng(rng)])[0]
        return chunk

    def stream(
        self,
        execute: int | None = None,
        delay: int = 0,
        rtc: bool | None = None,
        rng: np.random.Generator | int | None = None,
    ) -> Stream:
        """For one episode: its `step` takes each observation and gives one action.

        A delay is bridged by real-time chunking, unless `rtc` is false.
        """
        guided = delay > 0 and self.head.config.head == "flow" if rtc is None else rtc
        act = partial(self.act, rng=np.random.default_rng(rng))
        return Stream(act, self.player(execute, delay, guided))

    def player(self, execute: int | None = None, delay: int = 0, rtc: bool = False) -> Player:
        config = self.head.config
        require(not rtc or config.head == "flow", "real-time chunking needs policy.head=flow")
        return Player(config.horizon, config.ages[:-1], execute, delay, rtc)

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

    def sample_chunks(
        self, observations: Sequence[Observation], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """`act_batch` for a simulator, whose states are right however far a policy strays."""
        require(len(observations) == len(rngs) > 0, "give one generator for each observation")
        config, guided = self.head.config, any("previous" in each for each in observations)
        shape = (config.horizon, self.embodiment.widths[1])
        noise = torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))
        # Guidance takes gradients, which neither inference mode nor a CUDA graph gives.
        replays = self.replays.active() if self.replays and not guided else nullcontext()
        with torch.inference_mode(not guided), torch.no_grad(), replays:
            inputs, state = self.read(observations)
            raw = np.stack([self._state(each)[0] for each in observations])
            guide = self._guide(observations, raw) if guided else None
            actions = self.predict(inputs, state, noise.to(self.device), guide).cpu().numpy()
        require(np.isfinite(actions).all(), "the policy gave actions that are not finite")
        chunks = self.encoding.decode(raw, actions)
        for chunk, observation in zip(chunks, observations, strict=True):
            if delay := observation.get("delay"):
                chunk[:delay] = observation["previous"][:delay]
        return chunks

    def read(self, observations: Sequence[Observation]) -> tuple[dict[str, Tensor], Tensor]:
        """The backbone's inputs and the states, as `predict` takes them."""
        moments = [each for observation in observations for each in self._moments(observation)]
        images, states, instructions = zip(*map(self._read, moments), strict=True)
        inputs = self._here(self.backbone.prepare(np.stack(images), instructions))
        return inputs, torch.from_numpy(np.stack(states)).to(self.device)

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

    def _moments(self, observation: Observation) -> list[Observation]:
        """Its history, then itself. Early in an episode, the oldest stands for those before it."""
        config, past = self.head.config, observation.get("history")
        require("previous" in observation or "delay" not in observation, "'delay' needs 'previous'")
        if not config.history:
            require(not past, "this policy was trained without policy.history")
            return [observation]
        require(
            isinstance(past, list | tuple)
            and len(past) <= config.history
            and all(isinstance(each, Mapping) for each in past),
            f"an observation needs 'history': a list of those from {list(config.ages[:-1])} steps "
            "before, or of as many as the episode has",
        )
        said = {key: observation[key] for key in observation.keys() & {"instruction"}}
        moments = [*({**said, **each} for each in past or ()), observation]
        return moments[:1] * (len(config.ages) - len(moments)) + moments

    def _guide(self, observations: Sequence[Observation], raw: np.ndarray) -> Inpainting:
        config = self.head.config
        previous = np.zeros((len(raw), config.horizon, self.embodiment.widths[1]), np.float32)
        weights = np.zeros(previous.shape[:2], np.float32)
        for row, observation in enumerate(observations):
            if "previous" in observation:
                with naming("'previous' must be rows of numbers", (TypeError, ValueError)):
                    left = np.asarray(observation["previous"], np.float32)
                delay = observation.get("delay", 0)
                require(
                    left.ndim == 2 and 0 < len(left) <= config.horizon,
                    f"'previous' must be from 1 to {config.horizon} rows of actions",
                )
                require(
                    isinstance(delay, int | np.integer) and 0 <= delay <= len(left),
                    "'delay' must be a whole number, from 0 to the rows of 'previous'",
                )
                previous[row, : len(left)] = self.encoding.encode(raw[row], left)
                weights[row] = soft_mask(delay, len(left), config.horizon)
        target, mask = (torch.from_numpy(x).to(self.device) for x in (previous, weights))
        return Inpainting(self.action_scaler.normalise(target), mask, config.euler_steps)

    def _read(self, observation: Observation) -> tuple[np.ndarray, np.ndarray, str]:
        for key in ("images", "state", "instruction"):
            require(key in observation, f"an observation needs '{key}'")
        state, images = self._state(observation)[1], self.embodiment.images(observation["images"])
        return images, state, self.embodiment.instruction(observation["instruction"])

    def _state(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """As given, and as the model takes it."""
        state = self.embodiment.state(observation["state"])
        require(state.ndim == 1, f"'state' must be one row, not of shape {state.shape}")
        return np.asarray(observation["state"], np.float32), state
