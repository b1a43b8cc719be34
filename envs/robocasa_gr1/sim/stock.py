"""The simulator's own Gym wrapper, as its other clients use it, to compare the adapter with."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from .simulator import GYM_NAME


class Stock:
    def reset(self, episode: dict[str, Any]) -> Any:
        name, seed = GYM_NAME.format(episode["task"]), episode["scene"]["seed"]
        self.env = gymnasium.make(name, enable_render=True, seed=seed)
        wrapper: Any = self.env.unwrapped
        wrapper.env.rng = np.random.default_rng(seed)
        return self.env.reset(seed=seed)[0]

    def step(self, actions: list[dict[str, np.ndarray]]) -> Any:
        return [self.env.step(action)[0] for action in actions][-1]
