"""One suite for every registry entry, through the command that users run."""

import json

import pytest
import tiny_checkpoints
import torch
from tiny_checkpoints import ENTRIES, build

from backbones.families.vlm import VisionLanguageModel
from backbones.taps import Taps, tap_blocks
from experiments.commands.cli import main
from experiments.commands.conformance import IMAGES, SHORT
from experiments.config.groups import OURS
from octap import OctapError

VLMS = [
    name
    for name in ENTRIES
    if name not in ("dinov2_small", "vit_base", "resnet50", "wan22_ti2v_5b", "cosmos_predict25")
]
SPOKEN = "answers about an image"


@pytest.fixture
def failures(capsys):
    """Runs the suite, and returns the checks that failed. Random weights cannot answer."""

    def run(*options):
        main(["doctor", "conformance=true", "format=json", "precision=float32", *map(str, options)])
        rows = [row for row in json.loads(capsys.readouterr().out) if row["check"] != SPOKEN]
        failed = {row["check"]: row["detail"] for row in rows if not row["ok"]}
        assert failed or len(rows) == 11
        return failed

    return run


@pytest.mark.parametrize(
    "options",
    [
        "backbone.mode=finetune",
        "backbone.mode=lora backbone.gradient_checkpointing=true backbone.tap_choice=bin_means",
        "backbone.init=random",
        "precision=bfloat16 backbone.mode=finetune",
    ],
)
@pytest.mark.parametrize("name", ENTRIES)
def test_every_entry_conforms(name, options, entry, failures):
    vision = ["backbone.train_vision=true"] if name in VLMS and "lora" in options else []
    if name == "resnet50":  # which has no linear layer to adapt
        options = options.replace("lora", "finetune")
    assert failures(*entry(name), *options.split(), *vision) == {}


def test_another_transformers_vlm_takes_one_yaml_file(tmp_path, failures):
    config = tiny_checkpoints.architecture("qwen3_vl_4b") | {"model_type": "qwen3_5"}
    config["text_config"] |= {
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "partial_rotary_factor": 1.0,
    }
    config["text_config"] |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    del config["vision_config"]["deepstack_visual_indexes"]
    tiny_checkpoints.qwen_vl(config, tmp_path / "model")
    (tmp_path / "backbone").mkdir()
    (tmp_path / "backbone" / "mine.yaml").write_text(
        f"name: mine\nfamily: vlm\nmodel:\n  path: {tmp_path}/model\n"
    )
    assert failures("--config-dir", tmp_path, "backbone=mine", "backbone.mode=finetune") == {}


def test_a_new_family_registers_through_an_entry_point(tmp_path, monkeypatch, failures):
    docs = (OURS.parent / "docs" / "backbones.md").read_text()
    (tmp_path / "my_family.py").write_text(docs.split("```python\n")[1].split("```")[0])
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[octap.backbones]\nscratch = my_family:Scratch\n")
    (tmp_path / "backbone").mkdir()
    (tmp_path / "backbone" / "mine.yaml").write_text(
        f"name: mine\nfamily: scratch\ninit: random\nmodel:\n  path: {info}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert failures("--config-dir", tmp_path, "backbone=mine", "backbone.mode=finetune") == {}


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (lambda taps: Taps(taps.states.flip(1), taps.mask), "taps are the chosen blocks outputs"),
        (lambda taps: Taps(taps.states, taps.mask | True), "padding changes nothing"),
        (lambda taps: Taps(taps.states * 0 + 1, taps.mask), "the image changes the taps"),
        (
            lambda taps: Taps(taps.states[:, :, :20], taps.mask[:, :20]),
            "the instruction changes the taps",
        ),
        (lambda taps: Taps(taps.states[:, :, :20], taps.mask[:, :20]), "every view is seen"),
        (
            lambda taps: Taps(torch.dropout(taps.states, 0.1, True), taps.mask),
            "evaluation is deterministic",
        ),
        (
            lambda taps: Taps(taps.states.detach(), taps.mask),
            "gradients reach exactly the trained parts",
        ),
    ],
)
def test_the_suite_catches_a_broken_adapter(fault, check, entry, failures, monkeypatch):
    forward = VisionLanguageModel.forward
    monkeypatch.setattr(VisionLanguageModel, "forward", lambda *given: fault(forward(*given)))
    assert check in failures(*entry("qwen3_vl_4b"), "backbone.mode=finetune")


