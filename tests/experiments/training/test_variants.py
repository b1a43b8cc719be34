"""Options beyond the paper's recipe."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from experiments.config.options import Options
from experiments.data import roots
from experiments.evaluation.folder import Evaluation
from experiments.runs.run import Run, snapshots
from experiments.training import checkpoints
from experiments.training.train import make_objective, new_policy, read_data
from octap import OctapError, Policy


def weights(policy):
    return load_file(policy / "model.safetensors")


def batches_of(tiny, *options):
    [job] = Options("train").jobs([*tiny, *options, "out=unused"])
    data, samples = read_data(job.config)
    policy = new_policy(job.config, job.config.backbone, samples)
    return policy, make_objective(job.config, policy, data, samples).load


def test_the_average_is_of_the_kept_policies_and_resumes(
    octap, tiny, finished_run, tmp_path, monkeypatch
):
    plain, whole, broken = (tmp_path / name for name in "abc")
    octap("train", *tiny, "train.keep_every=1", f"out={plain}")
    assert Run.read(plain).policy == Run.read(finished_run).policy
    assert list(snapshots(plain)) == [1, 2, 3, 4, 5]
    options = ["train", *tiny, "train.ema=0.5", "train.checkpoint_every=3"]
    octap(*options, f"out={whole}")
    each = [weights(place) for place in (*snapshots(plain).values(), plain / "policy")]
    for name, value in weights(whole / "policy").items():
        expected = sum(2**n * found[name] for n, found in enumerate(each)) / 63
        torch.testing.assert_close(value, expected, atol=1e-5, rtol=1e-5)
    save = checkpoints.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "save", lambda *given: (save(*given), 1 / 0))
        octap(*options, f"out={broken}")
    octap(*options, f"out={broken}")
    assert Run.read(broken).policy == Run.read(whole).policy


def test_a_run_starts_from_its_parent(octap, refusal, tiny, finished_run, tmp_path, capsys):
    shutil.copytree(finished_run, tmp_path / "seed=7")
    still = [*tiny, "seed=7", "train.lr=0", "train.updates=1", f"out={tmp_path / 'child'}"]
    start = f"train.init={tmp_path}/seed={{seed}}"
    assert "policy.heads=2" in refusal("train", *still, start, "policy.heads=4")
    octap("train", *still, start)
    assert "afresh" not in capsys.readouterr().err
    torch.testing.assert_close(weights(tmp_path / "child/policy"), weights(finished_run / "policy"))
    run, parent = Run.read(tmp_path / "child"), Run.read(finished_run)
    assert run.parent == parent.policy
    assert f"train.init={parent.training[:8]}" in run.variant
    assert "begun from another policy" in refusal("train", *still)


def test_what_differs_in_size_starts_afresh(octap, refusal, tiny, finished_run, tmp_path, capsys):
    other = [*tiny, "benchmark=custom", "benchmark.state_columns=[]", "benchmark.image_size=32"]
    other += [
        "train.lr=0",
        "train.updates=1",
        "policy.tokens_per_tap=3",
        f"train.init={finished_run}",
    ]
    assert "benchmark.holdout=0" in refusal("train", *other, f"out={tmp_path / 'leaky'}")
    octap("train", *other, "benchmark.holdout=0", f"out={tmp_path / 'run'}")
    said = capsys.readouterr().err
    assert "afresh: head.conditioner.resampler.queries, the scale of states" in said
    name = "head.dit.blocks.3.query.weight"
    assert weights(tmp_path / "run/policy")[name].equal(weights(finished_run / "policy")[name])


@pytest.mark.parametrize("known", [True, False])
def test_what_a_parent_saw_is_not_unseen(octap, refusal, tiny, finished_run, tmp_path, known):
    parent = shutil.copytree(finished_run / "policy", tmp_path / "shared")
    lineage = json.loads((file := parent / "lineage.json").read_text())
    lineage["lessons"][0]["provenance"]["randomised"] = True
    file.write_text(json.dumps(lineage)) if known else file.unlink()
    octap("train", *tiny, "train.updates=1", f"train.init={parent}", f"out={tmp_path / 'run'}")
    assert "saw randomised" in refusal(
        "eval", f"run={tmp_path / 'run'}", "eval.splits=clean2random"
    )


def test_datasets_are_drawn_by_their_weights(tiny, dataset, dataset_copy, monkeypatch):
    def download(name, repo_type, revision):
        assert (name, repo_type, revision) == ("you/lifts", "dataset", "v2")
        return str(dataset_copy)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    both = f'data.root=["{dataset}", hf://you/lifts@v2]'
    _, batches = batches_of(tiny, both, "data.weights=3,1")
    half = len(batches.samples) // 2
    drawn = Counter(map(batches._sample_at, range(8 * half)))
    assert [drawn[sample] for sample in range(2 * half)] == [6] * half + [2] * half
    assert roots.find_roots(roots.absolute(both.partition("=")[2])) == [dataset, dataset_copy]
    with pytest.raises(OctapError, match="must have 2 numbers"):
        batches_of(tiny, both, "data.weights=1,2,3")


def test_training_sees_a_history_and_relative_actions_as_acting_does(tiny):
    options = [
        "policy.history=2",
        "policy.actions=relative",
        "data.stride=4",
        "policy.history_stride=4",
    ]
    policy, batches = batches_of(tiny, *options)
    source, frames = batches.samples.parts[0].source.demonstrations, (0, 4, 8, 12)
    state, actions, said = source.trajectory(0)
    seen = [
        {"images": source.images(0, f), "state": state[f], "instruction": said[f][0]}
        for f in frames
    ]
    for number, past in ((0, []), (1, seen[:1]), (3, seen[1:3])):
        batches.order = 0, np.array([number])
        batch, frame = batches([0]), frames[number]
        inputs, states = policy.read([{**seen[number], "history": past}])
        torch.testing.assert_close((inputs, states), (batch.inputs, batch.state))
        np.testing.assert_allclose(
            batch.actions[0, 0], actions[frame] - state[frame] * [1, 1, 1, 0]
        )
    assert abs(policy.action_scaler.centre[2]) < 0.05 < actions[:, 2].mean()
    policy.eval()
    ordered, swapped = ({**seen[3], "history": past} for past in (seen[1:3], seen[2:0:-1]))
    for each in swapped["history"]:  # so that only the images tell them apart
        each["state"] = state[0]
    assert abs(policy.act(ordered, 0) - policy.act(swapped, 0)).max() > 1e-7
    with pytest.raises(OctapError, match="needs 'history'"):
        policy.act(seen[0])


def test_the_regression_head_has_an_l1_loss_and_no_noise(octap, tiny, tmp_path, observation):
    policy, batches = batches_of(tiny, "policy.head=regression")
    batch = batches(range(2))
    with torch.no_grad():
        error = policy.predict(batch.inputs, batch.state, batch.noise[:, 0]) - batch.actions
        expected = (error / policy.action_scaler.spread).abs().mean(-1)[batch.valid].sum()
        torch.testing.assert_close(policy(batch), expected)
    octap("train", *tiny, "policy.head=regression", f"out={tmp_path}")
    loaded = Policy.load(tmp_path / "policy")
    np.testing.assert_array_equal(loaded.act(observation, 0), loaded.act(observation, 1))
    with pytest.raises(OctapError, match=r"needs policy\.head=flow"):
        loaded.stream(delay=2, rtc=True)


def test_a_parents_episodes_are_known_under_another_name(
    octap, refusal, tiny, dataset_copy, tmp_path
):
    custom = [*tiny, "benchmark=custom", "benchmark.image_size=32", "train.updates=1"]
    octap("train", *custom, f"out={tmp_path / 'parent'}")
    child = ["train", *custom, f"train.init={tmp_path / 'parent'}", f"out={tmp_path / 'child'}"]
    assert "would hold out" in refusal(*child, f"data.root={dataset_copy.parent}")  # another split
    octap(*child, f"data.root={dataset_copy}")
    octap(
        "train",
        *tiny,
        "train.updates=1",
        f"train.init={tmp_path / 'child'}",
        f"out={tmp_path / 'c'}",
    )
    assert Run.read(tmp_path / "c").randomised


def test_adapters_of_another_rank_are_not_dropped(octap, refusal, tiny, tmp_path):
    lora = ["train", *tiny, "backbone.mode=lora", "train.updates=1"]
    octap(*lora, f"out={tmp_path / 'parent'}")
    child = [*lora, f"train.init={tmp_path / 'parent'}", f"out={tmp_path / 'child'}"]
    assert "backbone.lora_rank=16" in refusal(*child, "backbone.lora_rank=8")


def test_a_delay_names_the_actions_that_it_executes(finished_run):
    def variant(*options):
        [job] = Options("eval").jobs([f"run={finished_run}", *options])
        return Evaluation(job.config, job.changes).variant

    assert variant("eval.delay=4") == variant("eval.delay=4", "eval.execute=4")
    assert variant("eval.delay=4").endswith("eval.delay=4,eval.execute=4")
