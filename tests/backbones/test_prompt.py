"""`backbone.prompt`, from the command line to the caches and the saved policy."""

import pickle

import numpy as np
import pytest
import torch
from tiny_checkpoints import build

from experiments.commands.conformance import IMAGES
from experiments.config.options import Options
from experiments.data.tap_cache import cache_key
from experiments.runs.run import Run
from experiments.training.train import read_data
from octap import Policy

TEMPLATE = 'Q: {0}, ${x}/it\'s "{instruction}" in the bowl=é?'
FAMILIES = ["dinov2_small", "qwen3_vl_4b", "groundingpi", "wan22_ti2v_5b"]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_reads_the_filled_template(name, entry):
    prompted = build(*entry(name), "backbone.prompt=put {instruction} in {0}").prepare
    in_worker = pickle.loads(pickle.dumps(prompted))
    found = in_worker(IMAGES[:1, None], ["the {red} {instruction}"])
    expected = build(*entry(name)).prepare(IMAGES[:1, None], ["put the {red} {instruction} in {0}"])
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_the_text_cache_holds_what_the_model_will_read(entry, tmp_path, monkeypatch):
    for prompt in ("{instruction}", "put {instruction}"):
        backbone = build(*entry("wan22_ti2v_5b"), f"backbone.prompt={prompt}")
        backbone.read_ahead(["the cube"], tmp_path)
        monkeypatch.setattr(backbone.text, "encode", lambda *_: pytest.fail("not read ahead"))
        backbone(backbone.prepare(IMAGES[:1, None], ["the cube"]))
    assert len(list(tmp_path.glob("*.bin"))) == 2


@pytest.mark.parametrize("template", ["", "lift {task}", "{ instruction }"])
def test_a_template_without_the_placeholder_is_refused(template, refusal):
    said = refusal("doctor", "backbone=dinov2_small", f"backbone.prompt={template}")
    assert "backbone.prompt must hold {instruction}" in said


def test_it_is_part_of_the_run_the_tap_cache_and_the_policy(
    octap, refusal, tiny, finished_run, observation, tmp_path
):
    options = [*tiny, "train.updates=1", f"out={tmp_path}"]
    octap("train", *options, f"backbone.prompt={TEMPLATE}")
    assert f"backbone.prompt={TEMPLATE}" in Run.read(tmp_path).variant
    assert "backbone.prompt" not in Run.read(finished_run).settings
    assert "prompt" not in (finished_run / "policy" / "policy.json").read_text()
    assert "backbone.prompt (was" in refusal("train", *options)

    policy, plain = (Policy.load(run / "policy", "cpu") for run in (tmp_path, finished_run))
    samples = read_data(Options("train").jobs(options)[0].config)[1]
    keys = {cache_key(each, samples, Run.read(tmp_path).contents, 0) for each in (policy, plain)}
    assert len(keys) == 2

    actions = policy.act(observation, 0)
    policy.backbone = plain.backbone
    filled = TEMPLATE.replace("{instruction}", observation["instruction"])
    np.testing.assert_array_equal(actions, policy.act(observation | {"instruction": filled}, 0))
    assert not np.array_equal(actions, policy.act(observation, 0))
