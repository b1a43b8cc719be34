"""Episodes in the GR1 simulator, through its own Gym wrapper."""

from __future__ import annotations

from copy import deepcopy
from functools import wraps
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

GYM_NAME = "gr1_unified/{}_GR1ArmsAndWaistFourierHands_Env"
VIEW = "video.ego_view_bg_crop_pad_res256_freq20"  # the one that the datasets hold
UNDRAWN = np.zeros((1, 1, 3), np.uint8)


class Baskets(list[str]):
    """Model files whose second half, split B, lacks `basket_4`, as in the published suites."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if isinstance(index, slice) and index.start is not None:
            return [path for path in found if not path.endswith("basket_4/model.xml")]
        return found


class Simulator:
    def __init__(self, package: str, width: int, groups: dict[str, list[int]]) -> None:
        self.width, self.groups = width, groups
        self.undecorated = import_module(f"{package}.utils.gym_utils").RoboCasaEnv
        objects = import_module(f"{package}.models.objects.kitchen_object_utils").OBJ_CATEGORIES
        baskets = objects["basket"]["sketchfab"]
        baskets.mjcf_paths = Baskets(baskets.mjcf_paths)
        tasks = import_module(f"{package}.environments.tabletop.tabletop_24dc")
        self.distractors = tasks.RANDOM_DISTRACTOR_CONFIG
        self.untouched = deepcopy(self.distractors)
        self.task: str | None = None
        self.env: Any = None

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        if episode["task"] != self.task:
            self._open(episode["task"])
        # `reset(seed=…)` leaves the generator that lays out the scene as it was.
        seed = episode["scene"]["seed"]
        self.env.env.rng = np.random.default_rng(seed)
        observation, _ = self.env.reset(seed=seed)
        self._draw_on_demand()
        self.steps, self.step_limit = 0, episode["step_limit"]
        return self._status(observation, False)

    def step(self, chunk: np.ndarray, ends: bool = True) -> dict[str, Any]:
        """Success is read after the chunk's last step alone, as in the published scores.

        A part of a chunk `ends` it only if it is the last.
        """
        chunk = chunk[: self.step_limit - self.steps]
        self.drawing = False
        for action in chunk[:-1]:
            self.undecorated.step(
                self.env, self.env.key_converter.unmap_action(self._parts(action))
            )
        self.drawing = True
        observation, _, _, _, info = self.env.step(self._parts(chunk[-1]))
        self.steps += len(chunk)
        judged = ends or self.steps >= self.step_limit
        return self._status(observation, judged and bool(info["success"]))

    def _open(self, task: str) -> None:
        if self.env is not None:
            # Frees the render context while it is current. Collected later, it wrecks the next.
            self.env.close()
        # The tasks share these settings, and the first to run writes its own distractors into
        # them. Each gets what it would in a process of its own, as in the published scores.
        for name, settings in self.distractors.items():
            settings.update(deepcopy(self.untouched[name]))
        name = GYM_NAME.format(task)
        self.env, self.task = gymnasium.make(name, enable_render=True, seed=0).unwrapped, task

    def _draw_on_demand(self) -> None:
        """Keeps the camera's clock running, so that its images are the wrapper's own."""
        camera = self.env.env._observables[self.env.render_obs_key]
        draw = camera._sensor
        camera._sensor = wraps(draw)(lambda cache: draw(cache) if self.drawing else UNDRAWN)

    def _parts(self, action: np.ndarray) -> dict[str, np.ndarray]:
        return {f"action.{name}": action[start:end] for name, (start, end) in self.groups.items()}

    def _status(self, observation: dict[str, Any], success: bool) -> dict[str, Any]:
        # Success is latched, so going on could not change the score.
        done = success or self.steps >= self.step_limit
        state = np.zeros(self.width, np.float32)
        for name, (start, end) in self.groups.items():
            state[start:end] = observation[f"state.{name}"]
        seen = {
            "images": {"ego_view": observation[VIEW]},
            "state": state,
            "instruction": observation["annotation.human.coarse_action"],
        }
        return {"done": done, "success": success, "steps": self.steps, "observation": seen}
