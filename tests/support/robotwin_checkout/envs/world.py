"""The double's scenes. Its datasets are recorded from these too."""

import numpy as np

STEPS = 5  # the expert's actions
CAMERAS = ("head_camera", "left_camera", "right_camera")
OBJECT = np.s_[96:144, 128:192]  # red, in the head camera


def expert(seed):
    """Each row's 16 pose values and 14 joint values, from the first to the goal."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, STEPS + 1)[:, None]
    poses, joints = [], []
    for side in (-1, 1):
        axis, half = rng.normal(size=3), 0.3 + time * rng.uniform(0.5, 2)
        turn = np.hstack([np.cos(half), np.sin(half) * axis / np.linalg.norm(axis)])
        gripper = 1 - time / (2 + side)
        poses += [[0.3 * side, -0.3, 0.9] + time * rng.uniform(0.1, 0.2, 3), turn, gripper]
        joints += [0.1 * side + time * rng.uniform(0.5, 1, 6), gripper]
    return np.hstack(poses), np.hstack(joints)


def observe(poses, joints, step, clutter=None):
    """What `get_obs` returns. The left wrist sees green, the right blue, and time brightens all."""
    images = np.full((3, 240, 320, 4), 40 + 16 * (step % 8), np.uint8)
    images[0][OBJECT] = (230, 20, 20, 255)
    images[1, ..., 1] = images[2, ..., 2] = 220
    if clutter is not None:
        images[0, :32, clutter % 288 :][:, :32] = 255
    joints = list(map(float, joints))
    return {
        "observation": {name: {"rgb": images[i, ..., :3]} for i, name in enumerate(CAMERAS)},
        "joint_action": {
            "left_arm": joints[:6],
            "left_gripper": joints[6],
            "right_arm": joints[7:13],
            "right_gripper": joints[13],
            "vector": np.array(joints),
        },
        "endpose": {
            "left_endpose": poses[:7].tolist(),
            "left_gripper": poses[7],
            "right_endpose": poses[8:15].tolist(),
            "right_gripper": poses[15],
        },
    }
