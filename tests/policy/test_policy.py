import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from octap import OctapError, Policy

FRESH_PROCESS = """
import pickle, sys
from octap import Policy
observation = pickle.load(sys.stdin.buffer)
pickle.dump(Policy.load(sys.argv[1], "cpu", "float32").act(observation, 5), sys.stdout.buffer)
assert not {"hydra", "lerobot", "robosuite", "mujoco"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def policy(finished_run):
    return Policy.load(finished_run / "policy", "cpu", "float32")


@pytest.mark.parametrize("mode", ["frozen", "lora", "finetune"])
def test_the_folder_alone_gives_the_trained_actions_in_a_fresh_process(
    mode, octap, tiny, tiny_models, dataset_copy, tmp_path, observation, monkeypatch
):
    trained = []
    place = Policy.place
    monkeypatch.setattr(Policy, "place", lambda self, *a: trained.append(self) or place(self, *a))
    vision = shutil.copytree(tiny_models[0], tmp_path / "vision")
    options = [
        f"data.root={dataset_copy}",
        f"backbone.model.path={vision}",
        f"backbone.mode={mode}",
    ]
    octap(
        "train",
        *tiny,
        *options,
        *["train.backbone_lr=0.01"] * (mode != "frozen"),
        f"out={tmp_path / 'run'}",
    )
    expected = trained[0].eval().act(observation, 5)
    moved = (tmp_path / "run" / "policy").rename(tmp_path / "moved")
    for folder in (dataset_copy, vision, tmp_path / "run"):
        shutil.rmtree(folder)
    command = [sys.executable, "-c", FRESH_PROCESS, moved]
    output = subprocess.check_output(command, input=pickle.dumps(observation), cwd=tmp_path)
    assert expected.shape == (8, 4)
    np.testing.assert_allclose(pickle.loads(output), expected, atol=1e-6)


def test_batch_mates_change_nothing(policy, observation):
    wordy = observation | {"instruction": "put the green cylinder in the bowl"}
    rngs = [np.random.default_rng(seed) for seed in (1, 2)]
    together = policy.act_batch([observation, wordy], rngs)
    np.testing.assert_allclose(together[0], policy.act(observation, 1), atol=1e-4)
    np.testing.assert_allclose(together[1], policy.act(wordy, 2), atol=1e-4)


def test_bfloat16_acts_much_like_float32(policy, finished_run, observation):
    reduced = Policy.load(finished_run / "policy", "cpu", "bfloat16").act(observation, 0)
    exact = policy.act(observation, 0)
    assert 0 < np.linalg.norm(reduced - exact) / np.linalg.norm(exact) < 0.02


def test_loading_leaves_the_callers_random_stream_alone(finished_run):
    before = torch.get_rng_state()
    Policy.load(finished_run / "policy")
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": {"wrist": None}}, "'front'"),
        ({"images": np.zeros((112, 112, 3), np.uint8)}, "'front'"),
        ({"images": {"front": np.zeros((112, 112, 3))}}, "uint8"),
        ({"images": {"front": np.zeros((3, 112, 112), np.uint8)}}, "shape"),
        ({"state": [0, 0, 0]}, "4 finite numbers"),
        ({"state": [0, 0, np.nan, 0]}, "4 finite numbers"),
        ({"state": np.zeros((2, 4))}, "one row"),
        ({"instruction": " "}, "must be text"),
        ({"instruction": "lift [SEP] it"}, "control token"),
    ],
)
def test_a_bad_observation_is_refused(policy, observation, change, message):
    with pytest.raises(OctapError, match=message):
        policy.act(observation | change)


def test_an_accent_may_be_typed_either_way(policy):
    assert policy.embodiment.instruction("cafe\u0301") == "caf\u00e9"


def test_a_damaged_or_newer_folder_is_refused(run_copy):
    folder = run_copy / "policy"
    with pytest.raises(OctapError, match="RUN/policy"):
        Policy.load(run_copy)
    original = json.loads((folder / "policy.json").read_text())
    for change, message in [
        ({"format_version": 2}, "newer Octap"),
        ({"head": {}}, "damaged"),
        ({"head": original["head"] | {"width": 16}}, "does not fit"),
        ({"embodiment": {"kind": "os.system"}}, "unknown embodiment"),
    ]:
        (folder / "policy.json").write_text(json.dumps(original | change))
        with pytest.raises(OctapError, match=message):
            Policy.load(folder)
    (folder / "policy.json").write_text(json.dumps(original))
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100] + b"\x01" * 100)
    with pytest.raises(OctapError, match="damaged: its checksum"):
        Policy.load(folder)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(OctapError, match="damaged"):
        Policy.load(folder)
