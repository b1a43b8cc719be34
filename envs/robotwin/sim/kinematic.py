"""A planner for a CPU, with the calls that RoboTwin makes of its cuRobo wrapper.

It is deterministic, and checks no collisions. A change that could move a score raises
`KINEMATIC` in `checkout.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, Slerp

from .arm import LONGEST_STEP, Arm, transform
from .settings import read_yaml

RATE = 250  # of the physics, in Hz
ACCELERATION = 6.0  # the peak of the joint that moves most, in rad/s²
SHORTEST = 20  # physics steps
SPACING = 0.02  # metres between the waypoints of a straight line
GRIPPER_STEPS = 200


class KinematicPlanner:
    def __init__(
        self, root: Any, joints: Sequence[str], all_joints: Sequence[str], yml_path: str
    ) -> None:
        folder = Path(yml_path).parent
        urdf = folder / read_yaml(folder / "config.yml")["urdf_path"]
        self.arm = Arm(urdf, joints, _matrix(root))
        self.own = [all_joints.index(name) for name in joints]

    def plan_path(
        self, qpos: Any, pose: Any, constraint_pose: Any = None, arms_tag: str | None = None
    ) -> dict[str, Any]:
        """Straight in joint space; with a constraint, as on the way to a grasp, in the world."""
        path, goal = [np.asarray(qpos, float)[self.own]], _matrix(pose)
        straight = constraint_pose is not None
        for waypoint in _line(self.arm.frames(path[0])[-1], goal) if straight else [goal]:
            angles = self.arm.solve(path[-1], waypoint)
            if angles is None or (straight and np.abs(angles - path[-1]).max() > 2 * LONGEST_STEP):
                return {"status": "Fail"}
            path.append(angles)
        return {"status": "Success", **_minimum_jerk(np.array(path))}

    def plan_batch(self, qpos: Any, poses: Sequence[Any], **options: Any) -> dict[str, Any]:
        plans = [self.plan_path(qpos, pose, **options) for pose in poses]
        return {
            key: [plan.get(key) for plan in plans] for key in ("status", "position", "velocity")
        }

    def plan_grippers(self, start: float, goal: float) -> dict[str, Any]:
        return {
            "num_step": GRIPPER_STEPS,
            "per_step": (goal - start) / GRIPPER_STEPS,
            "result": np.linspace(start, goal, GRIPPER_STEPS),
        }


def _matrix(pose: Any) -> np.ndarray:
    return transform(pose.p, Rotation.from_quat(np.roll(pose.q, -1)))


def _line(start: np.ndarray, goal: np.ndarray) -> list[np.ndarray]:
    shift = goal[:3, 3] - start[:3, 3]
    turns = Slerp([0, 1], Rotation.from_matrix([start[:3, :3], goal[:3, :3]]))
    shares = np.linspace(0, 1, 2 + int(np.linalg.norm(shift) / SPACING))[1:]
    return [transform(start[:3, 3] + share * shift, turns(share)) for share in shares]


def _minimum_jerk(path: np.ndarray) -> dict[str, np.ndarray]:
    """From rest to rest through the waypoints, with a row for each physics step."""
    distance = np.abs(np.diff(path, axis=0)).sum(0).max()
    # The profile's acceleration peaks at 10/√3 times distance over duration squared.
    steps = max(SHORTEST, round(RATE * np.sqrt(10 / np.sqrt(3) * distance / ACCELERATION)))
    time = np.arange(1, steps + 1) / steps
    share = time**3 * (10 - 15 * time + 6 * time**2)
    speed = 30 * (time * (1 - time)) ** 2 * RATE / steps
    curve = CubicSpline(np.linspace(0, 1, len(path)), path)
    return {"position": curve(share), "velocity": curve(share, 1) * speed[:, None]}
