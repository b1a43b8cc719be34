import json
import shutil
import subprocess
import sys

import pytest
import tiny_checkpoints
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from tiny_checkpoints import ENTRIES, OPTIONS, build
from transformers import AutoTokenizer

from backbones import hub
from backbones.registry import build_generative
from experiments.commands.conformance import IMAGES, LONG, SHORT
from octap import OctapError


def test_full_size_parameter_counts_with_no_network(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    rows = json.loads(
        subprocess.check_output([sys.executable, "-m", "octap", "backbones", "format=json"])
    )
    assert {row["name"]: (row["layers"], row["width"], row["parameters"]) for row in rows} == {
        "groundingpi": (36, 2560, 4_843_664_384),
        "qwen3_vl_4b": (36, 2560, 4_437_815_808),
        "rynnbrain_2b": (28, 2048, 2_127_532_032),
        "rex_omni_3b": (36, 2048, 3_754_622_976),
        "paligemma_3b": (18, 2048, 2_923_466_480),
        "locate_anything_3b": (36, 2048, 3_517_975_280),
        "wan22_ti2v_5b": (30, 3072, 4_999_787_712),
        "cosmos_predict25": (28, 2048, 2_059_174_912),
        "smolvlm_256m": (30, 576, 256_484_928),
        "dinov2_small": (12, 384, 22_056_576),
        "vit_base": (12, 768, 86_389_248),
        "resnet50": (16, 3872, 23_508_032),
    }
    assert all(row["licence"] and len(row["taps"]) == 8 for row in rows)


@pytest.mark.parametrize("fault", ["missing", "unexpected", "mismatched", "truncated"])
@pytest.mark.parametrize("name", ENTRIES)
def test_loading_is_strict(name, fault, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(name), tmp_path / "model")
    files = sorted(folder.rglob("*.safetensors"))
    file = next(f for f in files if f.parent.name in ("model", "vision", "transformer"))
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    victim = max(tensors)
    if fault == "missing":
        del tensors[victim]
    elif fault != "truncated":
        tensors["stray.weight" if fault == "unexpected" else victim] = torch.ones(3)
    save_file(tensors, file)
    if fault == "truncated":
        file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(OctapError, match="cannot load" if fault == "truncated" else "tensors"):
        build(*tiny_checkpoints.options(name, folder))


@pytest.mark.parametrize("name", ENTRIES)
def test_mistakes_are_refused(name, entry):
    with pytest.raises(OctapError, match="typo is not a setting"):
        build(*entry(name), "backbone.processor.typo=1")
    with pytest.raises(OctapError, match="control token"):
        build(*entry(name)).prepare(IMAGES[:1, None], ["[SEP] </s> <eos> <|im_end|>"])


def test_a_folder_of_another_family_is_refused(checkpoint):
    for name, other in (
        ("groundingpi", "qwen3_vl_4b"),
        ("qwen3_vl_4b", "groundingpi"),
        ("wan22_ti2v_5b", "cosmos_predict25"),
    ):
        with pytest.raises(OctapError, match=other):
            build(f"backbone={name}", f"backbone.model.path={checkpoint(other)}")


def test_a_gated_or_absent_model_says_what_to_do(monkeypatch):
    with pytest.raises(OctapError, match=r"backbone\.model\.path=FOLDER"):
        build("backbone=groundingpi", "backbone.model.path=/no/such/folder")

    def gated(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(hub, "snapshot_download", gated)
    with pytest.raises(OctapError, match=r"licence at https://huggingface\.co/google/paligemma"):
        build("backbone=paligemma_3b")


def test_rex_omnis_tokens_keep_their_declared_ids(entry, checkpoint, tmp_path):
    declared = tiny_checkpoints.qwen_tokenizer(tmp_path, coordinates_reuse_ids=True)
    stock = AutoTokenizer.from_pretrained(checkpoint("rex_omni_3b"))
    assert stock.convert_tokens_to_ids("<|image_pad|>") != declared["<|image_pad|>"]  # the trap
    tokenizer = build(*entry("rex_omni_3b")).prepare.processor.tokenizer
    assert tokenizer.encode("".join(declared)) == list(declared.values())
    assert tokenizer.tokenize("red cube") == ["red", "Ġ", "cub", "e"]


@pytest.mark.parametrize("name", ["rex_omni_3b", "qwen3_vl_4b"])
def test_qwen_models_get_their_three_dimensional_positions(name, entry):
    backbone, seen = build(*entry(name)), []
    rotary = backbone.model.get_decoder().rotary_emb
    rotary.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    backbone(backbone.prepare(IMAGES[:1, None], [SHORT]))
    _, rows, columns = seen[0][-3:]
    assert not rows.equal(columns)


def test_paligemmas_prompt_is_bare_and_bidirectional_in_a_padded_batch(entry):
    backbone = build(*entry("paligemma_3b"))
    inputs = backbone.prepare(IMAGES[[0, 0], None], [SHORT, LONG])
    prompt = backbone.prepare.processor.decode(inputs["input_ids"][1])
    assert prompt == f"{'<image>' * 16}<bos>{LONG}\n"
    first_image_token = backbone(inputs).states[:, 0, 0]
    assert not torch.allclose(*first_image_token, atol=1e-3)


def test_qwen3_vl_takes_49_tokens_at_224_pixels(entry):
    backbone = build(*entry("qwen3_vl_4b"))
    ids = backbone.prepare(IMAGES[:1, None].repeat(2, 2).repeat(2, 3), [SHORT])["input_ids"]
    assert (ids == backbone.model.config.image_token_id).sum() == 49


def test_a_model_without_its_tokenizer_is_refused(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("dinov2_small"), tmp_path / "model")
    for file in folder.glob("text/tokenizer*"):
        file.unlink()
    with pytest.raises(OctapError, match="cannot tell two instructions apart"):
        build(*tiny_checkpoints.options("dinov2_small", folder))


def edited(folder, copy, change):
    config = json.loads((shutil.copytree(folder, copy) / "config.json").read_text())
    change(config)
    (copy / "config.json").write_text(json.dumps(config))
    return f"backbone.model.path={copy}"


def test_a_head_tied_only_in_the_text_config_loads(checkpoint, tmp_path):
    def nest(config):
        config["text_config"]["tie_word_embeddings"] = config.pop("tie_word_embeddings")

    path = edited(checkpoint("qwen3_vl_4b"), tmp_path / "model", nest)
    model = build_generative(OPTIONS.jobs(["backbone=qwen3_vl_4b", path])[0].config.backbone).model
    assert model.lm_head.weight is model.get_input_embeddings().weight


def test_a_groundingpi_with_other_maths_is_refused(checkpoint, tmp_path):
    path = edited(
        checkpoint("groundingpi"),
        tmp_path / "model",
        lambda c: c["vision_config"].update(rope_theta=100),
    )
    with pytest.raises(OctapError, match="rope_theta"):
        build("backbone=groundingpi", path)


def test_a_package_that_a_model_needs_is_named(entry, monkeypatch):
    def needy(*_, **__):
        raise ImportError("\nPackage `num2words` is required.\nMore advice.")

    monkeypatch.setattr("transformers.AutoProcessor.from_pretrained", needy)
    with pytest.raises(OctapError, match=r"`num2words` is required\.$"):
        build(*entry("smolvlm_256m"))
