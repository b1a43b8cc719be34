"""A mock of a RoboTwin installation, and small datasets of its scenes in both layouts."""

import json
import shutil
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import cv2
import h5py
import numpy as np
import yaml

from octap.formats import read_lines

SOURCE = Path(__file__).with_name("robotwin_checkout")
STEP_LIMITS = yaml.safe_load((SOURCE / "task_config/_eval_step_limit.yml").read_bytes())
LAYOUTS = ("older", "newer", "newer_unmarked")
NEWER_CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist")
world = SimpleNamespace(**run_path(str(SOURCE / "envs/world.py")))


def install(root):
    shutil.copytree(SOURCE, root, ignore=shutil.ignore_patterns("__pycache__"))
    for task in STEP_LIMITS:
        code = f"from ._base_task import Base_Task\nclass {task}(Base_Task): pass\n"
        (root / f"envs/{task}.py").write_text(code)
    for name, numbers in (("bottle", (3, 0, 5, 1, 6, 2, 4)), ("tin", [0])):
        (folder := root / "assets/objects" / name).mkdir(parents=True)
        for number in numbers:
            (folder / f"model_data{number}.json").write_text('{"grasp": [0.5, 0.3, 1.0]}')
            (folder / f"base{number}.glb").write_text("a mesh")
    return root


def calls(root, name):
    return [line for line in read_lines(root / "calls.jsonl") if line["call"] == name]


def write_folder(root, task="adjust_bottle", kind="clean", layout="older", seeds=(0, 1)):
    """One task's demonstrations, at the path where that layout's download puts them."""
    older = layout == "older"
    published = f"{task}/aloha-agilex_{kind}_{len(seeds)}"
    folder = root / (published if older else f"demo_{kind}/{task}/aloha_agilex")
    texts, notes = folder / ("instructions" if older else "instruction"), {}
    texts.mkdir(parents=True)
    (folder / "data").mkdir()
    for number, seed in enumerate(seeds):
        name = f"episode{number}" if older else f"episode_{number:07}"
        clutter = None if kind == "clean" else seed % 100
        rows = enumerate(zip(*world.expert(seed), strict=True))
        frames = [world.observe(poses, joints, step, clutter) for step, (poses, joints) in rows]
        paraphrases = {
            k: [f"{k} {i}: déplace {number}" for i in range(3)] for k in ("seen", "unseen")
        }
        (texts / f"{name}.json").write_text(json.dumps(paraphrases))
        with h5py.File(folder / f"data/{name}.hdf5", "w") as file:
            if older:
                _write_older(file, frames)
            else:
                _write_newer(file, frames, paraphrases["seen"], marked=layout == "newer")
        texture = None if kind == "clean" else "seen/7"
        notes[f"episode_{number}"] = {
            "cluttered_table_info": [],
            "texture_info": {"wall_texture": None, "table_texture": texture},
        }
    (folder / "scene_info.json").write_text(json.dumps(notes))
    return folder


def _write_older(file, frames):
    for group in ("joint_action", "endpose"):
        for key in frames[0][group]:
            file[f"{group}/{key}"] = np.array([frame[group][key] for frame in frames])
    for camera in world.CAMERAS:
        file[f"observation/{camera}/rgb"] = _jpegs(frames, camera, marked=False)


def _write_newer(file, frames, paraphrases, marked):
    file["data_format_version"], file["instructions"] = "v1.0", json.dumps(paraphrases)
    for side in ("left", "right"):
        for name, group, key in (
            ("arm_joint_states", "joint_action", "arm"),
            ("ee_joint_states", "joint_action", "gripper"),
            ("ee_poses", "endpose", "endpose"),
        ):
            rows = np.vstack([frame[group][f"{side}_{key}"] for frame in frames]).astype("f4")
            file[f"state/{side}_{name}"], file[f"action/{side}_{name}"] = rows[:-1], rows[1:]
    for camera, name in zip(world.CAMERAS, NEWER_CAMERAS, strict=True):
        file[f"vision/{name}/colors"] = _jpegs(frames[:-1], camera, marked)


def _jpegs(frames, camera, marked):
    """Padded to one width. Unmarked ones reach OpenCV as RGB, though it expects BGR."""
    images = [frame["observation"][camera]["rgb"][..., :: -1 if marked else 1] for frame in frames]
    encoded = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
    comment = b"\xff\xfe\x00\x0aXPL-RGB1" if marked else b""
    return np.array([jpeg[:2] + comment + jpeg[2:] for jpeg in encoded])
