"""Kept policies and longer evaluations. The simulator is a stub, in this process."""

import csv
import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from envs.tabletop.benchmark import Tabletop
from experiments.config.options import Options
from experiments.evaluation import closed_loop
from experiments.evaluation.folder import Evaluation
from experiments.report import page
from octap.formats import read_lines, write_lines

ONE = ["eval.splits=in_distribution", "eval.tasks=lift", "eval.videos=0"]


@pytest.fixture(scope="module")
def kept_run(tiny, octap, tmp_path_factory):
    out = tmp_path_factory.mktemp("kept")
    octap("train", *tiny, "train.keep_every=2", f"out={out}")
    return out


@pytest.fixture
def run(kept_run, tmp_path):
    return shutil.copytree(kept_run, tmp_path / "run")


@pytest.fixture
def played(monkeypatch):
    """Each episode played, with its policy's folder. Update 4 wins them all, and the final one."""
    log, wins = [], {"2": 0, "4": 99, "policy": 1}

    def roll_out(policy, workers, episodes, *_):
        for episode in episodes:
            log.append((policy, episode.index))
            status = {"success": episode.index < wins[policy], "steps": 1}
            yield SimpleNamespace(episode=episode, error=None, status=status, instruction="lift")

    workers = [SimpleNamespace(versions={})]
    monkeypatch.setattr(closed_loop.Policy, "load", lambda folder, *_: folder.name)
    monkeypatch.setattr(closed_loop, "simulators", lambda *_: nullcontext(workers))
    monkeypatch.setattr(closed_loop, "roll_out", roll_out)
    monkeypatch.setattr(page, "named_figures", lambda *_: ())
    return log


def sheet(folder, name, *keys):
    page.report(folder)
    with (folder / "report" / f"{name}.csv").open() as file:
        return [tuple(row[key] for key in keys) for row in csv.DictReader(file)]


def is_whole(*options):
    [job] = Options("eval").jobs(options)
    return Evaluation(job.config, job.changes).is_whole()


def test_kept_policies_make_a_curve_and_never_the_score(run, played, octap, capsys, tmp_path):
    options = [f"run={run}", *ONE, "eval.episodes=2"]
    octap("eval", *options, "eval.checkpoints=4,6")
    assert played == [("policy", 0), ("policy", 1), ("4", 0), ("4", 1)]
    assert is_whole(*options) and not is_whole(*options, "eval.checkpoints=all")
    [file] = run.glob("eval/*/snapshot=4/episodes.jsonl")
    file.write_text(file.read_text()[:-20])
    capsys.readouterr()
    octap("eval", *options, "eval.checkpoints=all", "format=json")
    assert played[4:] == [("2", 0), ("2", 1), ("4", 1)]
    rows = json.loads(capsys.readouterr().out)
    assert [(r["checkpoint"], r["success"]) for r in rows] == [("final", 50), ("2", 0), ("4", 100)]
    assert is_whole(*options, "eval.checkpoints=all")
    assert len({read_lines(file)[0]["weights"] for file in run.rglob("episodes.jsonl")}) == 3

    (alone := tmp_path / "alone").mkdir()
    (alone / "episodes.jsonl").write_text("".join(f.read_text() for f in run.rglob("episodes.*")))
    for folder in (run, alone):
        assert sheet(folder, "summary", "episodes", "success") == [("2", "50.00")]
        assert sheet(folder, "learning", "update", "final", "success") == [
            ("2", "false", "0.00"),
            ("4", "false", "100.00"),
            ("6", "true", "50.00"),
        ]


def test_a_policy_that_was_not_kept_is_refused_before_any_work(run, played, refusal):
    assert "update 3; choose from 2, 4" in refusal("eval", f"run={run}", "eval.checkpoints=2,3")
    assert "all, or updates" in refusal("eval", f"run={run}", "eval.checkpoints=best")
    shutil.rmtree(run / "snapshots")
    assert "train.keep_every" in refusal("eval", f"run={run}", "eval.checkpoints=all")
    assert not played


def test_more_episodes_play_only_the_new_and_fewer_play_none(run, played, octap):
    def play(count, *options):
        played.clear()
        octap("eval", f"run={run}", *ONE, f"eval.episodes={count}", *options)
        return played

    play(2, "eval.checkpoints=4")
    shutil.rmtree(run / "eval" / "episodes=2,tasks=lift" / "scenes")  # its digest is proof enough
    assert play(4, "eval.checkpoints=4") == [("policy", 2), ("policy", 3), ("4", 2), ("4", 3)]
    assert play(3) == play(1) == []
    assert len(read_lines(run / "eval" / "episodes=3,tasks=lift" / "episodes.jsonl")) == 3
    assert sheet(run, "summary", "episodes", "success") == [("4", "25.00")]
    assert sheet(run, "comparisons") == []
    for option in ("eval.seed=1", "eval.control=blank_image", "eval.delay=1", "eval.rtc=true"):
        assert len(play(2, *(["eval.delay=1"] * ("rtc" in option)), option)) == 2


@pytest.mark.parametrize("change", ["weights", "precision", "version", "scene", "source"])
def test_an_episode_that_may_be_another_is_played_again(change, run, played, octap, monkeypatch):
    monkeypatch.setattr(Tabletop, "sources", ("code",))
    monkeypatch.setattr(Tabletop, "identify", lambda *_: {"code": "a"})
    octap("eval", f"run={run}", *ONE, "eval.episodes=2")
    [file], draw = run.rglob("episodes.jsonl"), Tabletop.test_episode
    if change == "version":
        monkeypatch.setattr(Tabletop, "version", 99)
    elif change == "scene":
        monkeypatch.setattr(Tabletop, "test_episode", lambda *own: draw(*own[:-1], 7))
    elif change == "source":
        monkeypatch.setattr(Tabletop, "identify", lambda *_: {"code": "b"})
    else:
        write_lines(file, [record | {change: "other"} for record in read_lines(file)])
    octap("eval", f"run={run}", *ONE, "eval.episodes=1")
    assert len(played) == 3
