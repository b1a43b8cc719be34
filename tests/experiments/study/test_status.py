"""`octap status`, and what `octap plan` shares with it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from made_up_runs import write_study

from experiments.commands.cli import main
from experiments.launch.logs import list_tasks
from experiments.launch.task import Task
from experiments.runs.attempts import attempting
from experiments.runtime.files import exclusive
from experiments.training.actions.snapshots import Snapshots
from octap.formats import append_line, write_lines

EVALUATION = {"eval.episodes": 4, "eval.tasks": ["lift"]}
PLAYED = {"benchmark": "tabletop", "backbone": "tiny", "variant": "", "seed": 0, "task": "lift"}
PLAYED |= {"split": "in_distribution", "planned": 4, "success": True}


@pytest.fixture
def status(octap, capsys):
    def status(folder):
        capsys.readouterr()
        octap("status", folder, "format=json")
        return json.loads(capsys.readouterr().out)

    return status


@pytest.fixture
def runs(finished_run, tmp_path):
    """A study's: one trained, one halfway at two seconds an update, and one not begun."""
    names = [f"tabletop/ours/seed={seed}" for seed in range(3)]
    arm = {"name": "ours", "settings": {}, "runs": names, "splits": ["in_distribution"]}
    write_study(tmp_path, [], [arm | {"evaluation": EVALUATION}])
    trained, begun, new = (tmp_path / name for name in names)
    for run in (trained, begun):
        shutil.copytree(finished_run, run, ignore=shutil.ignore_patterns("eval", ".attempts"))
    shutil.rmtree(begun / "policy")
    for run, update in ((trained, 6), (begun, 3)):
        write_lines(run / "metrics.jsonl", [{"update": update, "samples_per_s": 2}])
    return trained, begun, new


def column(rows, key):
    return [row[key] for row in rows]


def test_training_shows_progress_and_time_left_until_it_is_killed(runs, status, tmp_path):
    with exclusive(runs[1] / ".lock", runs[1]):
        rows = status(tmp_path)
    assert column(rows, "state") == ["waiting", "running", "waiting"]
    assert column(rows, "update") == [6, 3, 0] and column(rows, "updates") == [6] * 3
    assert column(rows, "train_seconds_left") == [0, 6, 12]
    [row] = status(runs[1])
    assert row["state"] == "failed" and "killed" in row["reason"]
    assert row["train_seconds_left"] == 12  # it has no checkpoint


def test_evaluation_counts_only_this_attempts_episodes_for_its_speed(runs, status):
    folder = runs[0] / "eval" / "episodes=4,tasks=lift"
    write_lines(records := folder / "episodes.jsonl", [PLAYED | {"episode": 0}])
    with attempting("eval", runs[0]):
        write_lines(scenes := folder / "scenes" / "in_distribution.jsonl", [PLAYED] * 4)
        append_line(records, PLAYED | {"episode": 1})
        os.utime(scenes, (records.stat().st_mtime - 10,) * 2)
        [row] = status(runs[0])
    assert row["state"] == "running"
    assert (row["episode"], row["episodes"], row["eval_seconds_left"]) == (2, 4, 20)
    append_line(records, PLAYED | {"episode": 2, "success": None, "error": "it froze"})
    assert status(runs[0])[0]["reason"] == "in episode 2 of lift, it froze"
    write_lines(records, [PLAYED | {"episode": number} for number in range(4)])
    assert column(status(runs[0].parent), "state") == ["done", "failed", "waiting"]
    shutil.rmtree(runs[0] / "policy")
    [alone] = status(runs[0].rename(runs[0].parents[2] / "alone"))
    assert (alone["state"], alone["episode"], alone["episodes"]) == ("done", 4, 4)


def test_a_sweep_tells_why_a_run_could_not_start(tiny, refusal, status, tmp_path, monkeypatch):
    seen = []

    def stop(_, update):
        seen.extend(status(tmp_path))
        raise KeyboardInterrupt

    monkeypatch.setattr(Snapshots, "after_update", stop)
    assert main(["train", "-m", *tiny, "policy.blocks=2,16,17", f"out={tmp_path}"]) == 130
    assert column(seen, "state") == ["running", "waiting", "failed"] and seen[0]["update"] == 1
    assert "policy.blocks must be" in seen[2]["reason"]
    stopped = status(tmp_path)[0]
    assert stopped["state"] == "waiting" and "stopped" in stopped["reason"]


def test_a_launcher_gives_the_log_and_may_queue_a_run_again(runs, status, tmp_path):
    tasks = [Task("", [], str(run.resolve())) for run in runs[1:]]
    list_tasks(first := tmp_path / "logs" / "1", tasks)
    (log := first / "1.0.log").touch()
    append_line(first / "1.0.outcome", {"failure": f"it was killed by SIGKILL (see {log})"})
    _, queued, killed = status(tmp_path)
    assert queued["state"] == "waiting" and "queued again" in queued["reason"]
    assert (killed["state"], killed["log"]) == ("failed", str(log))
    assert killed["reason"] == "it was killed by SIGKILL"


def test_a_plan_shows_a_run_that_is_starting(octap, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.study.plan.memory_columns", lambda *_: {})
    line = ["study=tabletop", "backbones=dinov2_small", "seeds=0,1", f"out={tmp_path}"]
    with attempting("train", tmp_path / "tabletop" / "dinov2_small" / "seed=0"):
        octap("plan", *line, "format=json")
    assert column(json.loads(capsys.readouterr().out), "status") == ["running: starting", "new"]


def test_it_needs_no_torch_and_a_damaged_run_hides_no_other(runs, tmp_path):
    (runs[1] / "run.json").write_text("{")
    code = "import sys; from experiments.commands.cli import main; main(); "
    code += "assert 'torch' not in sys.modules"
    said = subprocess.check_output([sys.executable, "-c", code, "status", tmp_path], text=True)
    assert "6 of 6" in said and "cannot read" in said


def test_what_is_no_run_is_refused(refusal, tmp_path):
    assert "usage" in refusal("status") and "usage" in refusal("status", tmp_path, "other")
    assert "holds none" in refusal("status", tmp_path)
    assert "not a folder" in refusal("status", tmp_path / "seed=0")
