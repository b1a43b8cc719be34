"""Episodes on the table: observations, success and the step limit."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from . import world
from .arm import Arm
from .camera import Camera
from .expert import expert_actions
from .stage import arrange

LIFT_HEIGHT = 0.05
VIDEO_SIZE = 256
UNSTABLE = [
    mujoco.mjtWarning.mjWARN_BADQPOS,
    mujoco.mjtWarning.mjWARN_BADQVEL,
    mujoco.mjtWarning.mjWARN_BADQACC,
    mujoco.mjtWarning.mjWARN_BADCTRL,
]


class Simulator:
    def __init__(self, image_size: int) -> None:
        self.image_size = image_size
        self.model = world.build_model()
        self.data = mujoco.MjData(self.model)
        self.arm = Arm(self.model, self.data)
        self.camera = Camera(self.model, self.data, max(image_size, VIDEO_SIZE))
        self._find_bodies()

    def _find_bodies(self) -> None:
        self.objects = [self.model.body(f"object{i}").id for i in range(world.OBJECTS)]
        self.fingers = [
            {self.model.body(f"gripper0_{name}").id for name in names}
            for names in (("leftfinger", "finger_joint1_tip"), ("rightfinger", "finger_joint2_tip"))
        ]

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        self._begin(episode)
        return self._status()

    def step(self, chunk: np.ndarray) -> dict[str, Any]:
        """Executes a chunk of actions, and draws only the frame that follows it."""
        for action in chunk:
            if not self.done:
                self._advance(action)
        return self._status()

    def observe(self) -> dict[str, Any]:
        images = {"front": self.camera.render(self.image_size)}
        return {"images": images, "state": self.arm.state()}

    def record_video(self, episode: dict[str, Any], actions: np.ndarray) -> dict[str, Any]:
        """Replays an episode's actions, with a large image of every step."""
        self._begin(episode)
        frames = [self.camera.render(VIDEO_SIZE)]
        for action in actions:
            if not self.done:
                self._advance(action)
                frames.append(self.camera.render(VIDEO_SIZE))
        return {"frames": np.stack(frames), "success": self.success}

    def demonstrate(self, episode: dict[str, Any]) -> dict[str, Any]:
        """The expert's episode: each observation with the action taken on seeing it."""
        self._begin(episode)
        actions = expert_actions(self.scene, np.random.default_rng(episode["seed"]))
        images, states = [], []
        for action in actions:
            images.append(self.camera.render(self.image_size))
            states.append(self.arm.state())
            self._advance(action)
        return {
            "images": {"front": np.stack(images)},
            "state": np.stack(states),
            "actions": actions,
            "success": self.success and self._solved(),
        }

    def _begin(self, episode: dict[str, Any]) -> None:
        self.scene, self.step_limit = episode["scene"], episode["step_limit"]
        self.steps, self.success, self.done = 0, False, False
        mujoco.mj_resetData(self.model, self.data)
        arrange(self.model, self.data, self.scene)
        self.camera.set_look(self.scene["look"])
        self.arm.start_at(np.array(self.scene["hand"]))
        mujoco.mj_forward(self.model, self.data)

    def _advance(self, action: np.ndarray) -> None:
        self.arm.move(action)
        self.steps += 1
        if any(self.data.warning[kind].number for kind in UNSTABLE):
            # MuJoCo resets itself and goes on, which would be scored as a policy's failure.
            raise RuntimeError("the physics became unstable")
        if not self.done:
            # Lifting another object ends the episode, so trying each in turn earns nothing.
            others = [i for i in range(world.OBJECTS) if i != self.scene["target"]]
            wrong = any(self._lifted(index) for index in others)
            self.success = not wrong and self._solved()
            self.done = self.success or wrong or self.steps >= self.step_limit

    def _status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"done": self.done, "success": self.success, "steps": self.steps}
        if not self.done:
            status["observation"] = self.observe()
        return status

    def _solved(self) -> bool:
        target, container = self.scene["target"], self.scene["container"]
        return self._rests_in(target, container) if container else self._lifted(target)

    def _touching(self, index: int) -> set[int]:
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        return set(pairs[(pairs == self.objects[index]).any(axis=1)].ravel().tolist())

    def _lifted(self, index: int) -> bool:
        height = self.data.xpos[self.objects[index], 2] - world.TABLE_TOP[2] - world.HALF_HEIGHT
        return bool(height >= LIFT_HEIGHT) and all(f & self._touching(index) for f in self.fingers)

    def _rests_in(self, index: int, container: str) -> bool:
        body, touching = self.data.body(container), self._touching(index)
        offset = self.data.xpos[self.objects[index]] - body.xpos
        speed = np.linalg.norm(self.data.joint(f"object{index}").qvel[:3])
        return bool(
            np.hypot(offset[0], offset[1]) < world.CONTAINER_RADIUS
            and offset[2] < world.CONTAINER_HEIGHT
            and speed < 0.05
            and not any(finger & touching for finger in self.fingers)
        )
