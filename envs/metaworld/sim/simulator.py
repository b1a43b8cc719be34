"""Episodes of Meta-World. Only the expert sees the objects' states and the goal."""

from __future__ import annotations

import warnings
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from .camera import Camera

STATE = 4  # the hand's position and the gripper's opening
VIDEO_SIDE, VIDEO_STRIDE = 256, 4


class Simulator:
    def __init__(self, side: int, version: str) -> None:
        self.side, self.task, self.versions = side, "", {"metaworld": version}
        self.gl = mujoco.GLContext(1, 1)
        self.gl.make_current()
        self.camera: Camera | None = None
        warnings.simplefilter("ignore")  # the experts warn of every action that will be clipped

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        self._begin(episode)
        return self._status()

    def step(self, chunk: np.ndarray) -> dict[str, Any]:
        for action in chunk:
            if not self.done:
                self._advance(action)
        return self._status()

    def record_video(self, episode: dict[str, Any], actions: np.ndarray) -> dict[str, Any]:
        self._begin(episode)
        frames = []
        for number, action in enumerate(actions):
            if not self.done:
                if number % VIDEO_STRIDE == 0:
                    frames += [self._render(VIDEO_SIDE)] * VIDEO_STRIDE
                self._advance(action)
        return {"frames": np.stack([*frames, self._render(VIDEO_SIDE)]), "success": self.success}

    def demonstrate(self, episode: dict[str, Any]) -> dict[str, Any]:
        """Until the first success, with an image of every `stride`-th step."""
        self._begin(episode)
        expert, images, states, actions = ENV_POLICY_MAP[f"{self.task}-v3"](), [], [], []
        while not self.done:
            if self.steps % episode.get("stride", 1) == 0:
                images.append(self._render(self.side))
            states.append(self.whole[:STATE].astype(np.float32))
            # Some experts write to what they are given.
            actions.append(expert.get_action(self.whole.copy()).clip(-1, 1).astype(np.float32))
            self._advance(actions[-1])
        return {
            "images": {"corner2": np.stack(images)},
            "state": np.stack(states),
            "actions": np.stack(actions),
            "success": self.success,
        }

    def _load(self, task: str) -> None:
        """As `MT1` leaves it, less the fifty resets that draw goals which LeRobot discards."""
        if self.camera:
            self.camera.context.free()
        self.task, self.env = task, ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
        self.env._set_task_called = self.env.seeded_rand_vec = True
        self.env._freeze_rand_vec = self.env._partially_observable = False
        vars(self.env).pop("sawyer_observation_space", None)  # or it clips the goal to zero
        self.camera = Camera(self.env.model, self.env.data, max(self.side, VIDEO_SIDE))

    def _begin(self, episode: dict[str, Any]) -> None:
        if episode["task"] != self.task:
            self._load(episode["task"])
        assert self.camera
        self.camera.set_look(episode["scene"]["look"])
        self.env.max_path_length = self.step_limit = episode["step_limit"]
        self.env.seed(episode["scene"]["seed"])
        self.whole, _ = self.env.reset()
        self.steps, self.success, self.done = 0, False, False

    def _advance(self, action: np.ndarray) -> None:
        self.whole, _, _, _, info = self.env.step(np.asarray(action, np.float32))
        self.steps, self.success = self.steps + 1, bool(info["success"])
        self.done = self.success or self.steps >= self.step_limit

    def _render(self, side: int) -> np.ndarray:
        assert self.camera
        return self.camera.render(side)

    def _status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"done": self.done, "success": self.success, "steps": self.steps}
        if not self.done:
            state = self.whole[:STATE].astype(np.float32)
            status["observation"] = {"images": {"corner2": self._render(self.side)}, "state": state}
        return status
