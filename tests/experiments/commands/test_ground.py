import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_checkpoints import OPTIONS

from backbones import hardware
from backbones.base import Answer
from backbones.families.moonvit.groundingpi import GroundingPI
from backbones.registry import build_generative
from experiments.commands.cli import main
from experiments.commands.doctor import judge
from octap import OctapError, grounding

IMAGE = np.random.default_rng(0).integers(0, 256, (56, 84, 3), np.uint8)
MUG = grounding.serialise([grounding.Entry("the robot's mug", [(141, 596, 234, 818)])], "boxes")


@pytest.fixture
def vlm(entry):
    config = OPTIONS.jobs(entry("groundingpi"))[0].config.backbone
    return hardware.place(build_generative(config), torch.device("cpu"), torch.float32)


def test_generation_uses_a_cache_and_equals_recomputing_everything(vlm):
    inputs, language = (
        vlm.prepare.encode(IMAGE[None, None], ["Point to: a."]),
        vlm.model.language,
    )
    embedded, ids = vlm._embed(inputs)["inputs_embeds"], []
    for _ in range(6):
        ids.append(int(language(inputs_embeds=embedded).logits[0, -1].argmax()))
        embedded = torch.cat(
            [embedded, language.model.embed_tokens(torch.tensor([ids[-1:]]))], dim=1
        )
    lengths = []
    vlm.blocks()[0].register_forward_hook(lambda *call: lengths.append(call[2].shape[1]))
    assert vlm.answer(IMAGE, "Point to: a.", 6) == (
        vlm.prepare.tokenizer.decode(ids),
        False,
    )
    assert lengths[1:] == [1] * 5


def test_a_model_that_says_an_answer_is_parsed_and_drawn(
    entry, vlm, octap, tmp_path, capsys, monkeypatch
):
    script = iter(vlm.prepare.tokenizer.encode(f"{MUG}<|im_end|>"))

    def dictate(_head, _inputs, logits):
        return logits.index_fill(-1, torch.tensor(next(script)), 1e4)

    vlm.model.language.lm_head.register_forward_hook(dictate)
    monkeypatch.setattr("experiments.commands.ground.build_generative", lambda _: vlm)
    Image.new("RGB", (1280, 720), "white").save(tmp_path / "café.jpg")
    places = [f"image={tmp_path / 'café.jpg'}", f"out={tmp_path / 'out'}"]
    octap("ground", *places, "query=the robot's mug, car", "format=json", "precision=float32")
    [result] = json.loads(capsys.readouterr().out)
    assert result["prompt"].endswith(": the robot's mug</c>car.") and result["raw"] == MUG
    assert result["entries"][0]["pixels"] == [pytest.approx([180, 430, 300, 590], abs=1)]
    drawn = np.asarray(Image.open(result["drawing"]))
    assert drawn[500, 181, 1] < 100 and drawn[500, 240, 1] == 255
    assert json.loads(next(tmp_path.glob("out/*.json")).read_text()) == result


def test_every_image_of_a_folder_is_accounted_for(entry, tmp_path, capsys, monkeypatch):
    answers, seen = iter([Answer(MUG, False), Answer("a mug", True), Answer(MUG, True)]), []
    monkeypatch.setattr(
        GroundingPI, "answer", lambda _, image, *__: seen.append(image) or next(answers)
    )
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(IMAGE).save(tmp_path / "a.JPG", exif=turned)
    Image.new("RGBA", (30, 30)).save(tmp_path / "b.png")
    (tmp_path / "c.png").write_text("not an image")
    Image.fromarray(np.full((30, 30), 0x8000, np.uint16)).save(tmp_path / "d.png")
    options = [f"image={tmp_path}", "query=mug", f"out={tmp_path / 'out'}", "format=json"]
    assert main(["ground", *entry("groundingpi"), *options]) == 1
    cut, malformed, unreadable, good = json.loads(capsys.readouterr().out)
    assert (cut["raw"], cut["entries"]) == (MUG, []) and "cut off" in cut["error"]
    assert malformed["raw"] == "a mug" and "no entry" in malformed["error"]
    assert "cannot read" in unreadable["error"] and good["error"] is None
    assert seen[0].shape == (84, 56, 3) and (seen[1] == 255).all() and (seen[2] == 128).all()


def test_an_image_is_asked_about_once(vlm, octap, tmp_path, capsys, monkeypatch):
    seen, model = [], shutil.copytree(vlm.config.model.path, tmp_path / "model")
    vlm.config.model.path = str(model)
    monkeypatch.setattr(vlm, "answer", lambda i, *_: seen.append(i[0, 0, 0]) or Answer(MUG, True))
    monkeypatch.setattr("experiments.commands.ground.build_generative", lambda _: vlm)

    def ground(query="mug"):
        seen.clear()
        places = [f"image={tmp_path}", f"out={tmp_path / 'out'}"]
        octap("ground", *places, f"query={query}", "format=json")
        return seen, json.loads(capsys.readouterr().out)

    for shade in (1, 2, 3):
        Image.new("L", (30, 30), shade).save(tmp_path / f"{shade}.bmp")
    _, first = ground()
    assert ground() == ([], first)
    Image.new("L", (30, 30), 9).save(tmp_path / "1.bmp")
    next(tmp_path.glob("out/2.*.json")).write_text("{")
    assert ground()[0] == [9, 2]
    assert ground("cup")[0] == [9, 2, 3]
    next(model.glob("model*.safetensors")).write_bytes(b"other weights")
    assert ground()[0] == [9, 2, 3]


@pytest.mark.parametrize(
    "name", ["groundingpi", "locate_anything_3b", "paligemma_3b", "rex_omni_3b", "qwen3_vl_4b"]
)
def test_the_doctor_fails_a_model_that_loads_but_talks_nonsense(name, entry, refusal):
    assert refusal("doctor", *entry(name)) == "failed: answers about an image\n"


def test_the_doctors_question_needs_the_image():
    def point(image, _question):
        return Answer(f"<{int(np.nonzero(image[..., 1] == 0)[1].mean() / 0.224)}><500>", True)

    assert judge(point, {"pointing": "Point to: red square."}) == "<229><500> / <765><500>"
    for text, card in (("<229><500>", {"pointing": ""}), ("Red.", {}), ("red or blue", {})):
        with pytest.raises(OctapError, match="wrong answer"):
            judge(lambda *_, text=text: Answer(text, True), card)


def test_the_doctor_checks_the_machine(octap, capsys):
    octap("doctor")
    assert "renders, steps, and repeats a scene" in capsys.readouterr().out
