from dataclasses import asdict

import numpy as np
import pytest
from scipy import ndimage

from envs.benchmark import Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import SimulatorSpec, call_each, start_workers
from octap import OctapError

TABLETOP = Tabletop()
SPEC = TABLETOP.simulator(TABLETOP.embodiment(112), Installation())

# From version 1 of the simulator: the mean of each quarter of the first and last images, and the
# last state. Not a digest, since graphics drivers and CPUs round differently.
STORED = {
    ("lift", "in_distribution"): (
        [157.66, 157.57, 153.6, 149.57, 158.33, 117.06, 153.56, 149.67],
        [0.02478, 0.10941, 0.09445, 0.48723],
    ),
    ("lift", "clean2random"): (
        [83.74, 85.28, 89.49, 84.61, 95.62, 84.89, 89.51, 86.29],
        [-0.01501, 0.02169, 0.09429, 0.52743],
    ),
    ("place", "in_distribution"): (
        [164.0, 120.97, 151.43, 155.03, 150.05, 122.7, 151.47, 157.65],
        [-0.16963, -0.13562, 0.1081, 0.96987],
    ),
    ("place", "clean2random"): (
        [140.43, 233.11, 225.74, 238.65, 175.43, 198.51, 237.13, 238.59],
        [-0.16078, 0.09162, 0.1081, 0.96989],
    ),
}


@pytest.fixture(scope="module")
def workers():
    with start_workers(SPEC, 2) as started:
        yield started


@pytest.fixture
def call(workers):
    def call(method, *arguments):
        workers[0].send(method, *arguments)
        return workers[0].receive()

    return call


def episode(task="lift", split="in_distribution", index=0, **scene):
    made = asdict(TABLETOP.test_episode(split, task, index, seed=1234))
    made["scene"] |= scene
    return made


@pytest.mark.parametrize("split", TABLETOP.splits)
@pytest.mark.parametrize("task", TABLETOP.tasks)
def test_the_expert_solves_over_95_percent(workers, task, split):
    episodes = [episode(task, split, index) for index in range(25)]
    assert np.mean([r["success"] for _, r in call_each(workers, "demonstrate", episodes)]) > 0.95


@pytest.mark.parametrize("task", TABLETOP.tasks)
def test_recorded_actions_replay_to_the_recorded_observations(call, task):
    shown = call("demonstrate", episode(task))
    call("reset", episode(task))
    seen = call("step", shown["actions"][:8])["observation"]
    assert np.array_equal(seen["images"]["front"], shown["images"]["front"][8])
    assert np.array_equal(seen["state"], shown["state"][8])
    status = call("step", shown["actions"][8:])
    assert status["success"] and "failure" not in status


@pytest.mark.parametrize(("task", "split"), STORED)
def test_stored_episodes_keep_their_pixels_and_physics(call, task, split):
    shown = call("demonstrate", episode(task, split))
    quarters = shown["images"]["front"][[0, -1]].reshape(2, 2, 56, 2, 56, 3).mean(axis=(2, 4, 5))
    pixels, state = STORED[task, split]
    np.testing.assert_allclose(quarters.ravel(), pixels, atol=0.3)
    np.testing.assert_allclose(shown["state"][-1], state, atol=1e-4)


@pytest.mark.parametrize("change", ["open hand", "beside it"])
def test_nothing_rises_without_a_real_grasp(call, change):
    actions = call("demonstrate", episode())["actions"]
    if change == "open hand":
        actions[:, 3] = 1
    else:
        actions[:, 0] += 0.05
    call("reset", episode())
    status = call("step", np.concatenate([actions, actions[[-1] * 50]]))
    assert (status["done"], status["success"], status["steps"]) == (True, False, 48)
    assert status["failure"] == ("out of time" if change == "open hand" else "missed grasp")


def test_lifting_another_object_first_fails_for_good(call):
    wrong = call("demonstrate", episode(target=0))["actions"]
    right = call("demonstrate", episode(target=1))["actions"]
    call("reset", episode(target=1))
    status = call("step", np.concatenate([wrong, right]))
    assert status["done"] and not status["success"] and status["steps"] <= len(wrong)
    assert status["failure"] == "wrong object"


def play_out(call, made, actions):
    call("reset", made)
    return call("step", np.concatenate([actions, actions[[-1] * made["step_limit"]]]))


def test_grasping_only_another_object_is_the_wrong_object_even_unlifted(call):
    grasp = call("demonstrate", episode(target=0))["actions"][:13]
    status = play_out(call, episode(target=1), grasp)
    assert (status["steps"], status["failure"]) == (48, "wrong object")


@pytest.mark.parametrize(
    ("rise", "opens", "failure"),
    [(0.03, True, "dropped"), (0.03, False, "out of time"), (0, True, "missed grasp")],
)
def test_a_grasp_that_comes_to_nothing_has_its_reason(call, rise, opens, failure):
    actions = call("demonstrate", episode())["actions"][[*range(13), *[12] * 6]]
    actions[13:, 2] += rise
    actions[-1, 3] = opens
    assert play_out(call, episode(), actions)["failure"] == failure


