"""A task that allows only the calls of RoboTwin's evaluation and collector, with its traps.

Every call goes to `calls.jsonl`. While `faults.json` lists any, each run of the expert takes one.
"""

import glob
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import sapien
import yaml
from faults import next_fault

from . import world
from ._GLOBAL_CONFIGS import CONFIGS_PATH
from .robot import CuroboPlanner
from .utils import UnStableError, create_actor

# By a seed's last digit. The expert solves the rest, and any three actions solve the easy ones.
UNSTABLE, NO_PLAN, RAISES, MISSES, EASY, FLICKERS = 0, 2, 3, 4, 5, 6
READ_THE_EXPERTS = ("open_laptop", "place_object_scale", "put_object_cabinet")
SHIFT_THE_TABLE = ("dump_bin_bigbin", "put_bottles_dustbin")
ROBOT = Path("assets/embodiments/aloha-agilex")
JOINTS = [f"joint{number}" for number in range(1, 7)]


class Departure(BaseException):
    """Not an Exception, so that it cannot pass for a seed that the expert failed."""


def log(call, **details):
    with Path("calls.jsonl").open("a") as file:
        file.write(json.dumps({"call": call, "process": os.getpid(), **details}) + "\n")


def demand(condition, rule):
    if not condition:
        log("departure", rule=rule)
        raise Departure(rule)


def read(path):
    return yaml.safe_load(Path(path).read_bytes())


class Cameras:
    def __init__(self):
        self.static_camera_list = ["head_camera", "front_camera"]
        self.static_camera_name = list(self.static_camera_list)
        self.images = None

    def names(self):
        demand(self.static_camera_list == self.static_camera_name, "cameras keep their names")
        return ["left_camera", "right_camera", *self.static_camera_list]

    def update_picture(self):
        log("render", cameras=self.names(), shader=sapien.render.shader, **self.state)

    def get_rgb(self):
        return {name: self.images.get(name, self.images["head_camera"]) for name in self.names()}


