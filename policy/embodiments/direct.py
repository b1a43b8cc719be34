"""Robots whose state and actions go to the model as they are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octap.errors import require
from policy.embodiments.base import Embodiment, camera_image, stretch, vectors
from policy.embodiments.relative import Term

GRIPPER = re.compile("grip|finger|thumb|jaw|claw")
# Datasets use the last two's names for Euler angles of any order and for rotation vectors alike,
# so those stay absolute.
ROTATIONS = (
    ("quaternion", "qx qy qz qw"), ("rotvec", "wx wy wz"), ("", "roll pitch yaw"), ("", "rx ry rz"),
)  # fmt: skip
ORIENTATION = re.compile(r"quat|euler|axis_angle|rot_?(vec|6d|[xyz]$)|orient|(\b|_)[qwr][xyz]$")


@dataclass(frozen=True)
class Direct(Embodiment):
    kind = "direct"
    cameras: list[str]
    image_size: list[int]  # height, width
    state_names: list[str]
    action_names: list[str]

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        return np.stack([camera_image(cameras, name, self.image_size) for name in self.cameras])

    def state(self, raw: Any) -> np.ndarray:
        return vectors(raw, len(self.state_names), "a state")

    def encode_chunk(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        return vectors(raw_actions, len(self.action_names), "an action")

    def decode_chunk(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        return actions

    def relative_terms(self) -> list[Term]:
        """By name: an action is measured from the state's value of the same name."""
        actions, states = ([n.lower() for n in ns] for ns in (self.action_names, self.state_names))
        left = [n for n in actions if actions.count(n) == states.count(n) == 1]
        left, groups = [name for name in left if not GRIPPER.search(name)], []
        for prefix in dict.fromkeys(name[:-1] for name in actions if name.endswith("x")):
            if prefix + "y" not in actions or prefix + "z" not in actions:
                continue
            for kind, endings in ROTATIONS:  # beside a position, so they are no joints
                names = [prefix + ending for ending in endings.split()]
                if {*names} <= {*left}:
                    left = [name for name in left if name not in names]
                    groups += [(kind, names)] if kind else []
        placed = all(any(name.endswith(axis) for name in actions) for axis in "xyz")
        for name in left:
            require(
                not (
                    ORIENTATION.search(name) or (placed and name.endswith(("roll", "pitch", "yaw")))
                ),
                f"policy.actions=relative cannot tell which rotation '{name}' is part of; name "
                "the columns x, y, z with qx, qy, qz, qw or wx, wy, wz, after any one prefix",
            )
        groups += [("offset", left)] if left else []
        require(groups, "policy.actions=relative needs actions that have the names of state values")
        return [
            Term(kind, [*map(actions.index, names)], [*map(states.index, names)])
            for kind, names in groups
        ]


@dataclass(frozen=True)
class Resized(Direct):
    """Each camera has a size of its own, and is stretched to `image_size`."""

    kind = "resized"
    camera_sizes: list[list[int]]  # any other is refused: it would be another crop or another lens
    fps: float | None = None  # the rate at which a chunk's actions are to be executed

    def __post_init__(self) -> None:
        require(len(self.cameras) == len(self.camera_sizes), "each camera needs one size")

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        sizes = zip(self.cameras, self.camera_sizes, strict=True)
        return np.stack(
            [stretch(camera_image(cameras, *camera), *self.image_size) for camera in sizes]
        )
