"""Wan and Cosmos against diffusers' own pipelines."""

import diffusers
import pytest
import torch
import transformers as hf
from tiny_checkpoints import build

from backbones.video.cosmos import Cosmos
from backbones.video.wan import Wan
from experiments.conformance import PICTURES, SHORT
from octap import Policy

FAMILIES = {"wan22_ti2v_5b": Wan, "cosmos_predict25": Cosmos}


@torch.no_grad()
@pytest.mark.parametrize("name", FAMILIES)
def test_taps_match_the_stock_parts_fed_as_their_pipeline_feeds_them(name, entry, checkpoint):
    backbone, folder, family = build(*entry(name)), checkpoint(name), FAMILIES[name]
    inputs = backbone.prepare(PICTURES[:1, None], [SHORT])
    assert inputs["frames"].shape == (1, 1, 3, 64, 32) and -1.001 < inputs["frames"].min() < -0.5

    vae = diffusers.AutoencoderKLWan.from_pretrained(folder / "vae")
    mean, deviation = (
        torch.tensor(vae.config[f"latents_{k}"]).view(-1, 1, 1, 1) for k in ("mean", "std")
    )
    latents = (vae.encode(inputs["frames"].transpose(1, 2)).latent_dist.mode() - mean) / deviation
    parts = type("Parts", (), {"_execution_device": "cpu"})()
    parts.tokenizer = hf.AutoTokenizer.from_pretrained(folder / "tokenizer")
    parts.text_encoder = family.text_encoder_class.from_pretrained(
        folder / "text_encoder", dtype=torch.float32
    )
    transformer, outputs = family.transformer_class.from_pretrained(folder / "transformer"), []
    for block in transformer.blocks if family is Wan else transformer.transformer_blocks:
        block.register_forward_hook(lambda *call: outputs.append(call[2]))
    if family is Wan:
        text = diffusers.WanPipeline._get_t5_prompt_embeds(parts, SHORT, max_sequence_length=512)
        transformer(latents, torch.zeros(1), text)
    else:
        text = diffusers.Cosmos2_5_PredictBasePipeline._get_prompt_embeds(parts, SHORT)
        masks = {
            "condition_mask": torch.ones_like(latents[:, :1]),
            "padding_mask": torch.zeros(1, 1, 64, 32),
        }
        transformer(latents, torch.zeros(1), text, **masks)
    expected = torch.stack([outputs[block] for block in (0, 1, 2, 3, 5, 6, 7, 8)], dim=1)
    torch.testing.assert_close(backbone(inputs).states, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "tokens"), [("wan22_ti2v_5b", 120), ("cosmos_predict25", 480)])
def test_any_picture_becomes_384_by_320(name, tokens, entry):
    backbone = build(*entry(name)[:2])
    assert backbone(backbone.prepare(PICTURES[:1, None], [SHORT])).mask.shape == (1, tokens)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_text_encoder_runs_once_an_instruction_and_is_gone_in_training(
    name, entry, dataset, octap, tmp_path, monkeypatch, observation
):
    family, encoded, loaded_in_training = FAMILIES[name], [], []
    encode, forward = family.encode_text, Policy.forward

    def counting(self, encoder, ids):
        encoded.append(tuple(ids))
        return encode(self, encoder, ids)

    def watching(self, batch):
        loaded_in_training.append(self.backbone.text.encoder is not None)
        return forward(self, batch)

    monkeypatch.setattr(family, "encode_text", counting)
    monkeypatch.setattr(Policy, "forward", watching)
    options = [
        "policy=small",
        "backbone.mode=finetune",
        "train.updates=2",
        "train.batch_size=4",
        "train.workers=1",
    ]
    places = [f"data.root={dataset}", f"cache.dir={tmp_path / 'cache'}", f"out={tmp_path / 'runs'}"]
    octap("train", "-m", "seed=0,1", *entry(name), *options, *places)
    assert len(encoded) == len(set(encoded)) > 10
    assert loaded_in_training == [False] * 4
    assert Policy.load(tmp_path / "runs" / f"backbone={name},seed=0" / "policy").act(
        observation
    ).shape == (8, 4)
