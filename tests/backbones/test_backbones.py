"""The registry's entries, on their published weights."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from backbones.base import tap_blocks
from backbones.config import Source
from backbones.registry import build_backbone
from experiments.options import Options
from octap import OctapError

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 1, 112, 112, 3), np.uint8)
SHORT, LONG = "lift the red cube", "put the green cylinder in the bowl"
# depth, width, image tokens, and the part that fine-tuning trains
FACTS = {
    "dinov2_small": (12, 384, 65, ("vision.encoder.layer.", "vision.layers.")),
    "smolvlm_256m": (30, 576, 64, ("model.text_model.layers.", "model.text_model.embed_tokens.")),
}


def settings(*arguments):
    return Options("train").jobs([*arguments, "data.root=d", "out=o"])[0].config.backbone


@pytest.fixture(scope="module", params=Options("train").groups["backbone"])
def backbone(request):
    return build_backbone(settings(f"backbone={request.param}", "backbone.mode=finetune"))


@torch.no_grad()
def taps(backbone, images, instructions):
    return backbone(backbone.prepare(images, instructions))


@pytest.fixture(scope="module")
def alone(backbone):
    return taps(backbone, IMAGES[:1], [SHORT])


@pytest.mark.parametrize(
    ("depth", "blocks"),
    [
        (36, [0, 5, 10, 15, 20, 25, 30, 35]),
        (30, [0, 4, 8, 12, 17, 21, 25, 29]),
        (28, [0, 4, 8, 12, 15, 19, 23, 27]),
        (18, [0, 2, 5, 7, 10, 12, 15, 17]),
    ],
)
def test_tapped_blocks(depth, blocks):
    assert tap_blocks(depth) == blocks


def test_too_few_blocks():
    with pytest.raises(OctapError, match="at least 8"):
        tap_blocks(7)


@torch.no_grad()
def test_taps_are_the_raw_outputs_of_the_chosen_blocks(backbone, alone):
    depth, width, image_tokens, _ = FACTS[backbone.config.name]
    assert (backbone.depth, backbone.width) == (depth, width)
    inputs = backbone.prepare(IMAGES[:1], [SHORT])
    if backbone.config.family == "vlm":
        output = backbone.model(**inputs, output_hidden_states=True)
        norm, states = backbone.model.text_model.norm, alone.states
        assert (inputs["input_ids"] == backbone.model.config.image_token_id).sum() == image_tokens
    else:
        output = backbone.vision(inputs["pixel_values"][0], output_hidden_states=True)
        norm, states = backbone.vision.layernorm, alone.states[:, :, :image_tokens]
    for tap, block in enumerate(tap_blocks(depth)[:-1]):
        torch.testing.assert_close(states[:, tap], output.hidden_states[block + 1])
    torch.testing.assert_close(norm(states[:, 7]), output.last_hidden_state)
    assert not torch.allclose(states[:, 7], output.last_hidden_state, atol=0.1)


def test_padding_changes_nothing(backbone, alone):
    states, mask = taps(backbone, IMAGES, [SHORT, LONG])
    assert mask[1].all() and not mask[0].all()
    assert (states[0][:, mask[0]] - alone.states[0]).norm() < 1e-4 * alone.states.norm()


@pytest.mark.parametrize(("image", "text"), [(1, SHORT), (0, "lift the blue cube")])
def test_image_and_instruction_each_change_every_tap(backbone, alone, image, text):
    change = taps(backbone, IMAGES[[image]], [text]).states - alone.states
    assert (change[0].abs().amax(dim=(1, 2)) > 0.1).all()


def test_a_second_view_adds_its_tokens(backbone, alone):
    both = taps(backbone, IMAGES.swapaxes(0, 1), [SHORT])
    assert both.mask.sum() - alone.mask.sum() >= FACTS[backbone.config.name][2]


def test_fine_tuning_reaches_the_tapped_transformer_and_nothing_else(backbone):
    backbone.train()(backbone.prepare(IMAGES[:1], [SHORT])).states.square().mean().backward()
    trained = FACTS[backbone.config.name][3]
    for name, parameter in backbone.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None) == name.startswith(trained)
    backbone.zero_grad()


def test_hub_models_are_pinned_to_a_commit(backbone):
    assert all(len(source.revision) == 40 for source in backbone.config.sources().values())


def test_the_prompt_is_the_chat_template_with_the_assistant_prefix():
    prepare = build_backbone(settings("backbone=smolvlm_256m")).prepare
    prompt = prepare.processor.decode(prepare(IMAGES[:1], [SHORT])["input_ids"][0])
    assert prompt.startswith("<|im_start|>User:<fake_token_around_image>")
    assert prompt.endswith(f"{SHORT}<end_of_utterance>\nAssistant:")
    with pytest.raises(OctapError, match="control token"):
        prepare(IMAGES[:1], ["lift the <image>"])


@pytest.mark.parametrize("fault", ["missing", "unexpected", "mismatched"])
def test_loading_is_strict(fault, tiny, tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models[0], tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    if fault == "missing":
        del tensors["layernorm.weight"]
    else:
        tensors["stray" if fault == "unexpected" else "layernorm.weight"] = torch.ones(3)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(OctapError, match=f"1 {fault} tensors"):
        build_backbone(replace(settings(*tiny), model=Source(str(folder))))


def test_a_mistyped_processor_setting_or_folder_is_refused(tiny):
    with pytest.raises(OctapError, match="do_centre_crop is not a setting"):
        build_backbone(settings(*tiny, "backbone.processor.do_centre_crop=false"))
    with pytest.raises(OctapError, match="is not a folder"):
        build_backbone(settings(*tiny, "backbone.model.path=/no/such/folder"))
