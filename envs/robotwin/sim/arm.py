"""Forward and inverse kinematics of a chain of revolute joints in a URDF file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

METRES_PER_RADIAN = 0.3  # how a turn of the hand weighs against a shift
TOLERANCE = 2e-4  # metres
DAMPING = 0.01
LONGEST_STEP = 0.3  # radians, so that a solution stays on the branch where it starts
ITERATIONS = 60
STALLED = 0.995  # of the error before a step: the goal is out of reach


def transform(position: Any, turn: Rotation) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = turn.as_matrix(), position
    return matrix


class Arm:
    """Poses are 4 × 4 matrices of the last joint's link, in the frame that `root` is given in."""

    def __init__(self, urdf: Path, joints: Sequence[str], root: np.ndarray) -> None:
        every: list[Any] = ElementTree.parse(urdf).getroot().findall("joint")
        by_child = {joint.find("child").get("link"): joint for joint in every}
        chain = [next(joint for joint in every if joint.get("name") == joints[-1])]
        while (parent := chain[0].find("parent").get("link")) in by_child:
            chain.insert(0, by_child[parent])
        offsets, axes, limits, offset = [], [], [], root
        for joint in chain:
            turn = Rotation.from_euler("xyz", _vector(joint, "origin", "rpy"))
            offset = offset @ transform(_vector(joint, "origin", "xyz"), turn)
            if joint.get("name") in joints:
                offsets.append(offset)
                axes.append(_vector(joint, "axis", "xyz"))
                limits.append([float(joint.find("limit").get(end)) for end in ("lower", "upper")])
                offset = np.eye(4)
        self.offsets, self.axes = np.array(offsets), np.array(axes)
        self.lower, self.upper = np.array(limits).T

    def frames(self, angles: np.ndarray) -> np.ndarray:
        """Each joint's link. The last is the hand."""
        frames = self.offsets.copy()
        turns = Rotation.from_rotvec(self.axes * angles[:, None]).as_matrix()
        frames[:, :3, :3] = frames[:, :3, :3] @ turns
        for number in range(1, len(frames)):
            frames[number] = frames[number - 1] @ frames[number]
        return frames

    def solve(self, angles: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        """Damped least squares from `angles`. None where it does not arrive."""
        before = np.inf
        for _ in range(ITERATIONS):
            frames = self.frames(angles)
            hand = frames[-1]
            turn = Rotation.from_matrix(goal[:3, :3] @ hand[:3, :3].T).as_rotvec()
            error = np.concatenate([goal[:3, 3] - hand[:3, 3], METRES_PER_RADIAN * turn])
            if (size := float(np.linalg.norm(error))) < TOLERANCE:
                return angles
            if STALLED * before < size <= before:
                break
            axes = np.einsum("jab,jb->ja", frames[:, :3, :3], self.axes)
            levers = hand[:3, 3] - frames[:, :3, 3]
            jacobian = np.hstack([np.cross(axes, levers), METRES_PER_RADIAN * axes]).T
            damped = jacobian @ jacobian.T + DAMPING**2 * np.eye(6)
            step = jacobian.T @ np.linalg.solve(damped, error)
            step *= LONGEST_STEP / max(LONGEST_STEP, np.abs(step).max())
            angles, before = np.clip(angles + step, self.lower, self.upper), size
        return None


def _vector(joint: Any, tag: str, key: str) -> np.ndarray:
    found = joint.find(tag)
    return np.array(("0 0 0" if found is None else found.get(key, "0 0 0")).split(), float)
