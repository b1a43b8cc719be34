"""Episodes in RoboTwin, with the calls of its own evaluation script and collector."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from .faults import Faults
from .recorder import Recorder
from .settings import read_settings

CAMERAS = ("head_camera", "left_camera", "right_camera")
PARAPHRASES = 100
CLEAR_CACHE_EVERY = 5
# Their success tests read these attributes, which only the expert's run of the same scene sets.
NEED_REHEARSAL = {
    "open_laptop": ("arm_tag",),
    "place_object_scale": ("arm_tag",),
    "put_object_cabinet": ("arm_tag", "origin_z"),
}


class Simulator:
    def __init__(self, describe: Callable[..., Any], poses: bool, faults: Faults) -> None:
        self.describe, self.poses, self.faults = describe, poses, faults
        self.clutter = import_module("envs._base_task").Base_Task.get_cluttered_table
        self.clutter_defaults = deepcopy(self.clutter.__defaults__)
        configs = Path(import_module("envs._GLOBAL_CONFIGS").CONFIGS_PATH)
        self.settings = {k: read_settings(configs, k) for k in ("demo_clean", "demo_randomized")}
        self.task: str | None = None
        self.env: Any = None
        self.is_open, self.closings = False, 0

    def judge(self, scene: dict[str, Any]) -> dict[str, str]:
        """An unseen `instruction` if the expert solves the scene, or why it was `refused`."""
        info, refusal = self._rehearse(scene)
        if refusal:
            return {"refused": refusal}
        return {"instruction": str(random.choice(self._paraphrases(scene, info)["unseen"]))}

    def demonstrate(self, scene: dict[str, Any]) -> dict[str, Any]:
        """The expert's `columns`, `instructions` and scene `info`, or why it was `refused`."""
        self._load(scene["task"])
        recorder = Recorder(self.env, scene["stride"])
        info, refusal = self._rehearse(scene, recorder)
        if refusal:
            return {"refused": refusal}
        paraphrases = self._paraphrases(scene, info)
        return {
            "columns": dict(recorder.columns),
            "instructions": {kind: paraphrases[kind] for kind in ("seen", "unseen")},
            "info": json.dumps(info, default=str),
        }

    def reset(self, episode: dict[str, Any]) -> dict[str, Any]:
        scene = episode["scene"]
        if scene["task"] in NEED_REHEARSAL:
            _, refusal = self._rehearse(scene)
            # Its planner may fail this time. That is harmless once the attributes are set.
            if not all(hasattr(self.env, name) for name in NEED_REHEARSAL[scene["task"]]):
                raise RuntimeError(f"the expert could not begin this scene again: {refusal}")
        self._open(scene)
        self.env.step_lim = episode["step_limit"]
        self.env.set_instruction(instruction=episode["instruction"])
        return self._status()

    def step(self, chunk: np.ndarray) -> dict[str, Any]:
        # RoboTwin draws a success, and updates the renderer after each physics step. Only the
        # image after the chunk is seen. But flickering lights draw their colours in the updates.
        idle = ["get_obs"] + ["_update_render"] * (not self.env.crazy_random_light)
        nothing: dict[str, Any] = dict.fromkeys(idle, lambda: None)
        with patch.multiple(self.env, **nothing):
            for action in chunk.astype(np.float64):
                if not self._done():
                    self.env.take_action(action, action_type="ee" if self.poses else "qpos")
        return self._status()

    def _rehearse(
        self, scene: dict[str, Any], recorder: Recorder | None = None
    ) -> tuple[Any, str | None]:
        self._load(scene["task"])
        for name in NEED_REHEARSAL.get(scene["task"], ()):
            vars(self.env).pop(name, None)  # an earlier scene's
        try:
            self._open(scene, is_test=recorder is None)
        except Exception as error:
            if self.faults.is_unplayable(error):
                return None, repr(error)
            raise
        try:
            with patch.object(self.env, "_take_picture", recorder or (lambda: None)):
                info = self.env.play_once()
            # Before closing: some versions then drop the robot that success tests read.
            solved = self.env.plan_success and self.env.check_success()
        except Exception as error:  # as the expert's programs do when no grasp is in reach
            self.faults.blame(error)
            return None, repr(error)
        finally:
            self._close()
        self.faults.blame(None)
        return info, None if solved else "the expert did not succeed"

    def _paraphrases(self, scene: dict[str, Any], info: dict[str, Any]) -> Any:
        random.seed(scene["seed"])  # the scene's own seeding leaves this generator alone
        described = self.describe(scene["task"], [info["info"]], PARAPHRASES)
        if not (described and described[0]["seen"] and described[0]["unseen"]):
            raise ValueError(f"no instruction in description/ fits {info['info']}")
        return described[0]

    def _load(self, task: str) -> None:
        """Keeps a task's object for all its scenes, since each new one warms up two planners."""
        self._close()
        if task != self.task:
            self.env = getattr(import_module(f"envs.{task}"), task)()
            self.task = task

    def _open(self, scene: dict[str, Any], is_test: bool = True) -> None:
        self._load(scene["task"])
        # RoboTwin adds a task's table offset to these lists in place. Left alone, the clutter of
        # every later scene in this process would move, and a seed would not fix its scene.
        self.clutter.__defaults__ = deepcopy(self.clutter_defaults)
        settings = deepcopy(self.settings[scene["config"]]) | {"task_name": scene["task"]}
        settings["eval_mode"] = is_test  # which keeps the test's textures out of demonstrations
        self.is_open = True
        self.faults.forget()
        self.env.setup_demo(now_ep_num=0, seed=scene["seed"], is_test=is_test, **settings)
        # Only now: each camera takes random numbers, and without one the objects would move.
        cameras = self.env.cameras
        head = cameras.static_camera_name.index("head_camera")
        cameras.static_camera_list = [cameras.static_camera_list[head]]
        cameras.static_camera_name = ["head_camera"]

    def _close(self) -> None:
        if self.is_open:
            self.is_open, self.closings = False, self.closings + 1
            self.env.close_env(clear_cache=self.closings % CLEAR_CACHE_EVERY == 0)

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
