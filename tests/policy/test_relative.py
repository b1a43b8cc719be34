import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from envs.robocasa_gr1.benchmark import EMBODIMENT
from octap import OctapError
from policy.embodiments import build_embodiment
from policy.embodiments.aloha import Aloha
from policy.embodiments.base import Encoding
from policy.embodiments.direct import Direct
from policy.embodiments.relative import nearest

RNG = np.random.default_rng(0)
START, TURN = Rotation.random(3, rng=RNG), Rotation.from_euler("z", 90, degrees=True)


def named(state, action=None):
    return Encoding(Direct(["a"], [8, 8], state.split(), (action or state).split()), True)


def related(encoding, state, actions):
    state, actions = np.float32(state), np.float32(actions)
    encoded = encoding.encode(state, actions)
    np.testing.assert_allclose(encoding.decode(state, encoded), actions, atol=1e-5)
    return encoded


def test_columns_are_matched_by_name_and_grippers_stay():
    encoding = named("gripper.pos wrist_roll.pos lift.pos", "lift.pos wrist_roll.pos gripper.pos v")
    assert related(encoding, [1, 20, 300], [[305, 18, 2, 7]]).tolist() == [[5, -2, 2, 7]]


@pytest.mark.parametrize(
    ("names", "form"),
    [("e.qx e.qy e.qz e.qw", Rotation.as_quat), ("e.wx e.wy e.wz", Rotation.as_rotvec)],
)
def test_rotations_are_composed(names, form):
    state = np.hstack([np.ones((3, 3)), form(START)])
    actions = np.hstack([np.full((3, 3), 4), form(START * TURN)])[:, None]
    found = related(named(f"e.x e.y e.z {names}"), state, actions)
    np.testing.assert_allclose(found[:, 0], [[3, 3, 3, *form(TURN)]] * 3, atol=1e-5)


def test_rotations_of_an_unknown_form_are_never_subtracted():
    found = related(named("x y z roll pitch yaw"), np.ones(6), [np.full(6, 3)])
    assert found.tolist() == [[2, 2, 2, 3, 3, 3]]
    for names in ("x y z quat_0", "x y z rot_x", "pos_x pos_y pos_z Yaw"):
        with pytest.raises(OctapError, match="which rotation"):
            named(names).encode(np.ones(4), np.ones((1, 4)))
    with pytest.raises(OctapError, match="names of state values"):
        named("a", "b").encode(np.ones(1), np.ones((1, 1)))


def test_alohas_arms():
    def arms(position, turn):
        quaternions = turn.as_quat(canonical=True, scalar_first=True)
        return np.tile(np.hstack([np.full((3, 3), position), quaternions, np.ones((3, 1))]), 2)

    found = related(Encoding(Aloha("ee"), True), arms(1, START), arms(3, START * TURN)[:, None])
    np.testing.assert_allclose(found[:, 0], [[2, 2, 2, 0, 1, 0, -1, 0, 0, 1] * 2] * 3, atol=1e-5)
    joints = related(Encoding(Aloha("joints"), True), np.ones(14), [np.full(14, 3)])
    assert joints.tolist() == [([2] * 6 + [3]) * 2]


def test_gr1s_hands_stay():
    robot = build_embodiment(EMBODIMENT)
    state, actions = np.arange(robot.width), np.zeros((1, robot.width))
    actions[0, robot.columns] = state[robot.columns] + 100
    [found] = related(Encoding(robot, True), state, actions)
    assert found.tolist() == [100] * 14 + actions[0, robot.columns[14:26]].tolist() + [100] * 3


def test_a_rotation_past_half_a_turn_is_compared_in_its_recorded_form():
    encoding, state = named("x y z wx wy wz"), np.float32([0, 0, 0, 3.1, 0, 0])
    recorded = np.float32([[0, 0, 0, 3.2, 0, 0]])
    back = encoding.decode(state, encoding.encode(state, recorded))
    assert back[0, 3] < 0
    np.testing.assert_allclose(
        nearest(encoding.robot.relative_terms(), back, recorded), recorded, atol=1e-5
    )
