import json
import pickle
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel

from experiments.runs.run import Run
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


def test_a_state_in_other_units_is_refused_and_a_stray_value_is_named(finished_run, observation):
    policy = Policy.load(finished_run / "policy")
    with pytest.raises(OctapError, match="give it in the dataset's units"):
        policy.act(observation | {"state": [-100, 50, 150, 1]})
    with pytest.warns(UserWarning, match=r"values \[3\] of the state"):
        policy.act(observation | {"state": [-0.1, 0, 0.15, 100]})
    with warnings.catch_warnings(action="error"):
        policy.act(observation)


def test_a_prediction_is_tensors_to_tensors_with_gradients(finished_run, observation):
    policy = Policy.load(finished_run / "policy", "cpu", "float32")
    inputs = policy.backbone.prepare(observation["images"]["front"][None, None], ["lift the ball"])
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 8, 4), np.float32))
    actions = policy.predict(inputs, torch.tensor([observation["state"]]), noise.requires_grad_())
    np.testing.assert_allclose(actions.detach()[0], policy.act(observation, 0), atol=1e-6)
    assert torch.autograd.grad(actions.sum(), noise)[0].any()


def test_zeros_in_a_bundled_backbone_are_noticed(run_copy):
    file = run_copy / "policy" / "model" / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(OctapError, match=r"model\.safetensors is damaged"):
        Policy.load(run_copy / "policy")


def test_an_adapter_counts_in_the_digest_the_cache_and_the_saved_policy(
    tiny, tiny_models, octap, observation, monkeypatch, tmp_path
):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    base, runs = shutil.copytree(tiny_models[0], tmp_path / "base"), []
    for seed in range(2):
        torch.manual_seed(seed)
        config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
        tuned = get_peft_model(AutoModel.from_pretrained(base), config)
        tuned.save_pretrained(tmp_path / "adapter")
        own = [f"backbone.model.path={tmp_path / 'adapter'}", f"cache.dir={tmp_path}"]
        octap("train", *tiny, *own, "train.batch_size=32", f"out={tmp_path / str(seed)}")
        runs.append(Run.read(tmp_path / str(seed)))
    assert runs[0].contents != runs[1].contents and len(list(tmp_path.glob("taps/*/taps.bin"))) == 2
    for name in ("base", "adapter", "assets"):
        shutil.rmtree(tmp_path / name)
    loaded = Policy.load(tmp_path / "1" / "policy", "cpu", "float32").backbone.vision
    torch.testing.assert_close(loaded.state_dict(), tuned.merge_and_unload().state_dict())
