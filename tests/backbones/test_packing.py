import copy

import pytest
import torch
from torch import nn

from backbones import packing
from experiments.runtime.closeness import relative_error
from octap import Policy
from octap.formats import read_lines


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(256, 96).requires_grad_(False)


@pytest.mark.parametrize(("kind", "most"), [(packing.Packed, 1e-6), (packing.Quantised, 0.015)])
def test_a_packed_layer_follows_its_weights_and_gives_gradients(layer, kind, most):
    x, plain = torch.randn(2, 7, 256), layer.forward
    x[..., 3] *= 300  # as a language model's few huge channels
    layer.forward = kind(layer)
    assert relative_error(layer(x), plain(x)) < most
    torch.testing.assert_close(layer(x[1, :2]), layer(x)[1, :2], rtol=1e-4, atol=1e-4)
    layer.weight.neg_()
    assert relative_error(copy.deepcopy(layer)(x), plain(x)) < most
    assert relative_error(layer(x), plain(x)) < most
    [gradient] = torch.autograd.grad(layer(x.requires_grad_()).sum(), x)
    torch.testing.assert_close(gradient[0, 0], layer.weight.sum(0))


def test_int8_is_asked_for_and_recorded(octap, refusal, tiny, run_copy, observation, monkeypatch):
    monkeypatch.setattr(packing, "SMALLEST", 1)
    exact, lossy = (
        Policy.load(run_copy / "policy", "cpu", name).act(observation, 0)
        for name in ("float32", "int8")
    )
    assert 1e-5 < relative_error(lossy, exact) < 0.02
    short = ["eval.episodes=1", "eval.splits=in_distribution", "eval.step_limit=2", "eval.videos=0"]
    octap("eval", f"run={run_copy}", "eval.precision=int8", "eval.workers=1", *short)
    [file] = run_copy.glob("eval/*/episodes.jsonl")
    record = read_lines(file)[0]
    assert record["precision"] == ["float32", "int8"] and "precision=int8" in record["variant"]
    assert "precision must be" in refusal("train", *tiny, "train.precision=int8", f"out={file}x")
