"""The two entries that run on a CPU, on their published weights."""

import json

import numpy as np
import pytest
import torch
from tiny_checkpoints import build

from backbones.config import Source
from backbones.hub import locate
from experiments.config.options import Options

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 1, 112, 112, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "extra"), [("dinov2_small", ["conformance=true"]), ("smolvlm_256m", [])]
)
def test_the_doctor_passes_them(name, extra, octap, capsys):
    octap("doctor", f"backbone={name}", *extra, "format=json", "precision=float32")
    rows = json.loads(capsys.readouterr().out)
    assert all(row["ok"] for row in rows)
    assert (rows[-1]["check"] == "answers about an image") == (name == "smolvlm_256m")


def test_dinov2_sees_the_whole_image_and_is_pinned_to_a_commit():
    backbone = build("backbone=dinov2_small")
    states, _ = backbone(backbone.prepare(IMAGE, ["lift the red cube"]))
    assert states.shape == (1, 8, 65 + 6, 384)
    assert all(len(source.revision) == 40 for source in backbone.config.sources().values())
    with torch.device("meta"):
        outline = backbone.outline(Options("doctor").files.card("dinov2_small")["architecture"])
    assert {k: v.shape for k, v in outline.model.state_dict().items()} == {
        k: v.shape for k, v in backbone.vision.state_dict().items()
    }


def test_smolvlm_gets_one_tile_in_its_chat_template():
    prepare = build("backbone=smolvlm_256m").prepare
    prompt = prepare.processor.decode(prepare(IMAGE, ["lift it"])["input_ids"][0])
    assert prompt.startswith("<|im_start|>User:<fake_token_around_image>")
    assert prompt.endswith("lift it<end_of_utterance>\nAssistant:")
    assert prompt.count("<image>") == 64


def test_a_folder_named_like_a_pinned_hub_model_does_not_replace_it(tmp_path, monkeypatch):
    source = Source("facebook/dinov2-small")
    published = locate(source)
    (tmp_path / source.path).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert locate(source) == published
