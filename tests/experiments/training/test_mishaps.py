"""Training through signals, full disks and bad numbers, and what it logs meanwhile."""

import errno
import math
import os
import signal
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from envs.readers.lerobot_reader import LeRobotDemonstrations
from experiments.commands.cli import main
from experiments.training import checkpoints
from experiments.training.trainer import Trainer
from octap import Policy
from octap.formats import append_line, read_lines, staged
from policy.heads.layers import Attention


def rows(run):
    return read_lines(run / "metrics.jsonl")


def weights(run):
    return (run / "policy" / "model.safetensors").read_bytes()


def saved(run):
    return [folder.name for folder in (run / "checkpoints").iterdir()]


def during(monkeypatch, updates, act):
    backward = Trainer.backward

    def patched(self, update, batches, parts):
        return backward(self, update, act(batches) if update in updates else batches, parts)

    monkeypatch.setattr(Trainer, "backward", patched)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2, signal.SIGINT])
def test_a_signal_saves_a_checkpoint(number, tiny, finished_run, monkeypatch, tmp_path):
    def interrupt(parts):
        signal.raise_signal(number)
        return parts

    during(monkeypatch, [4], interrupt)
    command = ["train", *tiny, "train.checkpoint_every=3", f"out={tmp_path}"]
    assert main(command) == 128 + number
    assert saved(tmp_path) == ["000000004"]
    assert main(command) == 0 and weights(tmp_path) == weights(finished_run)


@pytest.mark.parametrize("name", ["model", "optimiser"])
def test_a_checkpoint_with_damaged_numbers_is_refused(name, tiny, refusal, monkeypatch, tmp_path):
    during(monkeypatch, [2], lambda parts: signal.raise_signal(signal.SIGTERM) or parts)
    assert main(command := ["train", *tiny, f"out={tmp_path}"]) == 128 + signal.SIGTERM
    [file] = tmp_path.glob(f"checkpoints/*/{name}.safetensors")
    file.write_bytes(damaged := file.read_bytes()[:-64] + b"\x01" * 64)
    assert f"{file} is missing or damaged: its checksum" in refusal(*command)
    assert file.read_bytes() == damaged


def test_a_full_disk_leaves_the_last_checkpoint(tiny, finished_run, octap, refusal, tmp_path):
    command, save = (
        ["train", *tiny, "train.checkpoint_every=2", f"out={tmp_path}"],
        checkpoints.write_tensors,
    )

    def fill(path, tensors):
        save(path, tensors)
        if path.match("*4/optimiser*"):
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "write_tensors", fill)
        assert "No space left" in refusal(*command)
    assert saved(tmp_path) == ["000000002"]
    (tmp_path / "checkpoints" / ".000000004.partial" / "000000004").mkdir(parents=True)  # a kill's

    for name, damage, message in [
        ("model.safetensors", lambda data: data[:-9], "damaged"),
        ("optimiser.safetensors", lambda data: data[:9], "damaged"),
        ("checkpoint.json", lambda data: data.replace(b'n": 1', b'n": 99'), "newer"),
    ]:
        file = tmp_path / "checkpoints" / "000000002" / name
        file.write_bytes(damage(intact := file.read_bytes()))
        assert message in (said := refusal(*command)) and name in said
        file.write_bytes(intact)
    octap(*command)
    assert weights(tmp_path) == weights(finished_run)


def poison(parts):
    return [batch._replace(noise=batch.noise * math.nan) for batch in parts]


def test_a_bad_update_is_skipped(tiny, octap, monkeypatch, tmp_path, observation):
    during(monkeypatch, [5], poison)
    octap("train", *tiny, "train.updates=12", f"out={tmp_path}")
    assert [(row["update"], row["skipped"]) for row in rows(tmp_path)][3:5] == [(4, 0), (6, 1)]
    assert Policy.load(tmp_path / "policy").act(observation).shape == (8, 4)


def test_a_run_that_keeps_having_them_stops(tiny, refusal, monkeypatch, tmp_path):
    during(monkeypatch, range(2, 100, 2), poison)
    said = refusal("train", *tiny, "train.updates=30", f"out={tmp_path}")
    assert "the loss of update 6 is not finite, as in 3" in said


def test_entropy_is_ln_keys_when_flat_and_zero_when_collapsed():
    key, keep = torch.eye(4)[None], torch.tensor([[True, True, True, False]])
    assert Attention(1).entropy(0 * key, key, keep) == pytest.approx(math.log(3))
    assert Attention(1).entropy(1e4 * key, key, None) == 0


def test_entropies_are_logged(tiny, finished_run, octap, tmp_path):
    octap("train", *tiny, "policy.resampler_init=flat", "train.updates=1", f"out={tmp_path}")
    flat, sharp = rows(tmp_path)[0], rows(finished_run)[0]
    assert flat["resampler_entropy"] > sharp["resampler_entropy"] + 0.1
    assert flat["first_block_entropy"] == pytest.approx(math.log(64), abs=0.05)


def test_trackers_get_the_metrics(tiny, finished_run, octap, monkeypatch, tmp_path):
    assert not list(finished_run.rglob("*tfevents*")) and not (finished_run / "wandb").exists()
    for name, value in (("MODE", "offline"), ("ERROR_REPORTING", "false"), ("CONSOLE", "off")):
        monkeypatch.setenv(f"WANDB_{name}", value)
    octap("train", *tiny, "train.trackers=tensorboard,wandb", f"out={tmp_path}")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [e.value for e in events] == pytest.approx([row["loss"] for row in rows(tmp_path)])
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"resampler_entropy" in log.read_bytes() and weights(tmp_path) == weights(finished_run)


def test_a_slow_decoder_shows_in_the_waiting_share(tiny, octap, monkeypatch, tmp_path):
    """On a clock that moves only by decoding, and by each update."""
    now, images, apply = [0.0], LeRobotDemonstrations.images, Trainer.apply

    def costing(seconds, function):
        def slow(*arguments):
            now[0] += seconds
            return function(*arguments)

        return slow

    monkeypatch.setattr(LeRobotDemonstrations, "images", costing(1, images))
    monkeypatch.setattr(Trainer, "apply", costing(1, apply))
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    octap("train", *tiny, "data.augment=true", f"out={tmp_path}")
    assert {row["data_wait_share"] for row in rows(tmp_path)} == {4 / 5}


def test_whoever_may_read_a_runs_folder_may_read_its_files(finished_run):
    usual = (finished_run / "run.json").stat().st_mode
    files = [file for file in (finished_run / "policy").rglob("*") if file.is_file()]
    assert {file.stat().st_mode for file in files} == {usual}


def test_a_full_disk_is_named_by_its_path(tmp_path):
    (file := tmp_path / "episodes.jsonl").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left.*episodes\.jsonl"):
        append_line(file, {})
    with pytest.raises(OSError, match=r"No space left.*run\.json"), staged(tmp_path / "run.json"):
        file.write_text("x")
