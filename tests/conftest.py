"""Tiny models of the real architectures, a small real dataset, and a run trained on both."""

import os
import shutil
from functools import cache

import numpy as np
import pytest
import tiny_checkpoints
import torch
from huggingface_hub import constants

from experiments.commands.cli import main


def pytest_configure():
    # Tests run side by side, and their models are too small to gain from threads.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keeps the tests out of the user's own cache and seed lists, but not their models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def usual_priority():
    """As root, lerobot's AV1 encoder leaves its caller real-time, which starves all else."""
    yield
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) in (
        os.SCHED_FIFO,
        os.SCHED_RR,
    ):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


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
        return capsys.readouterr().err.rpartition("octap: ")[2]

    return run


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A registry entry's name → a folder with a tiny model of its kind."""

    @cache
    def write(name):
        tiny_checkpoints.write(name, folder := tmp_path_factory.mktemp(name))
        return folder

    return write


@pytest.fixture(scope="session")
def entry(checkpoint):
    """A registry entry's name → the options that load its tiny model."""
    return lambda name: tiny_checkpoints.options(name, checkpoint(name))


@pytest.fixture(scope="session")
def tiny_models(checkpoint):
    """Folders with a DINOv2 and a BERT of random weights."""
    return checkpoint("dinov2_small") / "vision", checkpoint("dinov2_small") / "text"


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, octap):
    root = tmp_path_factory.mktemp("collected") / "the robot's data, café ${x}"
    octap("collect", f"out={root}", "collect.episodes=26", "collect.tasks=lift,place")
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
    failures = shutil.ignore_patterns(".attempts")  # of other tests
    return shutil.copytree(finished_run, tmp_path / "run", ignore=failures)


@pytest.fixture
def observation():
    image = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    return {"images": {"front": image}, "state": [-0.1, 0, 0.15, 1], "instruction": "lift the ball"}
