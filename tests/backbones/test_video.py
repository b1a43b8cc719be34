"""Wan and Cosmos against diffusers' own pipelines."""

import json
import shutil
from contextlib import contextmanager
from itertools import islice, product
from types import SimpleNamespace

import diffusers
import pytest
import torch
import transformers as hf
from robotwin_mock import write_folder
from tiny_checkpoints import WORDS, build

from backbones import hardware
from backbones.families.video.cosmos import Cosmos
from backbones.families.video.model import VideoModel
from backbones.families.video.text_store import TextStore
from backbones.families.video.wan import Wan
from experiments.commands.conformance import IMAGES, SHORT
from experiments.data import tap_cache
from experiments.data import text_cache as read_ahead
from octap import OctapError, Policy

FAMILIES = {"wan22_ti2v_5b": Wan, "cosmos_predict25": Cosmos}


@torch.no_grad()
@pytest.mark.parametrize("name", FAMILIES)
def test_taps_match_the_stock_parts_fed_as_their_pipeline_feeds_them(name, entry, checkpoint):
    backbone, folder, family = build(*entry(name)), checkpoint(name), FAMILIES[name]
    inputs = backbone.prepare(IMAGES[:1, None], [SHORT])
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
def test_any_image_becomes_384_by_320(name, tokens, entry):
    backbone = build(*entry(name)[:2])
    assert backbone(backbone.prepare(IMAGES[:1, None], [SHORT])).mask.shape == (1, tokens)


@pytest.fixture
def calls(monkeypatch):
    """In order: "visit" and "leave" of the text encoder, the ids that it reads, and "forward"."""
    seen, visiting, encode, forward = [], hardware.visiting, VideoModel._encode, Policy.forward

    @contextmanager
    def watched(*arguments):
        seen.append("visit")
        with visiting(*arguments) as encoder:
            yield encoder
        seen.append("leave")

    def forwarding(self, batch):
        seen.append("forward")
        count, loss = len(seen), forward(self, batch)
        assert len(seen) == count, "the encoder came in the middle of an update"
        return loss

    monkeypatch.setattr(hardware, "visiting", watched)
    monkeypatch.setattr(Policy, "forward", forwarding)
    monkeypatch.setattr(
        VideoModel, "_encode", lambda self, e, ids: seen.append(tuple(ids)) or encode(self, e, ids)
    )
    monkeypatch.setattr(read_ahead, "WINDOW", 8)
    return seen


def encoded(calls):
    return [call for call in calls if isinstance(call, tuple)]


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    """Two RoboTwin episodes with 20,000 paraphrases."""
    folder = write_folder(root := tmp_path_factory.mktemp("wordy"))
    paraphrases = map(" ".join, product(WORDS, repeat=4))
    for file in sorted(folder.glob("instructions/*")):
        file.write_text(json.dumps({"seen": list(islice(paraphrases, 10_000))}))
    return root


@pytest.fixture
def train(entry, wordy, octap, tmp_path):
    def train(name, out, *options):
        recipe = ["policy=small", "backbone.mode=finetune", "train.updates=4", "train.batch_size=4"]
        data = ["benchmark=robotwin", f"data.root={wordy}", "data.stride=1", "data.augment=true"]
        places = [f"cache.dir={tmp_path / 'cache'}", f"out={tmp_path / out}"]
        octap("train", *entry(name), *recipe, *data, *places, "policy.dropout=0.1", *options)
        return (tmp_path / out / "policy" / "model.safetensors").read_bytes()

    return train


@pytest.mark.parametrize("name", FAMILIES)
def test_only_what_a_run_draws_is_encoded_once_and_between_updates(name, train, calls, monkeypatch):
    weights = train(name, "first")
    assert len(encoded(calls)) == len(set(encoded(calls))) == 1 + 4 * 4  # a sample is tried first
    steps = [call for call in calls if isinstance(call, str)]
    assert steps == ["visit", "leave"] + ["visit", "leave", "forward", "forward"] * 2

    calls.clear()
    assert train(name, "again") == weights and "visit" not in calls

    monkeypatch.setattr(TextStore, "refresh", lambda self: None)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr(read_ahead, "WINDOW", 1)
    assert train(name, "with no room") == weights and calls.count("visit") == 5


def test_taps_are_cached_with_a_visit_for_each_window(train, calls, monkeypatch):
    monkeypatch.setattr(tap_cache, "WINDOW", 16)
    train("wan22_ti2v_5b", "run", "backbone.mode=frozen", "data.augment=false")
    assert calls.count("visit") == 3  # the first sample, the wordiest, and all ten
    assert len(encoded(calls)) == 11


def test_damaged_text_is_named(tmp_path):
    store, rows = TextStore(tmp_path), torch.arange(6.0).view(2, 3).bfloat16()
    store.write({bytes(16): rows, b"a" * 16: rows[:1].float()})
    store.refresh()
    assert store.read(bytes(16)).equal(rows) and store.read(b"a" * 16).dtype == torch.float32
    [pack] = tmp_path.glob("*.bin")
    pack.write_bytes(b"x" + pack.read_bytes()[1:])
    with pytest.raises(OctapError, match=f"{pack.stem}.npy is damaged"):
        store.read(bytes(16))


@torch.inference_mode()
@pytest.mark.parametrize("name", FAMILIES)
def test_in_evaluation_the_encoder_comes_for_new_instructions_alone(name, entry, calls):
    backbone, images = build(*entry(name)), IMAGES[:1, None].repeat(2, axis=0)
    first, _, swapped = (
        backbone(backbone.prepare(images, texts)).states
        for texts in (["lift", "put"], ["lift", "lift"], ["put", "lift"])
    )
    assert [len(calls), calls[0], calls[-1]] == [4, "visit", "leave"]
    torch.testing.assert_close(first, swapped.flip(0))
    assert not first[0].allclose(first[1])
