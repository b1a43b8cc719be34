"""The kinematic planner, held to MuJoCo's kinematics of the same URDF."""

from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from robotwin_mock import SOURCE

from envs.robotwin.sim.kinematic import ACCELERATION, RATE, KinematicPlanner

ROBOT = SOURCE / "assets/embodiments/aloha-agilex"
JOINTS = [f"joint{number}" for number in range(1, 7)]
# As RoboTwin's: a quarter turn, by a quaternion that is not quite of unit length.
ROOT = SimpleNamespace(p=[0, -0.65, 0], q=[0.707, 0, 0, 0.707])


@pytest.fixture(scope="module")
def planner():
    return KinematicPlanner(ROOT, JOINTS, ["wheel", *JOINTS], str(ROBOT / "curobo_left.yml"))


@pytest.fixture(scope="module")
def hand():
    mass = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    links = "".join(f'<link name="link{n}">{mass}</inertial></link>' for n in range(7))
    urdf = (ROBOT / "urdf/arms.urdf").read_text()
    model = mujoco.MjModel.from_xml_string(urdf.replace("</r", f'<link name="base"/>{links}</r'))
    data = mujoco.MjData(model)

    def pose(angles):
        data.qpos = angles
        mujoco.mj_kinematics(model, data)
        p, q, link = np.empty(3), np.empty(4), data.body("link6")
        mujoco.mju_mulPose(p, q, ROOT.p, ROOT.q / np.linalg.norm(ROOT.q), link.xpos, link.xquat)
        return SimpleNamespace(p=p, q=q)

    return pose


def test_a_plan_goes_from_rest_to_rest_at_the_goal(planner, hand):
    rng = np.random.default_rng(0)
    for start, end in rng.uniform(-0.7, 0.7, (20, 2, 6)):
        plan = planner.plan_path([9, *start], goal := hand(end))
        position, velocity, reached = plan["position"], plan["velocity"], hand(plan["position"][-1])
        assert np.linalg.norm(reached.p - goal.p) < 3e-4 and abs(reached.q @ goal.q) > 1 - 1e-6
        np.testing.assert_allclose(position[0], start, atol=1e-4)
        np.testing.assert_allclose(np.gradient(position, axis=0) * RATE, velocity, atol=0.01)
        assert not velocity[-1].any()
        assert np.abs(np.diff(velocity, axis=0)).max() * RATE == pytest.approx(ACCELERATION, 0.02)


def test_a_constrained_plan_is_straight(planner, hand):
    start, goal = np.zeros(6), hand(np.zeros(6))
    goal.p[0] += 0.25

    def stray(**options):
        path = planner.plan_path([0, *start], goal, **options)["position"]
        return max(np.linalg.norm((hand(row).p - goal.p)[1:]) for row in path)

    assert stray(constraint_pose=[1, 1, 1, 0, 0, 0]) < 1e-3 < 1e-2 < stray()


def test_a_goal_out_of_reach_fails(planner, hand):
    near, far = hand(np.full(6, 0.2)), hand(np.zeros(6))
    far.p[2] += 1
    plans = planner.plan_batch(np.zeros(7), [far, near], constraint_pose=None, arms_tag="left")
    assert plans["status"] == ["Fail", "Success"]
