"""Drives the Panda to absolute hand positions, with the gripper pointing down."""

from __future__ import annotations

import mujoco
import numpy as np

from .world import TABLE_TOP

HOME = np.array([0, 0.2, 0, -2.6, 0, 2.8, np.pi / 4])
DOWN = np.array([0, np.sqrt(0.5), np.sqrt(0.5), 0])  # wxyz; the fingers close along y
REACH = np.array([[-0.26, -0.25, 0.012], [0.2, 0.25, 0.3]])
FINGER_TRAVEL = np.array([0.04, -0.04])
CONTROL_PERIOD = 0.1
RAMP = 5  # servo targets move in this many parts of a control step, to keep the motion smooth


class Arm:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.model, self.data = model, data
        self.plan = mujoco.MjData(model)  # inverse kinematics works here, never on the live state
        self.site = model.site("gripper0_grip_site").id
        self.substeps = round(CONTROL_PERIOD / model.opt.timestep / RAMP)

    def start_at(self, position: np.ndarray) -> None:
        self.plan.qpos[:7] = HOME
        self.data.qpos[:9] = self.data.ctrl[:] = [*self._solve(position), *FINGER_TRAVEL]

    def state(self) -> np.ndarray:
        """The hand's x, y, z from the table's centre, and the opening from 0 (shut) to 1."""
        opening = np.mean(self.data.qpos[7:9] / FINGER_TRAVEL)
        return np.array([*(self.data.site_xpos[self.site] - TABLE_TOP), opening], np.float32)

    def move(self, action: np.ndarray) -> None:
        """One control step towards x, y, z, with the gripper open if the last value is over 0.5."""
        start = self.data.ctrl[:7].copy()
        goal = self._solve(np.clip(action[:3], *REACH))
        self.data.ctrl[7:] = FINGER_TRAVEL * (action[3] > 0.5)
        self._follow(start + (goal - start) * np.arange(1, RAMP + 1)[:, None] / RAMP)
        mujoco.mj_forward(self.model, self.data)  # positions and contacts lag a step otherwise

    def _follow(self, targets: np.ndarray) -> None:
        for target in targets:
            self.data.ctrl[:7] = target
            mujoco.mj_step(self.model, self.data, nstep=self.substeps)

    def _solve(self, position: np.ndarray) -> np.ndarray:
        """Joint angles for a hand position, by damped least squares from the last solution."""
        model, plan = self.model, self.plan
        jacobian, turn, error = np.zeros((6, model.nv)), np.zeros(4), np.zeros(6)
        for _ in range(20):
            mujoco.mj_kinematics(model, plan)
            rotation = plan.site_xmat[self.site]
            mujoco.mju_mat2Quat(turn, rotation)
            mujoco.mju_subQuat(error[3:], DOWN, turn)
            error[3:] = rotation.reshape(3, 3) @ error[3:]
            error[:3] = TABLE_TOP + position - plan.site_xpos[self.site]
            if np.abs(error).max() < 2e-4:
                break
            mujoco.mj_comPos(model, plan)
            mujoco.mj_jacSite(model, plan, jacobian[:3], jacobian[3:], self.site)
            arm = jacobian[:, :7]
            change = arm.T @ np.linalg.solve(arm @ arm.T + 1e-4 * np.eye(6), error)
            plan.qpos[:7] = np.clip(plan.qpos[:7] + change, *model.jnt_range[:7].T)
        return np.array(plan.qpos[:7])
