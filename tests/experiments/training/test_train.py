import json
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from experiments.config.options import Options
from experiments.data.dataset import Dataset, Samples
from experiments.runs.run import Run
from experiments.runtime.files import exclusive
from experiments.training.actions.batches import Batches
from experiments.training.actions.objective import ActionObjective
from experiments.training.schedule import learning_rate
from octap import Policy
from octap.formats import read_lines


def weights(run):
    return (run / "policy" / "model.safetensors").read_bytes()


def losses(run):
    return [(row["update"], row["loss"]) for row in read_lines(run / "metrics.jsonl")]


def set_last_action(root, value):
    for file in root.glob("data/*/*.parquet"):
        table = pq.read_table(file)
        actions = np.stack(table["action"].to_numpy())
        actions[:, -1] = value
        column = pa.FixedSizeListArray.from_arrays(actions.ravel(), 4)
        pq.write_table(table.set_column(table.column_names.index("action"), "action", column), file)


@pytest.mark.parametrize(
    "extra",
    [
        [],
        [
            "backbone.mode=finetune",
            "policy.dropout=0.2",
            "data.augment=true",
            "train.micro_batch_size=3",
        ],
        ["backbone.mode=lora", "backbone.init=random", "backbone.gradient_checkpointing=true"],
    ],
    ids=["cached", "fine-tuned with dropout, augmentation and accumulation", "random with LoRA"],
)
def test_a_killed_run_resumes_bit_for_bit(octap, tiny, tmp_path, capsys, extra):
    options = [
        "train",
        *tiny,
        *extra,
        "train.updates=24",
        "train.checkpoint_every=7",
        "train.log_every=5",
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    octap(*options, f"out={whole}")
    with subprocess.Popen([sys.executable, "-m", "octap", *options, f"out={broken}"]) as process:
        while process.poll() is None and len(losses(broken)) < 2:
            time.sleep(0.03)
        process.kill()
    assert not (broken / "policy").exists()
    octap(*options, f"out={broken}")
    assert "Resuming after update" in capsys.readouterr().err
    assert weights(broken) == weights(whole)
    assert losses(broken) == losses(whole)


def test_other_settings_are_refused_by_name(tiny, run_copy, octap, refusal):
    before = weights(run_copy)
    said = refusal("train", *tiny, "seed=1", "train.lr=0.5", "train.log_every=3", f"out={run_copy}")
    assert "seed (was 0, now 1); train.lr (was 0.004, now 0.5)" in said and "log_every" not in said
    octap("train", *tiny, "train.log_every=3", f"out={run_copy}")
    assert weights(run_copy) == before


def test_data_is_known_by_content_not_by_place(tiny, run_copy, dataset_copy, octap, refusal):
    options = ["train", *tiny, f"data.root={dataset_copy}", f"out={run_copy}"]
    octap(*options)
    set_last_action(dataset_copy, 0.3)
    assert "the dataset changed" in refusal(*options)


def test_a_folder_in_use_is_refused(tiny, tmp_path, refusal):
    with exclusive(tmp_path / ".lock", tmp_path):
        assert "another Octap process" in refusal("train", *tiny, f"out={tmp_path}")
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in refusal("train", *tiny, f"out={tmp_path}")
    assert "cannot write to" in refusal("train", *tiny, f"out={tmp_path / 'notes.txt' / 'run'}")


@pytest.mark.parametrize(
    "option", ["train.micro_batch_size=3", "train.workers=1", "cache.max_gb=0"]
)
def test_how_the_work_is_done_changes_no_loss(tiny, finished_run, octap, tmp_path, option):
    octap("train", *tiny, option, f"out={tmp_path}")
    np.testing.assert_allclose(losses(tmp_path), losses(finished_run), rtol=1e-4)
    assert Run.read(tmp_path).variant == Run.read(finished_run).variant


@pytest.mark.parametrize(
    "option",
    [
        "seed=1", "data.percent=50", "data.stride=4", "data.augment=true", "backbone.mode=finetune",
        "train.batch_size=5", "train.repeats=3", "train.lr=1e-3", "train.final_lr=1e-3",
        "train.warmup=0.5", "train.betas=0.5,0.9", "train.weight_decay=0.1", "train.clip_norm=0.01",
        "train.precision=bfloat16", "policy.dropout=0.1", "policy.positions=actions",
        "policy.normalisation=min_max", "policy.resampler_init=flat", "policy.horizon=4",
        "policy.planning_tokens=0", "policy.tokens_per_tap=8", "policy.heads=4",
        "policy.pathway=projector", "policy.tap_norm=affine", "policy.tap_norm=none",
        "backbone.taps=3", "backbone.tap_choice=last", "backbone.tap_choice=bin_means",
        "backbone.mode=lora", "backbone.init=random",
    ],
)  # fmt: skip
def test_every_setting_changes_the_result_and_the_variant(
    tiny, finished_run, octap, tmp_path, option
):
    octap("train", *tiny, option, f"out={tmp_path}")
    assert losses(tmp_path) != losses(finished_run)
    assert (Run.read(tmp_path).variant == Run.read(finished_run).variant) == (option == "seed=1")


def test_the_loss_falls_and_a_constant_action_comes_back(
    tiny, dataset_copy, octap, tmp_path, observation
):
    set_last_action(dataset_copy, 0.3)
    (dataset_copy / "meta" / "stats.json").write_text("stored statistics are not trusted")
    out = tmp_path / "run"
    octap(
        "train",
        *tiny,
        f"data.root={dataset_copy}",
        "train.updates=100",
        "train.log_every=20",
        f"out={out}",
    )
    rows = read_lines(out / "metrics.jsonl")
    assert rows[-1]["loss"] < 0.7 * rows[0]["loss"]
    assert rows[-1]["lr"] == 5e-7 and 0 < rows[-1]["data_wait_share"] < 1
    assert (Policy.load(out / "policy").act(observation)[:, 3] == np.float32(0.3)).all()


def test_bad_numbers_never_reach_the_weights(tiny, dataset_copy, refusal, tmp_path):
    assert "not finite" in refusal("train", *tiny, "train.lr=1e30", f"out={tmp_path / 'a'}")
    assert not (tmp_path / "a" / "policy").exists()
    set_last_action(dataset_copy, np.nan)
    assert "episode 0" in refusal(
        "train", *tiny, f"data.root={dataset_copy}", f"out={tmp_path / 'b'}"
    )


def test_steps_past_the_end_count_for_nothing(tiny, dataset, finished_run, tmp_path):
    policy = Policy.load(finished_run / "policy")
    data = Dataset({"name": "tabletop"}, dataset, tmp_path, workers=0)
    samples = Samples(data.parts(), data.embodiment, stride=5)
    _, actions, valid = samples.chunks([3], 8)  # frame 15, the last of the first episode
    assert valid.tolist() == [[True] + [False] * 7]
    assert (actions == data.folders[0].demonstrations.trajectory(0).actions[15]).all()

    config = Options("train").jobs([*tiny, "train.batch_size=16", "out=o"])[0].config.train
    batches = Batches(samples, policy.backbone.prepare, None, None, config, 8, seed=0)
    batch = batches(range(16))
    assert (
        ActionObjective(policy, batches)(batch, range(16)).cells
        == batch.valid.sum()
        < batch.valid.numel()
    )
    parts = [policy(batch._replace(valid=cells)) for cells in (batch.valid, ~batch.valid)]
    torch.testing.assert_close(sum(parts), policy(batch._replace(valid=batch.valid | True)))
    assert min(parts) > 0


def test_the_papers_schedule():
    config = (
        Options("train").jobs(["backbone=dinov2_small", "data.root=d", "out=o"])[0].config.train
    )
    rates = [learning_rate(update, 1e-4, config) for update in (1, 2000, 21_000, 40_000)]
    assert rates == pytest.approx([5e-8, 1e-4, (1e-4 + 5e-7) / 2, 5e-7])


@pytest.mark.parametrize("mode", ["frozen", "finetune"])
def test_a_real_vlm_trains_and_acts(mode, octap, tmp_path, observation):
    data, out = tmp_path / "data", tmp_path / "run"
    octap("collect", f"out={data}", "collect.episodes=1", "collect.tasks=lift", "collect.workers=1")
    options = [
        f"backbone.mode={mode}",
        "train.updates=2",
        "train.batch_size=1",
        f"cache.dir={tmp_path}",
    ]
    octap(
        "train",
        "backbone=smolvlm_256m",
        "policy=small",
        *options,
        f"data.root={data}",
        f"out={out}",
    )
    assert (len(weights(out)) > 5e8) == (mode == "finetune")
    saved = json.loads((out / "policy" / "policy.json").read_text())["backbone"]["model"]
    assert saved["path"] == "HuggingFaceTB/SmolVLM-256M-Instruct" and len(saved["revision"]) == 40
    assert Policy.load(out / "policy").act(observation).shape == (8, 4)


def test_a_run_that_cannot_start_leaves_its_folder_free(tiny, refusal, tmp_path):
    assert "backbone.processor" in refusal(
        "train", *tiny, "backbone.processor.size.hieght=5", f"out={tmp_path}"
    )
    assert not any(tmp_path.iterdir())


def test_a_missing_dataset_is_named_as_missing(tiny, tmp_path, refusal):
    said = refusal("train", *tiny, f"data.root={tmp_path / 'dta'}", f"out={tmp_path / 'run'}")
    assert "dta is not a folder" in said
