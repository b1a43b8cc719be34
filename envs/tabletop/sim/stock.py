"""The same episodes in robosuite's usual loop, which `octap bench` compares with.

Each reset builds the model and its render context again, and each step is drawn. The model,
the servos and the rules are Octap's, so physics and images must come out the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from robosuite.environments.base import MujocoEnv
from robosuite.utils.binding_utils import MjSim

from . import world
from .arm import CONTROL_PERIOD, Arm
from .camera import Camera
from .simulator import Simulator


class Table(MujocoEnv):  # type: ignore[misc]
    """An action is the arm's servo targets for each step of the physics."""

    objects = world.OBJECTS

    def __init__(self) -> None:
        super().__init__(control_freq=1 / CONTROL_PERIOD, renderer="mujoco", hard_reset=True)

    def _initialize_sim(self, xml_string: str | None = None) -> None:
        self.sim = MjSim(world.build_model(self.objects))
        self.initialize_time(self.control_freq)
        self.model_timestep = self.sim.model.opt.timestep

    def _setup_references(self) -> None:
        """`Simulator` finds the bodies itself."""

    def visualize(self, vis_settings: dict[str, bool]) -> None:
        self.sim._render_context_offscreen.vopt.sitegroup[:] = 0

    def _pre_action(self, action: Any, policy_step: bool = False) -> None:
        self.sim.data.ctrl[:7] = next(action)

    def reward(self, action: Any) -> float:
        return 0


class StockArm(Arm):
    table: Table

    def _follow(self, targets: np.ndarray) -> None:
        self.table.step(iter(targets.repeat(self.substeps, axis=0)))


class StockCamera(Camera):
    def __init__(self, sim: MjSim) -> None:
        self.sim, self.model, self.context = (
            sim,
            sim.model._model,
            sim._render_context_offscreen.con,
        )

    def draw(self, size: int) -> None:
        self.frame: np.ndarray = self.sim.render(size, size, camera_name="front")[::-1]

    def render(self, size: int) -> np.ndarray:
        return self.frame


class Stock(Simulator):
    arm: StockArm
    camera: StockCamera

    def __init__(self, image_size: int) -> None:
        self.image_size, self.table = image_size, Table()

    def _load(self, objects: int) -> None:
        self.table.objects = objects
        self.table.reset()
        self.model, self.data = self.table.sim.model._model, self.table.sim.data._data
        self.arm, self.camera = StockArm(self.model, self.data), StockCamera(self.table.sim)
        self.arm.table = self.table

    def _begin(self, episode: dict[str, Any]) -> None:
        super()._begin(episode)
        self.camera.draw(self.image_size)

    def _advance(self, action: np.ndarray) -> None:
        super()._advance(action)
        self.camera.draw(self.image_size)
