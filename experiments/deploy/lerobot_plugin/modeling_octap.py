"""Turns LeRobot's batches back into raw observations, and hands out a chunk one step at a time."""

from collections import deque
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

from experiments.deploy.lerobot_plugin.configuration_octap import (
    OctapConfig,
    find_folder,
    refuse_training,
)
from octap.errors import OctapError, require
from policy.lerobot_settings import TYPE
from policy.playing import Player
from policy.policy import Observation, Policy


class OctapPolicy(PreTrainedPolicy):  # type: ignore[misc]
    config_class = OctapConfig
    name = TYPE

    def __init__(self, config: OctapConfig, folder: Path | None = None, **_: Any) -> None:
        super().__init__(config)
        if folder is None:
            raise OctapError("name a trained Octap policy with --policy.path=RUN/policy")
        precision = str(config.dtype or "auto").removeprefix("torch.")
        self.policy = Policy.load(folder, config.device, precision)
        horizon, steps = self.policy.head.config.horizon, config.n_action_steps
        require(
            steps is None or 1 <= steps <= horizon,
            f"--policy.n_action_steps must be from 1 to the policy's horizon, {horizon}",
        )
        self._action_queue: deque[Tensor] = deque()  # LeRobot clears it by this name
        self._rngs: list[np.random.Generator] = []
        self._players: list[Player] = []
        self._step = 0

    @classmethod
    def from_pretrained(
        cls,
        pretrained_name_or_path: str | Path,
        *,
        config: OctapConfig | None = None,
        revision: str | None = None,
        **_: Any,
    ) -> Self:
        folder = find_folder(pretrained_name_or_path, revision)
        return cls(config or OctapConfig(pretrained_path=folder), folder).eval()  # type: ignore[no-any-return]

    def reset(self) -> None:
        self._action_queue.clear()
        self._rngs.clear()
        self._players, self._step = [], 0

    def predict_action_chunk(self, batch: dict[str, Any]) -> Tensor:
        """(batch, horizon, action), in the robot's own units."""
        require(
            not self.policy.head.config.history,
            "a policy with a history must see every step, through select_action",
        )
        return self._chunks(_observations(batch))

    def _chunks(self, observations: list[Any]) -> Tensor:
        while len(self._rngs) < len(observations):
            seed = int(torch.randint(2**62, ())) if self.config.seed is None else self.config.seed
            self._rngs.append(np.random.default_rng(seed))
        chunks = self.policy.act_batch(observations, self._rngs[: len(observations)])
        return torch.from_numpy(chunks).to(self.policy.device)

    def select_action(self, batch: dict[str, Any]) -> Tensor:
        if not self._action_queue or self.policy.head.config.history:
            observations, steps = _observations(batch), self.config.n_action_steps
            if not self._action_queue and self._step % (steps or self.policy.head.config.horizon):
                self._players = []  # LeRobot cleared the queue, so what went before is stale
            if len(self._players) != len(observations):
                self._players, self._step = [self.policy.player(steps) for _ in observations], 0
            pairs = zip(self._players, observations, strict=True)
            questions = [player.see(observation, self._step) for player, observation in pairs]
            if not self._action_queue:
                self._action_queue.extend(self._chunks(questions)[:, :steps].unbind(1))
        self._step += 1
        return self._action_queue.popleft()

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        refuse_training()

    # LeRobot's own way of saving would write weights that neither library could open again.
    get_optim_params = save_pretrained = _save_pretrained = forward


def _observations(batch: dict[str, Any]) -> list[Observation]:
    cameras = {
        key.removeprefix("observation.").removeprefix("images."): _images(key, value)
        for key, value in batch.items()
        if key.startswith("observation.") and isinstance(value, Tensor) and value.ndim == 4
    }
    require(cameras, "the observation has no image under observation.images.CAMERA")
    count = len(next(iter(cameras.values())))
    states = batch.get("observation.state", torch.empty(count, 0)).float().cpu().numpy()
    tasks = batch.get("task")
    tasks = [tasks] if isinstance(tasks, str) else list(tasks or [""])
    tasks *= count if len(tasks) == 1 else 1
    require(all(tasks), "an Octap policy needs an instruction: give LeRobot a task")
    require(len(states) == len(tasks) == count, "give one state and one task for each image")
    return [
        {"images": {c: x[i] for c, x in cameras.items()}, "state": states[i], "instruction": task}
        for i, task in enumerate(tasks)
    ]


def _images(key: str, images: Tensor) -> np.ndarray:
    """The camera's own bytes: LeRobot divided them by 255 and put the channels first."""
    if images.is_floating_point() and images.shape[1] == 3:
        require(
            images.min() >= 0 and images.max() <= 1,
            f"{key} must lie from 0 to 1: the policy does its own normalisation",
        )
        images = (images.float() * 255).round().byte()
    return images.permute(0, 2, 3, 1).cpu().numpy()
