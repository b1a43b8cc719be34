"""Convolutional nets, and text encoders of any width."""

import numpy as np
import pytest
import tiny_checkpoints
import torch
import transformers as hf
from tiny_checkpoints import OPTIONS, build

from experiments.commands.conformance import IMAGES, SHORT, Conformance
from octap import OctapError


def tapped(*options):
    """The backbone, once its taps have passed for its blocks' outputs."""
    command = OPTIONS.jobs(options)[0].config
    suite = Conformance(command.backbone, command.policy, torch.device("cpu"), torch.float32)
    suite.taps_are_the_chosen_blocks_outputs()
    return suite.backbone


def test_each_stage_keeps_its_channels_on_the_last_stages_grid(entry):
    backbone = build(*entry("resnet50"), "backbone.taps=9", "backbone.processor.size.width=96")
    inputs = backbone.prepare(IMAGES[:1, None], [SHORT])
    seen = backbone(inputs).states[0, :, :6]
    maps = backbone.vision(inputs["pixel_values"][0], output_hidden_states=True).hidden_states[1:]
    for tap, start, stage in zip([1, 3, 6, 8], [0, 16, 32, 64], maps, strict=True):
        expected, cells = torch.zeros(6, 112), torch.nn.AdaptiveAvgPool2d((2, 3))(stage)
        expected[:, start : start + stage.shape[1]] = cells[0].flatten(1).T
        torch.testing.assert_close(seen[tap, :, :112], expected)


def test_like_cells_differ_by_position_at_any_scale(entry):
    backbone = build(*entry("resnet50"))
    faint, strong = (backbone.tokens(8, torch.full((1, 48, 8, 8), x))[0] for x in (1e-3, 1e3))
    torch.testing.assert_close(faint * 1e3, strong / 1e3, atol=1e-4, rtol=0)
    assert torch.pdist(strong).min() > 0.2 * strong[0].norm()


def test_the_whole_of_a_wide_image_is_seen(entry):
    images = np.zeros((2, 1, 60, 160, 3), np.uint8)
    images[1, :, :, :4] = 255
    plain, marked = build(*entry("resnet50")).prepare(images, [SHORT] * 2)["pixel_values"]
    assert not plain.equal(marked)


def test_a_resnet_takes_any_size_and_refuses_lora(entry):
    backbone = build(*entry("resnet50"), "backbone.processor.size.width=112")
    assert backbone(backbone.prepare(IMAGES[:1, None], [SHORT])).mask.sum() == 2 * 4 + 6
    with pytest.raises(OctapError, match="no linear layers"):
        build(*entry("resnet50"), "backbone.mode=lora")


def test_a_convnext_takes_lora_and_refuses_a_size_that_it_would_crop(tmp_path):
    tiny_checkpoints.convolutional({"model_type": "convnext"}, tmp_path)
    options = tiny_checkpoints.options("resnet50", tmp_path)
    backbone = tapped(*options, "backbone.mode=lora")
    assert sum(weight.requires_grad for weight in backbone.parameters()) == 9 * 2 * 2
    backbone.prepare.overrides["size"]["width"] = 112
    with pytest.raises(OctapError, match="multiples of 32"):
        backbone(backbone.prepare(IMAGES[:1, None], [SHORT]))


@pytest.mark.parametrize("width", [8, 24])
def test_a_text_encoder_of_another_width_loses_no_channel(width, entry, tmp_path):
    tiny_checkpoints.text_encoder({"hidden_size": width, "num_attention_heads": 2}, tmp_path)
    backbone = tapped(*entry("dinov2_small"), f"backbone.text_model.path={tmp_path}/text")
    inputs = backbone.prepare(IMAGES[:1, None], [SHORT])
    words, states = backbone.text(inputs["input_ids"]).last_hidden_state, backbone(inputs).states
    assert backbone.width == max(16, width)
    torch.testing.assert_close(states[:, -1, -words.shape[1] :, :width], words)


def test_a_model_of_another_kind_is_refused(entry, tiny_models, tmp_path):
    swin = hf.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1])
    hf.SwinModel(swin).save_pretrained(tmp_path)
    with pytest.raises(OctapError, match="is a swin"):
        build(*entry("resnet50"), f"backbone.model.path={tmp_path}")
    with pytest.raises(OctapError, match="not a text encoder"):
        build(*entry("resnet50"), f"backbone.text_model.path={tiny_models[0]}")
