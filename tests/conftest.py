"""Tiny models of the real architectures, a small real dataset, and a run trained on both."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf

from experiments.cli import main

WORDS = "lift put the in red green blue cube cylinder ball bowl box"


@pytest.fixture(scope="session")
def octap():
    """Runs a command in this process, and requires that it succeeds."""

    def run(*arguments):
        assert main([str(argument) for argument in arguments]) == 0

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail, and returns what it told the user."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        return capsys.readouterr().err.partition("octap: ")[2]

    return run


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Folders with a DINOv2 and a BERT of random weights."""
    vision, text = tmp_path_factory.mktemp("vision"), tmp_path_factory.mktemp("text")
    torch.manual_seed(0)
    size = {"hidden_size": 16, "num_attention_heads": 2}
    dino = hf.Dinov2Config(num_hidden_layers=9, patch_size=28, image_size=112, **size)
    hf.Dinov2Model(dino).save_pretrained(vision)
    hf.BitImageProcessor().save_pretrained(vision)
    vocabulary = f"[PAD] [UNK] [CLS] [SEP] [MASK] {WORDS}".split()
    bert = hf.BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=1, intermediate_size=16, **size
    )
    hf.BertModel(bert).save_pretrained(text)
    hf.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(text)
    return vision, text


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, octap):
    root = tmp_path_factory.mktemp("collected") / "the robot's data, café ${x}"
    octap("collect", f"out={root}", "collect.episodes=26")
    return root


@pytest.fixture
def dataset_copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


@pytest.fixture(scope="session")
def tiny(tiny_models, dataset, tmp_path_factory):
    """Options of a training run that takes a second or two. Later options override them."""
    return [
        "backbone=dinov2_small",
        "backbone.name=tiny",
        f"backbone.model.path={tiny_models[0]}",
        f"backbone.text_model.path={tiny_models[1]}",
        "policy=small",
        "train.updates=6",
        "train.batch_size=4",
        "train.log_every=1",
        "device=cpu",
        "train.precision=float32",
        f"data.root={dataset}",
        f"cache.dir={tmp_path_factory.mktemp('cache')}",
    ]


@pytest.fixture(scope="session")
def finished_run(tiny, octap, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    octap("train", *tiny, f"out={out}")
    return out


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def observation():
    image = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    return {"images": {"front": image}, "state": [-0.1, 0, 0.15, 1], "instruction": "lift the ball"}
