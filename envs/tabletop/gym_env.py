"""Tabletop as a Gymnasium environment, with the simulator of `octap eval`."""

from dataclasses import asdict
from string import ascii_lowercase
from typing import Any
from weakref import finalize

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.benchmark import Episode, Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import Worker
from octap.errors import require, require_choices

type Observation = dict[str, Any]


class TabletopEnv(gymnasium.Env[Observation, np.ndarray]):
    """An observation is what `Policy.act` takes, and an action is one row of what it gives."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": Tabletop.fps}  # noqa: RUF012

    def __init__(
        self,
        task: str = "lift",
        split: str = "in_distribution",
        image_size: int = 112,
        render_mode: str | None = None,
        scenes: str = "practice",
    ) -> None:
        self.task, self.split, self.render_mode, self.scenes = task, split, render_mode, scenes
        choices = {"task": Tabletop.tasks, "split": Tabletop.splits, "scenes": ("practice", "test")}
        require_choices("", self, choices)
        require(render_mode in (None, "rgb_array"), "render_mode must be rgb_array or None")
        require(
            isinstance(image_size, int) and 16 <= image_size <= 4096,
            "image_size must be a whole number from 16 to 4096",
        )
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        image = spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.observation_space = spaces.Dict(
            images=spaces.Dict(front=image),
            state=spaces.Box(-2, 2, (4,), np.float32),
            instruction=spaces.Text(64, charset=ascii_lowercase + " "),
        )
        self._benchmark = benchmark = Tabletop()
        self._simulator = benchmark.simulator(benchmark.embodiment(image_size), Installation())
        self._worker: Worker | None = None
        self._episode: Episode | None = None
        self._image: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Only with `scenes="test"` does seed N give the scene of `octap eval`'s episode N."""
        super().reset(seed=seed)
        index = int(self.np_random.integers(2**62)) if seed is None else seed
        if self._worker is None:
            self._worker = Worker(self._simulator)
            self._stop = finalize(self, self._worker.close)
        if self.scenes == "test":
            episode = self._benchmark.test_episode(self.split, self.task, index, 0)
        else:
            episode = self._benchmark.practice_episode(self.split, self.task, index)
        self._episode = episode
        # The limit is kept here, so that the simulator's `done` always means terminated.
        status = self._call("reset", asdict(episode) | {"step_limit": episode.step_limit + 1})
        return self._observe(status, episode), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if (episode := self._episode) is None:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset")
        action = np.asarray(action, np.float32)
        require(
            action.shape == (4,) and np.isfinite(action).all(), "an action must be 4 finite numbers"
        )
        status = self._call("step", action[None])
        terminated, success = bool(status["done"]), bool(status["success"])
        truncated = not terminated and status["steps"] >= episode.step_limit
        if terminated or truncated:
            self._episode = None
        if "observation" not in status:  # the simulator draws nothing once it is done
            status["observation"] = self._call("observe")
        info = {"is_success": success}
        return self._observe(status, episode), float(success), terminated, truncated, info

    def render(self) -> Any:
        return None if self.render_mode is None or self._image is None else self._image.copy()

    def close(self) -> None:
        if self._worker:
            self._stop()
        self._worker = self._episode = None

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._worker
        try:
            return self._worker.call(method, *arguments)
        except BaseException:  # after Ctrl-C too: a late reply would pass for the next one's
            self.close()
            raise

    def _observe(self, status: dict[str, Any], episode: Episode) -> Observation:
        observation: Observation = status["observation"]
        self._image = observation["images"]["front"].copy()
        return observation | {"instruction": episode.instruction}
