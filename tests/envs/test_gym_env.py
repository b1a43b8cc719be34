import gc
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

from envs.benchmark import Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import start_workers
from octap import OctapError

ID = "octap.gym:octap/Tabletop-v0"


@pytest.fixture(scope="module")
def env():
    with gymnasium.make(ID, task="place", split="clean2random", render_mode="rgb_array") as made:
        yield made


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checks_without_a_warning(env):
    check_env(env.unwrapped)


@pytest.fixture
def scored_env():
    options = {"task": "place", "split": "clean2random", "render_mode": "rgb_array"}
    with gymnasium.make(ID, scenes="test", **options) as made:
        yield made


def test_no_seed_gives_a_test_scene_unless_asked(env, scored_env):
    practice, test = (
        {each.reset(seed=seed)[0]["state"].tobytes() for seed in range(20)}
        for each in (env, scored_env)
    )
    assert len(practice | test) == 40


def test_on_request_a_seed_plays_the_evaluations_episode_to_its_last_image(scored_env):
    env = scored_env
    benchmark = Tabletop()
    episode = benchmark.test_episode("clean2random", "place", 3, 0)
    with start_workers(benchmark.simulator(benchmark.embodiment(112), Installation()), 1) as [sim]:
        shown = sim.call("demonstrate", asdict(episode))
    observation, _ = env.reset(seed=3)
    assert observation["instruction"] == episode.instruction
    for step, action in enumerate(shown["actions"]):
        np.testing.assert_array_equal(
            observation["images"]["front"], shown["images"]["front"][step]
        )
        np.testing.assert_array_equal(observation["state"], shown["state"][step])
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space and not truncated
        assert reward == terminated == info["is_success"]
        if terminated:
            break
    assert terminated
    np.testing.assert_array_equal(env.render(), shown["images"]["front"][step + 1])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(action)


def test_an_idle_arm_is_truncated_at_the_step_limit(env):
    observation, _ = env.reset(seed=0)
    ends = [env.step(observation["state"])[1:4] for _ in range(96)]
    assert ends == [(0, False, False)] * 95 + [(0, False, True)]


def test_resets_without_a_seed_give_new_scenes(env):
    states = {env.reset(seed=seed)[0]["state"].tobytes() for seed in (0, 1, None, None)}
    assert len(states) == 4


@pytest.mark.parametrize("action", [np.zeros((8, 4)), np.zeros(3), [0, np.nan, 0, 0]])
def test_a_bad_action_is_refused(env, action):
    env.reset()
    with pytest.raises(OctapError, match="4 finite numbers"):
        env.step(action)


@pytest.mark.parametrize(
    "option", [{"task": "stack"}, {"split": "ood"}, {"image_size": 0}, {"scenes": "eval"}]
)
def test_a_bad_argument_is_refused(option):
    with pytest.raises(OctapError, match=f"{next(iter(option))} must be"):
        gymnasium.make(ID, **option)


def test_a_dropped_environment_leaves_no_process():
    before = set(psutil.Process().children())
    env = gymnasium.make(ID, image_size=32)
    assert env.reset(seed=0)[0]["images"]["front"].shape == (32, 32, 3)
    [worker] = set(psutil.Process().children()) - before
    del env
    gc.collect()
    assert not worker.is_running()


def test_registering_imports_no_model_or_simulator():
    code = "import sys, octap.gym; assert not {'torch', 'mujoco', 'lerobot'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_example_runs(finished_run):
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    code = page.rpartition("```python\n")[2].partition("```")[0]
    exec(code.replace("runs/demo/seed=0", str(finished_run)), names := {})
    assert names["info"] == {"is_success": False}