@pytest.mark.parametrize("name", VLMS)
def test_what_each_mode_trains(name, entry):
    def trained(*options):
        return {n for n, p in build(*entry(name), *options).named_parameters() if p.requires_grad}

    decoder, lora = trained("backbone.mode=finetune"), trained("backbone.mode=lora")
    vision = trained("backbone.mode=finetune", "backbone.train_vision=true") - decoder
    assert not trained("backbone.mode=frozen")
    assert decoder and all("language" in n or "text_model" in n for n in decoder)
    assert vision and not any("language" in n or "text_model" in n for n in vision)
    assert len(lora) == 9 * 7 * 2 and all(".lora_" in n for n in lora)


@pytest.mark.parametrize(
    "name", [name for name in VLMS if name not in ("groundingpi", "locate_anything_3b")]
)
def test_taps_match_transformers_own_hidden_states_and_need_no_logits(name, entry):
    backbone = build(*entry(name))
    given = IMAGES[:1, None], [SHORT]
    states = backbone(backbone.prepare(*given)).states
    output = backbone.model(**backbone.prepare.encode(*given), output_hidden_states=True)
    for tap, block in enumerate([0, 1, 2, 3, 5, 6, 7]):
        torch.testing.assert_close(states[:, tap], output.hidden_states[block + 1])
    last = output.last_hidden_state
    torch.testing.assert_close(backbone.model.get_decoder().norm(states[:, 7]), last)
    assert not torch.allclose(states[:, 7], last, atol=0.1)
    assert not any("lm_head" in name for name, _ in backbone.named_modules())


def test_gradient_checkpointing_recomputes_blocks_and_changes_no_gradient(entry):
    def backward(checkpointing):
        options = ["backbone.mode=finetune", f"backbone.gradient_checkpointing={checkpointing}"]
        backbone, calls = build(*entry("qwen3_vl_4b"), *options), []
        block = backbone.blocks()[0]
        block.self_attn.register_forward_hook(lambda *_: calls.append(1))
        backbone(backbone.prepare(IMAGES[:1, None], [SHORT])).states.square().sum().backward()
        return len(calls), block.mlp.up_proj.weight.grad

    (once, plain), (twice, recomputed) = backward(False), backward(True)
    assert (once, twice) == (1, 2) and plain.equal(recomputed)


@pytest.mark.parametrize(
    ("depth", "count", "choice", "blocks"),
    [
        (36, 8, "depth", [0, 5, 10, 15, 20, 25, 30, 35]),
        (30, 8, "depth", [0, 4, 8, 12, 17, 21, 25, 29]),
        (28, 8, "depth", [0, 4, 8, 12, 15, 19, 23, 27]),
        (18, 8, "depth", [0, 2, 5, 7, 10, 12, 15, 17]),
        (18, 1, "depth", [17]),
        (18, 3, "last", [17, 17, 17]),
        (18, 8, "final", [10, 11, 12, 13, 14, 15, 16, 17]),
    ],
)
def test_tap_choices(depth, count, choice, blocks):
    assert tap_blocks(depth, count, choice) == [[block] for block in blocks]


def test_the_first_bins_are_one_larger():
    assert tap_blocks(10, 8, "bin_means") == [[0, 1], [2, 3], [4], [5], [6], [7], [8], [9]]
    with pytest.raises(OctapError, match="at least 8"):
        tap_blocks(7, 8, "depth")
