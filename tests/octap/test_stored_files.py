"""What an earlier release stored opens whole."""

import csv
import json
import shutil
from dataclasses import asdict, make_dataclass
from pathlib import Path

import numpy as np
import pytest

from experiments.config import settings
from experiments.config.options import Options
from experiments.config.settings import require_same, result_settings
from experiments.runs.run import Run
from octap import Policy
from octap.errors import OctapError
from octap.fields import from_stored, option, to_stored
from octap.formats import read_lines
from policy.config import HeadConfig

STORED = Path(__file__).parents[1] / "data" / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
LATER = STORED.with_name("release_0_3")
THEN = json.loads((LATER / "expected.json").read_text())
EVAL = ["eval.episodes=2", "eval.videos=0", "eval.workers=1", "eval.precision=float32"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [(STORED / "finished", EXPECTED["actions"]), (LATER / "vlm", THEN["vlm_actions"])],
    ids=["frozen", "fine-tuned VLM"],
)
def test_its_policy_gives_the_same_actions(run, expected):
    image = np.arange(32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)
    seen = {"images": {"front": image}, "state": [-0.1, 0, 0.15, 1], "instruction": "lift the ball"}
    actions = Policy.load(run / "policy", "cpu", "float32").act(seen, 0)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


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


@pytest.fixture
def later(copy):
    for name in ("finished", "stopped"):
        shutil.rmtree(name)
    shutil.copytree(LATER, ".", dirs_exist_ok=True)


def summary(path):
    return {row["split"]: row for row in csv.DictReader(Path(path).read_text().splitlines())}


def test_a_killed_run_resumes_and_pools_with_a_new_one(later, octap, capsys):
    Path("both").mkdir()
    octap("train", *THEN["killed"], f"out={Path('killed').rename('both/old')}")
    assert "Resuming after update 2" in capsys.readouterr().err
    losses = [row["loss"] for row in read_lines(Path("both/old/metrics.jsonl"))]
    np.testing.assert_allclose(losses, THEN["losses"], rtol=1e-5)
    octap("train", *THEN["killed"], "seed=2", "out=both/new")
    octap("eval", "run=both", *EVAL, "eval.splits=in_distribution", "eval.step_limit=8")
    octap("report", "both")
    assert summary("both/report/summary.csv")["in_distribution"]["seeds"] == "2"


def test_a_new_option_changes_no_stored_digest(later, monkeypatch):
    stored = Run.read(Path("killed"))
    given = asdict(Options("train").jobs([*THEN["killed"], "out=killed"])[0].config)
    monkeypatch.setitem(settings.DECLARED, "train.new", option(0.9, absent=0.0))
    assert result_settings(given | {"train.new": 0.0}) == stored.settings
    with pytest.raises(OctapError, match=r"train\.new \(was 0\.0, now 0\.9\)"):
        require_same(Path("killed"), stored.settings, result_settings(given | {"train.new": 0.9}))

    head = json.loads(Path("vlm/policy/policy.json").read_text())["head"]
    newer = make_dataclass("Newer", [("new", int, option(2, absent=1))], bases=(HeadConfig,))
    assert (opened := from_stored(newer, head)).new == 1 and to_stored(opened) == head


def test_a_study_reports_as_it_did_and_takes_a_new_seed(later, octap):
    octap("report", "study")
    before, now = summary("summary.csv"), summary("study/report/summary.csv")
    assert len(before) == 5 and all(before[split].items() <= now[split].items() for split in before)
    assert "an earlier revision" in now["unseen_appearance"]["scope"]
    octap("study", "study=study.yaml", "out=study", "seeds=0,1")
    seeds = {split: row["seeds"] for split, row in summary("study/report/summary.csv").items()}
    assert seeds == dict.fromkeys(before, "2") | {f"{s}_v1": "1" for s in before if "unseen" in s}


def test_held_out_error_is_as_it_was_and_pools(later, octap):
    file = Path("held_out/eval/precision=float32/held_out.json")
    before = json.loads(file.read_text())
    octap("train", *THEN["held_out"], "seed=1", "out=pair/new")
    octap("eval", "run=pair", "eval.precision=float32")
    shutil.copytree("held_out", "pair/old")
    octap("report", "pair")
    assert summary("pair/report/held_out.csv")["held_out"]["seeds"] == "2"
    octap("eval", "run=held_out", "eval.precision=float32", "data.root=recording")
    assert json.loads(file.read_text())["error_percent"] == pytest.approx(before["error_percent"])


def test_zeros_in_the_backbone_of_a_stored_policy_are_noticed(later):
    file = Path("held_out/policy/model/model.safetensors")
    file.write_bytes(file.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(OctapError, match="is damaged"):
        Policy.load("held_out/policy")
