"""One run on two CPU ranks, under torchrun."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from processes import family, has_ended, wait_until

from octap import Policy
from octap.formats import read_lines

TORCHRUN = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
# Seven samples divide unevenly among the ranks, and among their micro-batches.
RECIPE = [
    *("backbone.mode=finetune", "data.augment=true", "train.batch_size=7", "train.lr=1e-3"),
    *("train.micro_batch_size=2", "train.updates=12", "train.checkpoint_every=3"),
    "policy.dropout=0.2",
]


def losses(run):
    return [row["loss"] for row in read_lines(run / "metrics.jsonl")]


def weights(run):
    return (run / "policy" / "model.safetensors").read_bytes()


def start(*arguments):
    line = [sys.executable, "-m", *TORCHRUN, "-m", "octap", "train", *arguments]
    return subprocess.Popen(line, stderr=subprocess.PIPE, text=True)


def finish(*arguments):
    with start(*arguments) as process:
        said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


@pytest.fixture(scope="module")
def alone(tiny, octap, tmp_path_factory):
    octap("train", *tiny, *RECIPE, f"out={(out := tmp_path_factory.mktemp('alone'))}")
    return out


@pytest.mark.parametrize("how", ["ddp", "fsdp"])
def test_two_ranks_match_one_and_resume(how, tiny, alone, octap, tmp_path, observation):
    options = [*tiny, *RECIPE, f"train.parallel={how}"]
    whole, broken, moved = (tmp_path / name for name in ("whole", "broken", "moved"))
    said = finish(*options, f"out={whole}")
    np.testing.assert_allclose(losses(whole), losses(alone), rtol=0, atol=1e-5)
    actions = [Policy.load(run / "policy").act(observation, 0) for run in (whole, alone)]
    np.testing.assert_allclose(*actions, atol=1e-3)
    if how == "fsdp":
        held, _, total = said.partition("This rank holds ")[2].replace(",", "").split()[:3]
        assert 0.45 < int(held) / int(total) < 0.55

    with start(*options, f"out={broken}") as process:
        wait_until(lambda: len(losses(broken)) >= 4)
        for pid in (started := family(process)):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, started)))
    subprocess.run(["cp", "-r", broken, moved], check=True)
    assert "Resuming after update" in finish(*options, f"out={broken}")
    assert weights(broken) == weights(whole) and losses(broken) == losses(whole)

    octap("train", *options, f"out={moved}")  # on one rank
    np.testing.assert_allclose(losses(moved), losses(alone), rtol=0, atol=1e-5)


def test_sharding_in_bfloat16_rounds_nothing_more_than_autocast(tiny, tmp_path):
    """Norms and the head's outer layers stay in float32, and so do the gradients' sums."""
    options = [*tiny, *RECIPE, "train.precision=bfloat16", "train.updates=3"]
    for how in ("ddp", "fsdp"):
        recomputing = f"backbone.gradient_checkpointing={how == 'fsdp'}"
        finish(*options, f"train.parallel={how}", recomputing, f"out={tmp_path / how}")
    ddp, fsdp = (read_lines(tmp_path / how / "metrics.jsonl") for how in ("ddp", "fsdp"))
    for name in ("loss", "grad_norm"):
        assert fsdp[0][name] == pytest.approx(ddp[0][name], rel=1e-6)
        assert fsdp[-1][name] == pytest.approx(ddp[-1][name], rel=1e-3)


def test_a_signal_to_one_rank_saves_for_all(tiny, tmp_path):
    options = [*tiny, "train.updates=100000", "train.checkpoint_every=100000", f"out={tmp_path}"]
    with start(*options) as process:
        wait_until(lambda: losses(tmp_path))
        psutil.Process(process.pid).children()[-1].terminate()
        said = process.communicate()[1]
    [saved] = (tmp_path / "checkpoints").iterdir()
    assert int(saved.name) == len(losses(tmp_path)) and "Saved a checkpoint" in said


def test_a_batch_too_small_to_share_is_refused(tiny, refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert "multiple of 8" in refusal("train", *tiny, f"out={tmp_path}")
