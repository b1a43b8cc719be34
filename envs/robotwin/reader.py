"""Reads a folder of RoboTwin's HDF5 episodes in place, in either layout."""

import io
import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from envs.benchmark import STOCK_PLANNER
from envs.demonstrations import Demonstrations, Trajectory
from envs.readers.damage import reading
from octap.errors import naming, require

CAMERAS = {
    "head_camera": "cam_head",
    "left_camera": "cam_left_wrist",
    "right_camera": "cam_right_wrist",
}  # their first names, and their names in the newer layout
SIDES = ("left", "right")
TRUE_COLOURS = b"XPL-RGB1"
FAULTS = (OSError, RuntimeError, ValueError, KeyError, TypeError, IndexError)
RECIPE = "octap"  # the attribute in which `octap collect` says how it made a file
EPISODES, TEXTS = "data/episode*.hdf5", "instruction*/episode*.json"


def has_episodes(folder: Path) -> bool:
    return any(folder.glob(EPISODES)) or any(folder.glob(TEXTS))


def shows_randomisation(folder: Path) -> bool:
    """Whether the collector's notes, where they were kept, list any clutter or texture."""
    if not (notes := folder / "scene_info.json").exists():
        return False
    with reading(f"cannot read {notes}", (*FAULTS, AttributeError), [notes]):
        return any(
            scene.get("cluttered_table_info") or any(scene.get("texture_info", {}).values())
            for scene in json.loads(notes.read_bytes()).values()
        )


class RoboTwinDemonstrations(Demonstrations):
    """Rows are 14 joint values, or with `poses` 16: each arm's xyz, wxyz and gripper."""

    def __init__(self, root: Path, poses: bool) -> None:
        self.root, self.poses = root, poses
        self.episodes, self.texts = _numbered(root, EPISODES), _numbered(root, TEXTS)
        for number in range(max({*self.episodes, *self.texts}) + 1):
            require(
                number in self.episodes,
                f"episode {number} ({root}/data/episode{number}.hdf5) is missing",
            )
        with naming(self.where(0), FAULTS), self._open(0) as file:
            self.stride, self.planner = _made_with(file)

    def __len__(self) -> int:
        return len(self.episodes)

    def where(self, episode: int) -> str:
        return f"episode {episode} ({self.episodes[episode]})"

    def settings(self) -> object:
        return self.poses

    def files(self) -> list[Path]:
        return [files[number] for files in (self.episodes, self.texts) for number in sorted(files)]

    def trajectory(self, episode: int) -> Trajectory:
        with naming(self.where(episode), FAULTS), self._open(episode) as file:
            require(
                _made_with(file) == (self.stride, self.planner),
                "it was collected with another stride or planner than episode 0",
            )
            if _is_newer(file):
                kind = "ee_poses" if self.poses else "arm_joint_states"
                keys = [f"{side}_{part}" for side in SIDES for part in (kind, "ee_joint_states")]
                state, actions = (
                    _columns(file, [f"{group}/{key}" for key in keys])
                    for group in ("state", "action")
                )
                frames = len(state)
            else:
                poses = [
                    f"endpose/{side}_{part}" for side in SIDES for part in ("endpose", "gripper")
                ]
                rows = _columns(file, poses if self.poses else ["joint_action/vector"])
                state, actions, frames = rows[:-1], rows[1:], len(rows)  # row t+1 labels row t
            require(len(state) == len(actions) > 0, "it needs a state and an action for each step")
            for camera, stream in _streams(file).items():
                found = len(stream)
                require(found == frames, f"{camera} has {found} frames for {frames} rows")
            paraphrases = self._paraphrases(file, episode)
        return Trajectory(state, actions, [paraphrases] * len(state))

    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        with naming(f"frame {frame} of {self.where(episode)}", FAULTS), self._open(episode) as file:
            require(frame % self.stride == 0, f"collect.stride={self.stride} left it undrawn")
            return {camera: _decode(stream[frame]) for camera, stream in _streams(file).items()}

    def _open(self, episode: int) -> Any:
        with reading("cannot open it", FAULTS, [path := self.episodes[episode]]):
            return h5py.File(path, "r", locking=False)  # the disk may be read-only

    def _paraphrases(self, file: Any, episode: int) -> tuple[str, ...]:
        """Never the `unseen` ones, which are the test's."""
        if episode in self.texts:
            with reading(f"cannot read {self.texts[episode]}", FAULTS, [self.texts[episode]]):
                found = json.loads(self.texts[episode].read_bytes())
        elif "instructions" in file:
            found = json.loads(file["instructions"][()])
        else:
            require("instruction" in file, f"instructions/episode{episode}.json is missing")
            found = [file["instruction"].asstr()[()]]
        found = found["seen"] if isinstance(found, dict) else found
        require(isinstance(found, list) and found, "it has no list of `seen` instructions")
        return tuple(found)


def _numbered(root: Path, pattern: str) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in sorted(root.glob(pattern)):
        number = re.sub("^episode_?", "", path.stem)
        require(number.isdecimal(), f"{path} is not named like episode7{path.suffix}; move it away")
        twin = files.setdefault(int(number), path)
        require(twin == path, f"{twin} and {path} are both episode {int(number)}; move one away")
    return files


def _made_with(file: Any) -> tuple[int, str]:
    """The stride of its drawn frames, and the expert's planner."""
    if RECIPE not in file.attrs:
        return 1, STOCK_PLANNER
    recipe = json.loads(file.attrs[RECIPE])
    return recipe["stride"], recipe["simulator"]["planner"]


def _is_newer(file: Any) -> bool:
    return "data_format_version" in file or "data_format_version" in file.attrs


def _streams(file: Any) -> dict[str, Any]:
    key = "vision/{1}/colors" if _is_newer(file) else "observation/{0}/rgb"
    return {names[0]: _entry(file, key.format(*names)) for names in CAMERAS.items()}


def _columns(file: Any, keys: list[str]) -> np.ndarray:
    return np.column_stack([_entry(file, key)[()] for key in keys])


def _entry(file: Any, key: str) -> Any:
    advice = "; benchmark.actions=joints needs no poses" if "pose" in key else ""
    require((found := file.get(key)) is not None, f"it has no {key}{advice}")
    return found


def _decode(stored: Any) -> np.ndarray:
    if np.ndim(stored) == 3:
        return np.asarray(stored)
    image = Image.open(io.BytesIO(bytes(stored)))
    # RoboTwin gave OpenCV RGB where it expects BGR, so unmarked files have red and blue swapped.
    order = "RGB" if image.info.get("comment") == TRUE_COLOURS else "BGR"
    pixels = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", order)
    return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 3)
