"""What an earlier release stored opens whole."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from octap import Policy
from octap.formats import read_lines

STORED = Path(__file__).parents[1] / "data" / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
EVAL = ["eval.episodes=2", "eval.videos=0", "eval.workers=1", "eval.precision=float32"]


def test_its_policy_gives_the_same_actions():
    image = np.arange(32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)
    seen = {"images": {"front": image}, "state": [-0.1, 0, 0.15, 1], "instruction": "lift the ball"}
    actions = Policy.load(STORED / "finished" / "policy", "cpu", "float32").act(seen, 0)
    np.testing.assert_allclose(actions, EXPECTED["actions"], atol=1e-4)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    for role, name in (("model", "vision"), ("text_model", "text")):
        shutil.copytree(f"finished/policy/{role}", f"models/{name}")


def test_its_checkpoint_resumes_to_the_same_losses(copy, octap, capsys):
    octap("train", *EXPECTED["options"], "out=stopped")
    assert "Resuming after update 2" in capsys.readouterr().err
    now, then = (
        [row["loss"] for row in read_lines(Path(run, "metrics.jsonl"))]
        for run in ("stopped", "finished")
    )
    np.testing.assert_allclose(now, then, rtol=1e-4)


def test_its_records_resume_and_pool_with_a_new_seeds(copy, octap):
    [records] = Path("finished").rglob("episodes.jsonl")
    records.write_text(records.read_text().splitlines(keepends=True)[0])
    octap("train", *EXPECTED["options"], "seed=1", "out=new")
    shutil.rmtree("stopped")
    octap("eval", "run=.", *EVAL, "eval.splits=in_distribution")
    octap("report", ".")
    [row] = csv.DictReader(Path("report/summary.csv").read_text().splitlines())
    assert (row["seeds"], row["episodes"]) == ("2", "4") and row["success"]
