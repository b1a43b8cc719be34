"""Episodes on the table: observations, success and the step limit."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from . import world
from .arm import Arm
from .camera import Camera
from .expert import expert_actions
from .failures import Attempts
from .stage import arrange

LIFT_HEIGHT = 0.05
RAISED_HEIGHT = 0.01  # from which letting go is a drop
GRASP_REACH = (0.04, 0.05)  # across and up: a hand that shuts this near an object went for it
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
        arm = _build_arm(world.OBJECTS)
        self.arms = {world.OBJECTS: arm}  # each in its own model, by the number of objects
        self.camera = Camera(arm.model, arm.data, max(image_size, VIDEO_SIZE))

    def _load(self, objects: int) -> None:
        if objects not in self.arms:
            self.arms[objects] = _build_arm(objects)
        self.arm = self.arms[objects]
        self.model, self.data = self.arm.model, self.arm.data
        self.camera.watch(self.model, self.data)

    def _find_bodies(self, objects: int) -> None:
        self.objects = [self.model.body(f"object{i}").id for i in range(objects)]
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
        self.attempts = Attempts(self.scene["target"])
        self.failure: str | None = None
        self._load(len(self.scene["objects"]))
        self._find_bodies(len(self.scene["objects"]))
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
            self._judge(shut=bool(action[3] <= 0.5))

    def _judge(self, shut: bool) -> None:
        target = self.scene["target"]
        self.attempts.note(shut, self._within_reach(), self._lifted(target, RAISED_HEIGHT))
        # Lifting another object ends the episode, so trying each in turn earns nothing.
        if any(self._lifted(index) for index in range(len(self.objects)) if index != target):
            self.failure = "wrong object"
        elif self._solved():
            self.success = True
        elif self.steps >= self.step_limit:
            inside = next((c for c in self.scene["containers"] if self._inside(target, c)), None)
            self.failure = self.attempts.failure(
                self._held(target), inside, self.scene["container"]
            )
        self.done = self.success or self.failure is not None

    def _status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"done": self.done, "success": self.success, "steps": self.steps}
        if self.failure:
            status["failure"] = self.failure
        if not self.done:
            status["observation"] = self.observe()
        return status

    def _solved(self) -> bool:
        target, container = self.scene["target"], self.scene["container"]
        return self._rests_in(target, container) if container else self._lifted(target)

    def _touching(self, index: int) -> set[int]:
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        return set(pairs[(pairs == self.objects[index]).any(axis=1)].ravel().tolist())

    def _within_reach(self) -> int | None:
        offsets = self.data.site_xpos[self.arm.site] - self.data.xpos[self.objects]
        across = np.hypot(offsets[:, 0], offsets[:, 1])
        nearest = int(across.argmin())
        near = across[nearest] < GRASP_REACH[0] and offsets[nearest, 2] < GRASP_REACH[1]
        return nearest if near else None

    def _held(self, index: int) -> bool:
        touching = self._touching(index)
        return all(finger & touching for finger in self.fingers)

    def _lifted(self, index: int, least: float = LIFT_HEIGHT) -> bool:
        resting = world.half_height(self.scene["objects"][index])
        height = self.data.xpos[self.objects[index], 2] - world.TABLE_TOP[2] - resting
        return bool(height >= least) and self._held(index)

    def _inside(self, index: int, container: str) -> bool:
        offset = self.data.xpos[self.objects[index]] - self.data.body(container).xpos
        return bool(
            np.hypot(offset[0], offset[1]) < world.CONTAINER_RADIUS
            and offset[2] < world.CONTAINER_HEIGHT
        )

    def _rests_in(self, index: int, container: str) -> bool:
        touching = self._touching(index)
        speed = np.linalg.norm(self.data.joint(f"object{index}").qvel[:3])
        return bool(
            self._inside(index, container)
            and speed < 0.05
            and not any(finger & touching for finger in self.fingers)
        )


def _build_arm(objects: int) -> Arm:
    model = world.build_model(objects)
    return Arm(model, mujoco.MjData(model))
