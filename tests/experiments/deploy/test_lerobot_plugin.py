import shutil
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from lerobot.configs import PreTrainedConfig
from lerobot.envs import EnvConfig
from lerobot.inference.sync import SyncInferenceEngine
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.rollout.context import _load_pretrained_policy
from lerobot.scripts import lerobot_eval
from offline_hub import offline_hub, publish  # noqa: F401

from envs.robocasa_gr1.benchmark import EMBODIMENT as GR1
from octap import OctapError, Policy
from policy.embodiments import KINDS, build_embodiment
from policy.lerobot_settings import lerobot_settings

pytestmark = pytest.mark.usefixtures("offline_hub")
EXACT = ["--device=cpu", "--dtype=float32", "--seed=7"]
STEPS = 10  # more than a chunk


class Recorder(gymnasium.Env):
    """Shows seeded noise under LeRobot's keys, and keeps what it showed and what it was sent."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode, task, episodes = "rgb_array", "noise", {}
    action_space = spaces.Box(-1, 1, (4,))
    observation_space = spaces.Dict(
        pixels=spaces.Dict(top=spaces.Box(0, 255, (112, 112, 3), np.uint8)),
        agent_pos=spaces.Box(-1, 1, (4,)),
    )
    task_description, _max_episode_steps = "lift the ball", STEPS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.log = self.episodes[seed] = []
        self.task_description = ["lift the ball", "put the red cube in the bowl"][(seed or 0) % 2]
        return self.show(), {}

    def step(self, action):
        self.log.append((self.shown, np.array(action)))
        return self.show(), 0.0, False, False, {"is_success": False}

    def render(self):
        return self.shown["images"]["front"]

    def show(self):
        image = self.np_random.integers(0, 256, (112, 112, 3), np.uint8)
        state = self.np_random.uniform(-0.1, 0.2, 4).astype(np.float32)
        self.shown = {"images": {"front": image}, "state": state}
        self.shown["instruction"] = self.task_description
        return {"pixels": {"top": image}, "agent_pos": state}


@EnvConfig.register_subclass("recorder")
@dataclass
class RecorderConfig(EnvConfig):
    task: str = "Noise-v0"
    fps: int = 10


# With no wrapper, which would hide `task_description` from LeRobot.
gymnasium.register("gym_recorder/Noise-v0", Recorder, order_enforce=False)


@pytest.fixture(scope="module")
def direct(finished_run):
    return Policy.load(finished_run / "policy", "cpu", "float32")


def rollout(path, *options, revision=None):
    """Builds what `lerobot-rollout` drives a robot with."""
    import_module("octap.lerobot")
    config = PreTrainedConfig.from_pretrained(path, revision=revision, cli_overrides=list(options))
    policy = _load_pretrained_policy(config).to("cpu").eval()
    moments = {"mean": torch.full((4,), 5.0), "std": torch.full((4,), 9.0)}
    processors = make_pre_post_processors(
        config,
        config.pretrained_path,
        dataset_stats={"action": moments, "observation.state": moments},  # must go unused
        preprocessor_overrides={
            "device_processor": {"device": "cpu"},
            "rename_observations_processor": {"rename_map": {}},
        },
    )
    return policy, SyncInferenceEngine(policy, *processors, {}, [], "lift the ball", "cpu", "arm")


def frame(observation):
    state = np.array(observation["state"], np.float32)
    return {"observation.images.front": observation["images"]["front"], "observation.state": state}


@pytest.mark.parametrize("saved_by", ["this version", "0.1.0"])
def test_lerobot_eval_executes_the_actions_of_a_direct_call(
    finished_run, direct, monkeypatch, saved_by
):
    folder = shutil.copytree(finished_run / "policy", Path("café run/policy"))
    naming = [f"--policy.path={folder}"]
    if saved_by == "0.1.0":
        for name in ("config.json", "README.md"):
            (folder / name).unlink()
        naming = ["--policy.type=octap", f"--policy.pretrained_path={folder}"]
    line = [
        *naming,
        "--policy.discover_packages_path=octap.lerobot",
        *(option.replace("--", "--policy.") for option in EXACT),
        '--rename_map={"observation.images.top": "observation.images.front"}',
        *"--env.type=recorder --eval.n_episodes=2 --eval.batch_size=2 --seed=0".split(),
        "--eval.use_async_envs=false",
        "--tf32=false",
    ]
    monkeypatch.setattr(sys, "argv", ["lerobot-eval", *line])
    monkeypatch.setattr(Recorder, "episodes", {})
    with torch.backends.cudnn.flags():  # it sets these for the whole process
        lerobot_eval.eval_main()
    for seed in (0, 1):
        shown, executed = zip(*Recorder.episodes[seed], strict=True)
        rng = np.random.default_rng(7)
        expected = np.concatenate([direct.act(observation, rng) for observation in shown[::8]])
        np.testing.assert_allclose(executed, expected[:STEPS], atol=1e-4)


def test_a_robot_gets_exactly_the_actions_of_a_direct_call(finished_run, direct, observation):
    _, engine = rollout(finished_run / "policy", *EXACT, "--n_action_steps=3")
    rng = np.random.default_rng(7)
    expected = np.concatenate([direct.act(observation, rng)[:3] for _ in range(2)])
    for _ in range(2):  # the first episode ends with an action still queued
        engine.reset()
        actions = [engine.get_action(frame(observation)) for _ in range(5)]
        np.testing.assert_array_equal(actions, expected[:5])


def test_lerobots_seed_decides_the_noise_by_default(finished_run, observation):
    _, engine = rollout(finished_run / "policy", "--device=cpu")
    actions = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        engine.reset()
        actions.append(engine.get_action(frame(observation)))
    assert actions[0].equal(actions[1]) and not actions[0].equal(actions[2])


def test_a_hub_id_loads_at_its_revision(finished_run, direct, observation):
    publish(finished_run / "policy", "lab/lifter", branch="v2")
    _, engine = rollout("lab/lifter", *EXACT, revision="v2")
    action = engine.get_action(frame(observation))
    np.testing.assert_array_equal(action, direct.act(observation, 7)[0])


def test_mistakes_are_refused(finished_run, tmp_path):
    with pytest.raises(OctapError, match="from 1 to the policy's horizon, 8"):
        rollout(finished_run / "policy", "--n_action_steps=9")
    policy = get_policy_class("octap").from_pretrained(finished_run / "policy")
    image = torch.zeros(1, 3, 112, 112)
    batch = {"observation.images.front": image, "observation.state": torch.zeros(1, 4)}
    for change, message in [
        ({"task": [""]}, "needs an instruction"),
        ({"task": "lift", "observation.images.front": image - 1}, "its own normalisation"),
        ({"task": "lift", "observation.images.front": image[..., :64]}, "shape"),
    ]:
        with pytest.raises(OctapError, match=message):
            policy.select_action(batch | change)
    for call in (lambda: policy(batch), lambda: policy.save_pretrained(tmp_path / "saved")):
        with pytest.raises(OctapError, match="`octap train`"):
            call()
    with pytest.raises(OctapError, match=r"--policy\.path"):
        type(policy)(policy.config_class())


JOINTS = {"cameras": ["top", "wrist"], "image_size": [32, 48], "action_names": ["pan", "lift"]}
EMBODIMENTS = [
    {"kind": "direct", **JOINTS, "state_names": ["pan", "lift"]},
    {"kind": "resized", **JOINTS, "state_names": [], "camera_sizes": [[20, 30], [40, 10]]},
    {"kind": "aloha", "actions": "ee"},
    {"kind": "aloha", "actions": "joints"},
    GR1,
]


def test_every_embodiment_takes_and_gives_what_lerobot_is_told():
    assert {described["kind"] for described in EMBODIMENTS} == set(KINDS)
    for embodiment in map(build_embodiment, EMBODIMENTS):
        settings = lerobot_settings(SimpleNamespace(horizon=8), embodiment)
        shapes = {k.rpartition(".")[2]: v["shape"] for k, v in settings["input_features"].items()}
        state = embodiment.state(np.full(shapes.pop("state", 0), 0.5))
        embodiment.images({c: np.zeros((h, w, 3), np.uint8) for c, (_, h, w) in shapes.items()})
        action = embodiment.decode_chunk(
            None, np.random.default_rng(0).normal(size=embodiment.widths[1])
        )
        assert len(state) == embodiment.widths[0]
        assert list(action.shape) == settings["output_features"]["action"]["shape"]
        names = settings.get("action_feature_names")
        assert names == (["pan", "lift"] if embodiment.kind == "direct" else None)
