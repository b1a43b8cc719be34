"""Episodes in RoboTwin, with the calls of its own evaluation script."""

from __future__ import annotations

import random
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import yaml

CAMERAS = ("head_camera", "left_camera", "right_camera")
WORDINGS = 100
CLEAR_CACHE_EVERY = 5
# Their success tests read attributes that only the expert's run of the same scene sets.
NEED_REHEARSAL = ("open_laptop", "place_object_scale", "put_object_cabinet")


class Simulator:
    def __init__(
        self, package: str, configs: Path, describe: Callable[..., Any], poses: bool
    ) -> None:
        self.package, self.configs, self.describe, self.poses = package, configs, describe, poses
        self.task: str | None = None
        self.env: Any = None
        self.is_open, self.closings = False, 0

    def judge(self, scene: dict[str, Any], index: int) -> dict[str, str]:
        """An unseen `instruction` if the expert solves the scene, or why it was `refused`."""
        info, refusal = self._rehearse(scene, index)
        if refusal:
            return {"refused": refusal}
        random.seed(scene["seed"])  # the scene's own seeding leaves this generator alone
        described = self.describe(scene["task"], [info], WORDINGS)
        if not described or not described[0]["unseen"]:
            return {"refused": "no unseen instruction fits the scene"}
        return {"instruction": str(random.choice(described[0]["unseen"]))}

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        scene = episode["scene"]
        if scene["task"] in NEED_REHEARSAL:
            self.task = None  # a new object, which cannot hold another scene's attributes
            self._rehearse(scene, episode["index"])
        self._open(scene, episode["index"], self._settings(scene))
        self.env.step_lim = episode["step_limit"]
        self.env.set_instruction(instruction=episode["instruction"])
        return self._status()

    def step(self, chunk: np.ndarray) -> dict[str, Any]:
        for action in chunk.astype(np.float64):
            if not self._done():
                self.env.take_action(action, action_type="ee" if self.poses else "qpos")
        return self._status()

    def _rehearse(self, scene: dict[str, Any], index: int) -> tuple[Any, str | None]:
        settings = self._settings(scene)
        try:
            self._open(scene, index, settings)
            info = self.env.play_once()["info"]
            # Before closing: the packaged runtime drops the robot that success tests read.
            solved = self.env.plan_success and self.env.check_success()
        except Exception as error:
            if isinstance(error, ImportError | MemoryError | OSError) or "CUDA" in str(error):
                raise  # the machine's fault, not the seed's
            return None, repr(error)
        finally:
            self._close()
        return info, None if solved else "the expert did not succeed"

    def _open(self, scene: dict[str, Any], index: int, settings: dict[str, Any]) -> None:
        self._close()
        if scene["task"] != self.task:
            self.env = getattr(import_module(f"{self.package}.{scene['task']}"), scene["task"])()
            self.task = scene["task"]
        self.is_open = True
        self.env.setup_demo(now_ep_num=index, seed=scene["seed"], is_test=True, **settings)

    def _close(self) -> None:
        if self.is_open:
            self.is_open, self.closings = False, self.closings + 1
            self.env.close_env(clear_cache=self.closings % CLEAR_CACHE_EVERY == 0)

    def _settings(self, scene: dict[str, Any]) -> dict[str, Any]:
        settings = _read(self.configs / f"{scene['config']}.yml")
        if settings["embodiment"] != ["aloha-agilex"]:
            raise ValueError(f"{scene['config']}.yml must name the embodiment aloha-agilex")
        robot = Path(_read(self.configs / "_embodiment_config.yml")["aloha-agilex"]["file_path"])
        camera = _read(self.configs / "_camera_config.yml")[settings["camera"]["head_camera_type"]]
        for side in ("left", "right"):
            settings[f"{side}_robot_file"] = str(robot.absolute())
            settings[f"{side}_embodiment_config"] = _read(robot / "config.yml")
        return settings | {
            "task_name": scene["task"],
            "task_config": scene["config"],
            "eval_mode": True,
            "dual_arm_embodied": True,
            "head_camera_h": camera["h"],
            "head_camera_w": camera["w"],
            "render_freq": 0,  # no window
        }

    def _done(self) -> bool:
        return bool(self.env.eval_success or self.env.take_action_cnt >= self.env.step_lim)

    def _status(self) -> dict[str, Any]:
        seen = self.env.get_obs()
        if self.poses:
            keys = ("left_endpose", "left_gripper", "right_endpose", "right_gripper")
            state = np.hstack([seen["endpose"][key] for key in keys])
        else:
            state = np.asarray(seen["joint_action"]["vector"])
        images = {camera: seen["observation"][camera]["rgb"] for camera in CAMERAS}
        return {
            "done": self._done(),
            "success": bool(self.env.eval_success),
            "steps": int(self.env.take_action_cnt),
            "observation": {"images": images, "state": state},
        }


def _read(path: Path) -> dict[str, Any]:
    return dict(yaml.safe_load(path.read_bytes()))
