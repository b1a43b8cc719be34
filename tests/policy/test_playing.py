import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from envs.benchmark import Episode
from experiments.config.sections import EvalConfig
from experiments.evaluation.rollouts import Rollout
from octap import OctapError, Player, Policy, Stream
from policy.heads.inpainting import Inpainting, soft_mask


def numbered(question):
    """Each action says at which step it was asked for, and for which step it is meant."""
    asked = question["step"]
    return np.array([[asked, asked + row] for row in range(8)], np.float32)


@pytest.mark.parametrize(("execute", "delay"), [(8, 0), (3, 0), (6, 2), (4, 2), (4, 4), (1, 1)])
def test_a_chunk_is_played_only_once_it_has_arrived(execute, delay):
    player = Player(8, execute=execute, delay=delay)
    asked = range(0, 24, execute)
    played = np.concatenate([player.play(numbered(player.see({"step": t}, t))) for t in asked])
    expected = [[max(t for t in asked if t == 0 or t + delay <= step), step] for step in range(24)]
    assert played.tolist() == expected
    with Stream(numbered, Player(8, execute=execute, delay=delay)) as stream:
        assert [stream.step({"step": step}).tolist() for step in range(24)] == expected


def test_the_robot_moves_while_the_next_chunk_is_computed():
    release, questions = threading.Event(), []

    def slow(question):
        questions.append(question)
        assert question["step"] == 0 or release.wait(30)
        return numbered(question)

    with Stream(slow, Player(8, execute=4, delay=2, rtc=True)) as stream:
        assert [stream.step({"step": step})[0] for step in range(6)] == [0] * 6
        release.set()
        assert stream.step({"step": 6})[0] == 4
    assert "previous" not in questions[0]
    assert (questions[1]["previous"][:, 1].tolist(), questions[1]["delay"]) == ([4, 5, 6, 7], 2)


def test_a_history_has_the_same_ages_however_often_it_asks():
    player, frame = Player(8, ages=[8, 4], execute=6), {"step": 0}
    found = {}
    for step in range(0, 19, player.interval):
        frame["step"] = step  # as a camera reuses its buffer
        if question := player.see(frame, step):
            found[step] = [each["step"] for each in question["history"]]
    assert found == {0: [0, 0], 6: [0, 2], 12: [4, 8], 18: [10, 14]}


@pytest.mark.parametrize("given", [{"delay": 5}, {"execute": 7, "delay": 2}, {"rtc": True}])
def test_timings_that_no_chunk_fits_are_refused(given):
    with pytest.raises(OctapError, match="chunks"):
        Player(8, **given)


def test_the_mask_is_lerobots():
    from lerobot.policies.rtc.configuration_rtc import RTCAttentionSchedule, RTCConfig
    from lerobot.policies.rtc.modeling_rtc import RTCProcessor

    theirs = RTCProcessor(RTCConfig(prefix_attention_schedule=RTCAttentionSchedule.EXP))
    for sizes in [(2, 6, 10), (0, 4, 8), (4, 4, 8), (3, 16, 16)]:
        np.testing.assert_allclose(soft_mask(*sizes), theirs.get_prefix_weights(*sizes), atol=1e-6)


def test_guidance_carries_the_free_steps_to_the_mode_of_the_committed_ones():
    modes = torch.tensor([-1.0, 1.0]).view(2, 1, 1, 1)

    def ends(weights):
        guide = Inpainting(torch.ones(200, 8, 1), weights.expand(200, -1), steps=10)
        x = torch.randn(200, 8, 1, generator=torch.Generator().manual_seed(0))
        for time in np.arange(10) / 10:

            def field(x, time=time):  # exact, for chunks that are all −1 or all 1
                odds = -((x - time * modes) ** 2).sum((2, 3), keepdim=True) / (2 * (1 - time) ** 2)
                return ((odds.softmax(0) * modes).sum(0) - x) / (1 - time)

            x = x + guide(field, x, time) / 10
        return (x[:, -1] > 0).float().mean()

    assert 0.4 < ends(torch.zeros(8)) < 0.6
    assert ends(torch.from_numpy(soft_mask(2, 4, 8))) > 0.95


def test_a_policy_agrees_with_what_is_committed(finished_run, observation):
    policy = Policy.load(finished_run / "policy", "cpu", "float32")
    free, previous = policy.act(observation, 0), policy.act(observation, 1)[:5]
    asked = observation | {"previous": previous, "delay": 2}
    guided = policy.act(asked, 0)
    np.testing.assert_array_equal(guided[:2], previous[:2])
    assert abs(guided - previous[2])[2].sum() < abs(free - previous[2])[2].sum() / 2
    both = policy.act_batch([asked, observation], [np.random.default_rng(0) for _ in range(2)])
    np.testing.assert_allclose(both, [guided, free], atol=1e-5)
    with pytest.raises(OctapError, match="'delay' must be"):
        policy.act(asked | {"delay": 6})


def test_a_simulator_that_judges_chunks_is_told_where_they_end():
    sent, policy = [], SimpleNamespace(player=lambda *timing: Player(8, [3], *timing))
    worker = SimpleNamespace(
        send=lambda *x: sent.append(x[2:]), spec=SimpleNamespace(judges_chunks=True)
    )
    episode = Episode("s", "t", 0, 0, "lift", "", 9, {})
    rollout = Rollout(episode, worker, policy, EvalConfig(0, "none", 0, execute=6))
    rollout.advance(np.zeros((8, 1)))
    rollout.advance()
    assert sent[1:] == [(False,), ()]