class Base_Task:
    scenes_open = closings = 0  # in this process

    def __init__(self):
        self.task, self.stage = type(self).__name__, "closed"
        log("new", task=self.task, python=sys.version_info[:2], numpy=np.__version__)

    def setup_demo(self, *, now_ep_num, seed, is_test, **settings):
        demand(not Base_Task.scenes_open, "a scene is closed before the next is set up")
        demand(type(now_ep_num) is type(seed) is int, "episodes and seeds are numbers")
        demand(is_test == (seed >= 100_000), "a test, and only a test, has a seed from 100,000 up")
        self._check(settings, is_test)
        self.setup_scene()
        root = SimpleNamespace(p=[0, 0, 0], q=[1, 0, 0, 0])
        self.planner = CuroboPlanner(root, JOINTS, JOINTS, yml_path=f"{ROBOT}/curobo_left.yml")
        self.cameras, self.crazy_random_light = Cameras(), seed % 10 == FLICKERS
        Base_Task.scenes_open += 1
        self.stage, self.seed, self.config = "set up", seed, settings["task_config"]
        log("setup_demo", task=self.task, config=self.config, seed=seed)
        self.plan_success, self.eval_success, self.take_action_cnt = True, False, 0
        self.step_lim = read(CONFIGS_PATH + "_eval_step_limit.yml")[self.task]
        self.goal = [rows[-1] for rows in world.expert(seed)]
        self.robot = [rows[0] for rows in world.expert(seed)]
        self.clutter = None
        if settings["domain_randomization"]["cluttered_table"]:
            self.get_cluttered_table()
        models = glob.glob("assets/objects/bottle/model_data*.json")  # noqa: PTH207
        self.model = Path(models[seed % len(models)]).stem
        self.actor = create_actor(self, None, modelname="bottle", model_id=int(self.model[-1]))
        if seed % 10 == UNSTABLE:
            raise UnStableError(f"objects are unstable in seed {seed}")

    def setup_scene(self, shadow=True):
        sapien.render.set_camera_shader_dir("rt")
        self.shadow = shadow

    def get_cluttered_table(self, count=10, xlim=[0, 200]):  # noqa: B006 - as in RoboTwin
        create_actor(self, None, "tin")  # left out if it is missing
        xlim[0] += 50 * (self.task in SHIFT_THE_TABLE)
        self.clutter = xlim[0] + self.seed % 100

    def play_once(self):
        demand(self.stage == "set up", "the expert plays a fresh scene")
        self.stage = "expert"
        log("play_once", task=self.task, seed=self.seed, planner=type(self.planner).__name__)
        next_fault("faults.json")
        if self.task in READ_THE_EXPERTS:
            self.arm_tag = self.origin_z = self.seed, self.config
        if self.seed % 10 == RAISES:
            raise TypeError("'NoneType' object is not subscriptable")
        grasp = SimpleNamespace(p=self.actor.config["grasp"], q=[1, 0, 0, 0])
        [status] = self.planner.plan_batch(np.zeros(6), [grasp], arms_tag="left")["status"]
        self.plan_success = status == "Success" and self.seed % 10 != NO_PLAN
        for step, rows in enumerate(zip(*world.expert(self.seed), strict=True)):
            if self.seed % 10 != MISSES:
                self.robot, self.step = list(rows), step
                self._take_picture()
        return {
            "texture_info": {"table_texture": self.clutter},
            "info": {"{A}": self.model, "task": self.task},
        }

    def check_success(self):
        demand(self.stage in ("expert", "policy"), "success is tested in an open, played scene")
        if self.task in READ_THE_EXPERTS:
            rehearsed = getattr(self, "arm_tag", None) == (self.seed, self.config)
            demand(rehearsed, "the expert first plays this scene on this object")
        (poses, joints), (goal_poses, goal_joints) = self.robot, self.goal
        arms, goal = poses.reshape(2, 8).copy(), goal_poses.reshape(2, 8)
        arms[:, 3:7] *= np.sign((arms * goal)[:, 3:7].sum(1, keepdims=True))  # q and −q are one
        easy = self.seed % 10 == EASY and self.take_action_cnt >= 3
        return easy or min(abs(arms - goal).max(), abs(joints - goal_joints).max()) < 1e-4

    def set_instruction(self, instruction=None):
        demand(self.stage == "set up", "the policy gets a fresh scene")
        demand(self.seed % 10 not in (NO_PLAN, RAISES, MISSES), "rejected seeds are not played")
        demand(instruction.startswith("unseen"), "tests use unseen paraphrases")
        demand(instruction.endswith(self.model), "the instruction names this scene's object")
        self.stage, self.observed = "policy", False
        log("set_instruction", instruction=instruction, step_lim=self.step_lim)

    def get_obs(self):
        demand(self.stage in ("expert", "policy"), "observations follow set_instruction")
        self.observed = True
        self._update_render()
        step = self.take_action_cnt if self.stage == "policy" else self.step
        seen = world.observe(*self.robot, step, self.clutter)
        self.cameras.images = seen["observation"]
        self.cameras.state = {"step": step, "shadow": self.shadow}
        self.cameras.update_picture()
        rgb = self.cameras.get_rgb()
        matrix = {"intrinsic_cv": np.eye(3)}
        return seen | {"observation": {n: matrix | rgb.get(n, {}) for n in self.cameras.names()}}

    def _take_picture(self):
        pass

    def _update_render(self):
        log("update_render")

    def take_action(self, action, action_type="qpos"):
        demand(self.stage == "policy" and self.observed, "actions follow an observation")
        demand(not self.eval_success and self.take_action_cnt < self.step_lim, "the episode ended")
        width = {"ee": 16, "qpos": 14}.get(action_type)
        demand(np.shape(action) == (width,) and np.isfinite(action).all(), "one whole action")
        if action_type == "ee":
            lengths = np.linalg.norm(np.reshape(action, (2, 8))[:, 3:7], axis=1)
            demand(np.allclose(lengths, 1, atol=1e-4), "quaternions have unit length")
        self.take_action_cnt += 1
        self.robot[action_type == "qpos"] = np.array(action)
        self._update_render()
        self.eval_success = self.check_success()
        if self.eval_success:
            self.get_obs()

    def close_env(self, clear_cache=False):
        demand(self.stage != "closed", "a scene is closed once")
        Base_Task.scenes_open -= 1
        Base_Task.closings += 1
        demand(clear_cache == (Base_Task.closings % 5 == 0), "every fifth scene clears the cache")
        self.stage, self.robot = "closed", None  # as the packaged runtime does

    def _check(self, settings, is_test):
        kind = settings.get("task_config")
        demand(kind in ("demo_clean", "demo_randomized"), "a stock task_config")
        demand(Path("envs").is_dir() and ROBOT.is_dir(), "it runs from the checkout's root")
        expected = read(f"{CONFIGS_PATH}{kind}.yml") | {
            "task_name": self.task,
            "task_config": kind,
            "eval_mode": is_test,
            "dual_arm_embodied": True,
            "head_camera_h": 240,
            "head_camera_w": 320,
            "render_freq": 0,
            "data_type": {"rgb": True, "endpose": True, "qpos": True},
        }
        for side in ("left", "right"):
            expected[f"{side}_embodiment_config"] = read(ROBOT / "config.yml")
            folder = settings.pop(f"{side}_robot_file", "")
            demand(Path(folder).resolve() == ROBOT.resolve(), f"{side}_robot_file is the robot's")
        wrong = [key for key in expected | settings if expected.get(key) != settings.get(key)]
        demand(not wrong, f"the settings are the script's, and these differ: {wrong}")