def test_placing_needs_the_named_container_and_a_release(call):
    actions = call("demonstrate", episode("place", container="bowl"))["actions"]
    assert (
        play_out(call, episode("place", container="box"), actions)["failure"] == "wrong container"
    )
    actions[16:, 3] = 0
    assert play_out(call, episode("place", container="bowl"), actions)["failure"] == "out of time"
    actions[16, 3] = 1
    assert play_out(call, episode("place", container="bowl"), actions[:17])["failure"] == "dropped"


def test_an_episode_owes_nothing_to_the_one_before(call):
    first = call("demonstrate", episode())
    other = call("demonstrate", episode("place", "clean2random"))
    call("demonstrate", episode("relate", "clean2random"))
    call("demonstrate", episode("lift", "unseen_appearance"))
    again = call("demonstrate", episode())
    assert np.array_equal(first["images"]["front"], again["images"]["front"])
    assert np.array_equal(first["state"], again["state"])
    assert np.abs(other["images"]["front"][0] * 1.0 - first["images"]["front"][0]).mean() > 5


def test_a_red_object_is_red(call):
    made = episode()
    for item in made["scene"]["objects"]:
        item["rgb"] = [1, 0, 0]
    red, _, blue = call("reset", made)["observation"]["images"]["front"].astype(int).T
    assert (red - blue > 100).sum() > 100 and not (blue - red > 100).any()


def patches(image, colour):
    """The (row, column) of each patch of a colour, by a threshold alone."""
    bright = image > 0.6 * image.max(axis=2, keepdims=True)
    channels = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
    labels, count = ndimage.label((bright == channels[colour]).all(axis=2))
    found = [np.argwhere(labels == label + 1) for label in range(count)]
    return [pixels.mean(axis=0) for pixels in found if len(pixels) > 30]


def image(call, made):
    return call("reset", made)["observation"]["images"]["front"]


def seen_at(call, made, index):
    """Where an object is in the image, found by painting all the others grey."""
    items = [
        item | {"rgb": [0, 0, 1] if i == index else [0.5] * 3}
        for i, item in enumerate(made["scene"]["objects"])
    ]
    [patch] = patches(image(call, made | {"scene": made["scene"] | {"objects": items}}), "blue")
    return patch


@pytest.mark.parametrize("split", sorted(set(TABLETOP.splits) - {"clean2random"}))
@pytest.mark.parametrize("task", ["lift", "select", "relate"])
def test_a_colour_threshold_scores_what_the_baseline_says(call, task, split):
    scores, expected = [], []
    for index in range(8):
        made = TABLETOP.test_episode(split, task, index, seed=1234)
        target = seen_at(call, asdict(made), made.scene["target"])
        found = patches(image(call, asdict(made)), made.instruction.split()[2])
        scores.append(np.mean([np.linalg.norm(patch - target) < 4 for patch in found]))
        expected.append(TABLETOP.baselines(made)["colour only"])
    assert np.mean(scores) == pytest.approx(np.mean(expected), abs=0.05)


def test_left_and_right_are_the_cameras(call):
    for index in range(10):
        made = episode("relate", index=index)
        target, landmark = (seen_at(call, made, made["scene"][k]) for k in ("target", "landmark"))
        side = -1 if " left of " in made["instruction"] else 1
        assert side * (target[1] - landmark[1]) > 15


def test_a_pattern_and_a_size_show_in_the_image(call):
    def reds(**look):
        made = episode()
        for item in made["scene"]["objects"]:
            item |= {"rgb": [1, 0, 0], **look}
        red, _, blue = image(call, made).astype(int).T
        return red[red > 2 * blue]

    plain = reds()
    assert len(reds(size="small")) < 0.8 * len(plain) < 0.6 * len(reds(size="large"))
    for pattern in ("stripes", "checks"):
        assert 0.7 < reds(pattern=pattern).mean() / plain.mean() < 0.9


def test_missing_graphics_names_the_package(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "/no/such/driver.json")
    with pytest.raises(OctapError, match="apt install libegl1"), start_workers(SPEC, 1):
        pass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("os._exit(3)", "exit code 3"),
        ("1 / 0", "ZeroDivisionError"),
        ("time.sleep(60)", "no answer"),
    ],
)
def test_a_broken_simulator_is_an_error_and_leaves_no_process(body, message, tmp_path):
    (tmp_path / "__init__.py").write_text(
        f"import os, time\nclass make_simulator:\n    def reset(self):\n        {body}\n"
    )
    with start_workers(SimulatorSpec(tmp_path, {}, timeout=2), 1) as [worker]:
        worker.send("reset")
        with pytest.raises(OctapError, match=message):
            worker.receive()
    assert worker.process.poll() is not None
