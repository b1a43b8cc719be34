import csv
import shutil

import numpy as np
import pytest
import torch

from experiments.analysis.results import Results
from experiments.analysis.sections import arrange
from experiments.evaluation import closed_loop
from experiments.evaluation.probing import probe_taps
from experiments.report import gallery, page
from experiments.runs.probe import Probe
from octap import Policy


@pytest.fixture
def policy(finished_run):
    return Policy.load(finished_run / "policy", "cpu", "float32")


@pytest.fixture
def observations(observation):
    other = {"front": observation["images"]["front"][::-1] // 3}
    return [observation, observation | {"images": other, "instruction": "lift the big red cube"}]


@pytest.mark.parametrize("pathway", ["resampler", "projector"])
def test_reliance_finds_the_only_tap_that_is_read(pathway, policy, observations):
    for tap, block in enumerate(policy.head.dit.blocks[::2]):
        block.key_value.weight.mul_(10 * (tap == 2))
    if pathway == "projector":
        policy.head.conditioner.resampler = None
    probe = probe_taps(policy, observations)
    np.testing.assert_allclose(probe.reliance, 100 * (np.arange(8) == 2), atol=0.5)
    assert (probe.attention is None) == (pathway == "projector")
    assert probe_taps(policy, observations[:1] * 2).reliance is None


def test_a_map_holds_the_weights_that_the_resampler_used(policy, observations):
    attend, calls = policy.head.conditioner.resampler.attend, []
    attend.register_forward_hook(lambda _, inputs, __: calls.append(inputs))
    probe = probe_taps(policy, observations)
    query, key, value, keep = calls[0]
    marked = torch.zeros_like(value)
    marked[:, 1 + 4 * 2 + 3] = 1  # after the class token, row 2 and column 3
    read = attend(query, key, marked, keep)[:8].mean(dim=(1, 2))
    np.testing.assert_allclose(probe.attention[0, :, 0, 2, 3], read, rtol=1e-4)
    np.testing.assert_array_equal(probe.pictures[0, 0], observations[0]["images"]["front"])


def test_evaluation_stores_what_the_report_draws_without_a_model(run_copy, octap, monkeypatch):
    options = ["eval.episodes=1", "eval.splits=in_distribution", "eval.step_limit=2"]
    monkeypatch.setattr(closed_loop, "_save_video", lambda *_: None)
    octap("eval", f"run={run_copy}", *options, "eval.workers=1")
    monkeypatch.setattr(closed_loop, "probe_taps", None)  # it is measured once
    octap("eval", f"run={run_copy}", *options)
    shutil.rmtree(run_copy / "policy")
    [file] = run_copy.glob("eval/*/taps.npz")
    [section] = arrange(Results.read(run_copy))
    reliance, maps = (each.figure for each in gallery._taps(section))
    assert list(reliance.axes[0].lines[0].get_ydata()) == list(Probe.read(file).reliance)
    assert len(maps.axes) == 2 * 9 + 1

    monkeypatch.setattr(page, "named_figures", lambda *_: ())
    page.report(run_copy)
    assert len(list(csv.DictReader((run_copy / "report" / "taps.csv").open()))) == 8
    file.write_bytes(file.read_bytes()[:500])
    page.report(run_copy)
    assert not (run_copy / "report" / "taps.csv").exists()
