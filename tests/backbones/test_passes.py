"""Octap's own forward passes, against transformers'."""

from functools import cache

import pytest
import torch
import transformers
from tiny_checkpoints import OPTIONS, build
from waits import waits

from backbones.families.decoder import is_plain, with_images
from backbones.placeholder.inputs import example
from policy.embodiments.direct import Direct
from policy.policy import Policy

VLMS = ["qwen3_vl_4b", "rex_omni_3b", "smolvlm_256m", "paligemma_3b"]
NAMES = [*VLMS, "groundingpi", "locate_anything_3b", "dinov2_small", "vit_base"]
IMAGES = example(2, (2, 140, 196))[0]  # two views, with uneven windows
TEXTS = ["lift the ball", "put the red cube in the green bowl"]


@pytest.fixture(scope="module")
def built(entry):
    return cache(lambda name: build(*entry(name), "backbone.mode=finetune"))


@pytest.mark.parametrize("name", NAMES)
def test_taps_and_gradients_are_the_stock_models(name, built, monkeypatch):
    def run():
        states, mask = backbone(backbone.prepare(images, TEXTS))
        real = states.transpose(1, 2)[mask]
        return real, torch.autograd.grad(real.square().mean(), [*backbone.blocks().parameters()])

    backbone = built(name)
    assert not backbone.waits
    for images in (IMAGES, IMAGES.swapaxes(2, 3).copy()):  # noqa: B007
        found = run()
        with monkeypatch.context() as patch:
            patch.setattr(backbone, "waits", True)
            patch.setattr(backbone.prepare, "direct", None, raising=False)
            torch.testing.assert_close(found, run(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_chunk_never_waits_for_the_device(name, built, monkeypatch):
    def found():
        inputs = backbone.prepare(IMAGES, TEXTS)
        with torch.inference_mode(), waits(inputs.values()) as calls:
            policy.predict(inputs, torch.zeros(2, 1), torch.zeros(2, head.horizon, 1))
        return calls

    backbone, head = built(name), OPTIONS.jobs(["policy=small"])[0].config.policy
    policy = Policy(backbone, head, Direct([], [], ["x"], ["x"])).eval()
    calls = found()
    if name == "smolvlm_256m" and transformers.__version__ < "5.27":
        assert {*calls} <= {"__getitem__", "__setitem__"}  # as its tower places the patches
    else:
        assert calls == []
    monkeypatch.setattr(backbone, "waits", True)
    monkeypatch.setattr(backbone.prepare, "direct", None, raising=False)
    assert len(found()) > len(calls)


def test_a_decoder_that_needs_a_mask_makes_its_own_pass():
    def plain(attention="sdpa", **settings):
        return is_plain(transformers.Qwen2Config(attn_implementation=attention, **settings))

    assert plain() and not plain("eager")
    assert not plain(use_sliding_window=True, sliding_window=8, max_window_layers=1)


def test_image_tokens_must_fill_their_places():
    with pytest.raises(ValueError, match="2 places for 3 image tokens"):
        with_images(torch.zeros(1, 5, 4), torch.arange(2), torch.ones(3, 4))
