import json
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file

from experiments.bench.plain_head import PlainHead
from experiments.config.options import Options

ROWS = "head_sample head_sample_fp32 head_sample_batch act_small small_update head_update".split()
ROWS += ["vlm_update", "frozen_sweep", "gpu_update", "gpu_sample"]


def test_the_baseline_head_gives_the_authors_outputs():
    golden = load_file(Path(__file__).parents[2] / "data" / "action_head_golden.safetensors")
    arguments = ["backbone=dinov2_small", "data.root=d", "out=o"]
    paper = Options("train").jobs(arguments)[0].config.policy
    head = PlainHead(
        replace(paper, width=32, heads=2, ffn_width=128, max_positions=16), 8, 24, 6, 5
    )
    head.load_state_dict({name: golden[f"param.{name}"] for name in head.state_dict()})
    taps, *others = (golden[f"input.{name}"] for name in ("taps", "mask", "state", "noise"))
    actions = head.eval().sample(taps.unbind(1), *others)
    assert (actions - golden["expected.actions"]).abs().max() < 1e-4


def test_each_row_runs_and_agrees_with_its_baseline(octap, capsys):
    octap("bench", f"only={','.join(ROWS)}", "quick=true", "device=cpu", "format=json")
    rows = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in rows] == ROWS
    assert all(row["baseline"] > 0 and row["octap"] > 0 for row in rows)
    assert "measured peak" in rows[-1]["note"]


@pytest.mark.parametrize("row", ["head_sample_fp32", "head_update"])
def test_a_row_whose_sides_disagree_is_refused(row, refusal, monkeypatch):
    monkeypatch.setattr(PlainHead, "velocity", lambda self, x, *_: x + self.planning.mean())
    assert "baseline differ" in refusal("bench", f"only={row}", "quick=true", "device=cpu")


@pytest.mark.slow
def test_the_gpu_rows_are_counted_but_not_timed_on_a_cpu(octap, capsys):
    octap("bench", "only=gpu_update,gpu_sample", "device=cpu", "format=json")
    for row in json.loads(capsys.readouterr().out):
        assert row["ratio"] is None and "needs a CUDA GPU" in row["note"]
        assert "operator calls against" in row["note"]
