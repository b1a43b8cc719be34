from dataclasses import asdict

import numpy as np
import pytest

from envs.benchmark import Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import SimulatorSpec, call_each, start_workers
from octap import OctapError

TABLETOP = Tabletop()
SPEC = TABLETOP.simulator(TABLETOP.embodiment(112), Installation())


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
    episodes = [episode(task, split, index) for index in range(50)]
    assert np.mean([r["success"] for _, r in call_each(workers, "demonstrate", episodes)]) > 0.95


@pytest.mark.parametrize("task", TABLETOP.tasks)
def test_recorded_actions_replay_to_the_recorded_observations(call, task):
    shown = call("demonstrate", episode(task))
    call("reset", episode(task))
    seen = call("step", shown["actions"][:8])["observation"]
    assert np.array_equal(seen["images"]["front"], shown["images"]["front"][8])
    assert np.array_equal(seen["state"], shown["state"][8])
    assert call("step", shown["actions"][8:])["success"]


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


def test_lifting_another_object_first_fails_for_good(call):
    wrong = call("demonstrate", episode(target=0))["actions"]
    right = call("demonstrate", episode(target=1))["actions"]
    call("reset", episode(target=1))
    status = call("step", np.concatenate([wrong, right]))
    assert status["done"] and not status["success"] and status["steps"] <= len(wrong)


def test_placing_needs_the_named_container_and_a_release(call):
    actions = call("demonstrate", episode("place", container="bowl"))["actions"]
    call("reset", episode("place", container="box"))
    assert not call("step", actions)["success"]
    actions[16:, 3] = 0
    call("reset", episode("place", container="bowl"))
    assert not call("step", actions)["success"]


def test_an_episode_owes_nothing_to_the_one_before(call):
    first = call("demonstrate", episode())
    other = call("demonstrate", episode("place", "clean2random"))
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
