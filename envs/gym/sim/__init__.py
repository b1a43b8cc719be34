"""Plays a Gymnasium environment, under its own Python. It imports nothing of Octap's."""

from __future__ import annotations

import hashlib
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np


def make_simulator(env: str, cameras: list[str], stateless: bool) -> Simulator:
    sys.path.append(str(Path.cwd()))  # for a module beside the user's work
    module, _, name = env.rpartition(":")
    gymnasium = import_module("gymnasium")
    if module:
        import_module(module)
    try:
        gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise ImportError(f"{error} Write eval.env=MODULE:ID, where MODULE registers it.") from None
    simulator = Simulator(gymnasium, name, cameras, stateless)
    # Other code may give other scenes, so a record names it.
    made_by = gymnasium.spec(name).entry_point
    owner = made_by.partition(":")[0] if isinstance(made_by, str) else made_by.__module__
    simulator.versions["environment"] = _digest({module or owner, owner})
    return simulator


def _digest(modules: set[str]) -> str:
    """Of the Python source of their packages."""
    found = hashlib.sha256()
    for top in sorted({module.partition(".")[0] for module in modules}):
        package = import_module(top)
        files = [
            file
            for folder in getattr(package, "__path__", ())
            for file in Path(folder).rglob("*.py")
        ]
        for file in sorted(files) or [Path(str(package.__file__))]:
            found.update(file.read_bytes())
    return found.hexdigest()[:12]


class Simulator:
    def __init__(self, gymnasium: Any, name: str, cameras: list[str], stateless: bool) -> None:
        self.gymnasium, self.name, self.cameras, self.stateless = (
            gymnasium,
            name,
            cameras,
            stateless,
        )
        self.versions = {"gymnasium": gymnasium.__version__}
        self.env: Any = None
        self.made_with: object = None

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(episode["scene"]["arguments"])
        if episode["step_limit"]:
            if "max_episode_steps" in arguments:
                raise ValueError("give eval.step_limit or a split's max_episode_steps, not both")
            arguments["max_episode_steps"] = episode["step_limit"]
        if arguments != self.made_with:
            self._make(arguments)
        self.steps, self.success, self.done = 0, False, False
        self.seen, _ = self.env.reset(seed=episode["scene"]["seed"])
        self.instruction = episode["instruction"] or getattr(
            self.env.unwrapped, "task_description", ""
        )
        if not self.instruction:
            raise ValueError("it has no task_description; give eval.instruction=TEXT")
        return self._status()

    def step(self, chunk: np.ndarray) -> dict[str, Any]:
        space = self.env.action_space
        if chunk.shape[1:] != space.shape or space.dtype.kind != "f":
            raise ValueError(f"the policy gives {chunk.shape[1]} numbers, and it takes {space}")
        for action in chunk:
            if not self.done:
                self.seen, _, ended, cut, info = self.env.step(action.astype(space.dtype))
                self.steps, self.success = self.steps + 1, bool(info.get("is_success"))
                self.done = bool(self.success or ended or cut)
                if self.done and "is_success" not in info:  # which would be scored as a failure
                    raise ValueError("its last step's info has no 'is_success'")
        return self._status()

    def _make(self, arguments: dict[str, Any]) -> None:
        if self.env is not None:
            self.env.close()
        spec, self.env, self.made_with = self.gymnasium.spec(self.name), None, None
        if not arguments.get("max_episode_steps", spec.max_episode_steps):
            raise ValueError("it has no step limit; give eval.step_limit=N")
        self.env, self.made_with = self.gymnasium.make(self.name, **arguments), arguments

    def _status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"done": self.done, "success": self.success, "steps": self.steps}
        if self.done:
            return status
        seen, keys = self.seen, ["pixels"] + ["agent_pos"] * (not self.stateless)
        if not (isinstance(seen, dict) and all(key in seen for key in keys)):
            raise ValueError(
                f"its observation needs {' and '.join(keys)}. In eval.env_splits, LeRobot's own "
                "environments take `in_distribution: {obs_type: pixels_agent_pos}`"
            )
        images = seen["pixels"]
        if not isinstance(images, dict):
            images = {(self.cameras or ["image"])[0]: images}
        state = np.asarray([] if self.stateless else seen["agent_pos"], np.float32)
        images = {camera: np.array(image) for camera, image in images.items()}
        observation = {"images": images, "state": state, "instruction": self.instruction}
        return status | {"observation": observation, "idle": np.zeros(self.env.action_space.shape)}
