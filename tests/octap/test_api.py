import json
import signal
from concurrent.futures import ThreadPoolExecutor

import hydra
import numpy as np
import pytest
import torch

import octap as api
from experiments.commands.cli import main

EVAL = {"eval": {"episodes": 1, "splits": ["in_distribution"], "videos": 0, "step_limit": 8}}


@pytest.fixture
def options(tiny):
    return dict(option.split("=", 1) for option in tiny) | {"train.betas": (0.9, 0.95)}


def test_it_does_what_the_commands_do(options, finished_run, octap, capsys, tmp_path):
    run = api.train(tmp_path / "the robot's, café", options, seed=0)
    weights = [(each / "policy/model.safetensors").read_bytes() for each in (run, finished_run)]
    assert weights[0] == weights[1]
    [row] = api.evaluate(run, EVAL, device="cpu")
    capsys.readouterr()
    line = ["eval.episodes=1", "eval.splits=in_distribution", "eval.step_limit=8", "format=json"]
    octap("eval", f"run={run}", *line)
    assert json.loads(capsys.readouterr().out) == [row]
    assert (api.report(run) / "summary.csv").read_text().count("in_distribution") == 1


def test_it_leaves_the_callers_state_alone(options, tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    handler, state = signal.getsignal(signal.SIGTERM), torch.get_rng_state()
    with hydra.initialize_config_dir(str(tmp_path), version_base=None), torch.no_grad():
        api.train(tmp_path / "run", options)
        assert hydra.compose("theirs").answer == 42 and not torch.is_grad_enabled()
    assert torch.get_rng_state().equal(state) and signal.getsignal(signal.SIGTERM) is handler


def test_it_works_in_a_thread(options, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(api.train, tmp_path, options).result() / "policy").is_dir()


def test_a_mistake_is_an_octap_error(options, tmp_path):
    with pytest.raises(api.OctapError, match=r"did you mean 'train\.updates'"):
        api.train(tmp_path, options, updates=3)


def test_debugging_shows_the_traceback(monkeypatch, capsys):
    for value, shown in (("0", False), ("1", True)):
        monkeypatch.setenv("OCTAP_DEBUG", value)
        assert main(["train", "typo=1"]) == 1
        assert ("Traceback" in capsys.readouterr().err) == shown


def test_keywords_nested_options_and_a_notebooks_values_all_arrive(monkeypatch):
    monkeypatch.setattr("experiments.training.train.train", (jobs := []).append)
    nested = {
        "backbone": {"init": "random", "name": None},
        "train": {"betas": np.array([0.5, 0.6])},
    }
    api.train("o", nested | {"data.root": "d"}, backbone="dinov2_small", seed=None)
    config = jobs[0].config
    assert (config.backbone.init, config.backbone.name) == ("random", "dinov2_small")
    assert (config.train.betas, config.seed) == ([0.5, 0.6], 0)
    with pytest.raises(api.OctapError, match="seed is given twice"):
        api.train("o", {"seed": 1}, seed=2)
