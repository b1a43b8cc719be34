"""Every way of running a policy gives the same actions, with all the ablations at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from envs.tabletop.benchmark import Tabletop
from experiments.config.commands import ServeCommand
from experiments.config.sections import EvalConfig
from experiments.deploy.clients import Client
from experiments.deploy.wire import pack
from experiments.evaluation.rollouts import Rollout, roll_out, simulators
from octap import Player, Policy, Stream

STEPS = 12


@pytest.fixture(scope="module")
def folder(octap, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("ablated")
    options = ["policy.history=1", "policy.actions=relative", "backbone.prompt=put {instruction}"]
    octap("train", *tiny, *options, "train.ema=0.9", f"out={out}")
    return out / "policy"


def test_evaluation_stream_server_and_plugin_agree(folder, monkeypatch):
    from experiments.deploy.lerobot_plugin.configuration_octap import OctapConfig
    from experiments.deploy.lerobot_plugin.modeling_octap import OctapPolicy

    policy, played = Policy.load(folder, "cpu", "float32"), {}
    episode = replace(Tabletop().test_episode("in_distribution", "lift", 0, 0), step_limit=STEPS)
    shown, question = {}, Rollout.question

    def watched(self):
        shown[sum(map(len, self.chunks))] = self.observation()
        return question(self)

    monkeypatch.setattr(Rollout, "question", watched)
    base = EvalConfig(0, "none", 0, execute=5, workers=1)
    with simulators(policy, Tabletop(), base) as workers:
        for timing in [(0, False), (2, False), (2, True)]:
            config = replace(base, delay=timing[0], rtc=timing[1])
            [rollout] = roll_out(policy, workers, [episode], config)
            played[timing] = np.concatenate(rollout.chunks), [shown[t] for t in range(STEPS)]
    assert len({actions.tobytes() for actions, _ in played.values()}) == 3

    client = Client(policy, ServeCommand())
    for (delay, rtc), (actions, seen) in played.items():
        with policy.stream(5, delay, rtc, rng=episode.seed) as stream:
            np.testing.assert_allclose([*map(stream.step, seen)], actions, atol=1e-6)

    rng, (actions, seen) = np.random.default_rng(episode.seed), played[2, True]
    player = Player(8, [8], execute=5, delay=2, rtc=True)
    with Stream(lambda asked: policy.act(client.read(pack(asked))[0], rng), player) as stream:
        np.testing.assert_allclose([*map(stream.step, seen)], actions, atol=1e-6)

    settings = OctapConfig(n_action_steps=5, seed=episode.seed, device="cpu", dtype=torch.float32)
    plugin, (actions, seen) = OctapPolicy(settings, folder), played[0, False]
    for action, each in zip(actions, seen, strict=True):
        batch = {
            "observation.images.front": torch.tensor(each["images"]["front"]).movedim(2, 0)[None],
            "observation.state": torch.tensor(each["state"])[None],
            "task": each["instruction"],
        }
        np.testing.assert_allclose(plugin.select_action(batch)[0], action, atol=1e-6)
