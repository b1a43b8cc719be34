import csv
import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from envs.benchmark import Installation
from envs.readers.video import read_video
from envs.tabletop.benchmark import Tabletop
from envs.workers import call_each, start_workers
from experiments.config.sections import EvalConfig
from experiments.evaluation.rollouts import roll_out
from octap import Policy
from octap.formats import read_lines
from policy.playing import Player

TABLETOP = Tabletop()
FEW = ["eval.episodes=3", "eval.splits=in_distribution", "eval.workers=2"]


@pytest.fixture(scope="module")
def workers():
    with start_workers(TABLETOP.simulator(TABLETOP.embodiment(112), Installation()), 3) as started:
        yield started


class Obedient:
    """Stands in for a perfect policy on one layout: lifts whichever object it is told to."""

    def __init__(self, plans):
        self.plans, self.calls, self.images = plans, {}, []

    def player(self, *timing):
        return Player(8, (), *timing)

    def sample_chunks(self, observations, rngs):
        chunks = []
        for observation, rng in zip(observations, rngs, strict=True):
            turn = self.calls[rng] = self.calls.get(rng, -1) + 1
            chunks.append(self.plans[observation["instruction"]][8 * turn :][:8])
            self.images.append(observation["images"]["front"])
        return np.stack(chunks)


@pytest.mark.parametrize("control", ["none", "blank_image", "wrong_instruction"])
def test_each_simulator_follows_its_own_instruction_and_controls_reach_the_policy(workers, control):
    base = TABLETOP.test_episode("in_distribution", "lift", 0, 1234)
    episodes = [
        replace(
            base,
            scene=base.scene | {"target": i},
            instruction=str(i),
            wrong_instruction=str((i + 1) % 3),
        )
        for i in range(3)
    ]
    shown = call_each(workers, "demonstrate", map(asdict, episodes))
    policy = Obedient({episode["instruction"]: played["actions"] for episode, played in shown})
    outcomes = [
        rollout.status["success"]
        for rollout in roll_out(policy, workers, episodes * 2, EvalConfig(0, control, 0))
    ]
    assert outcomes == [control != "wrong_instruction"] * 6
    assert np.any(policy.images) == (control != "blank_image")
    assert len(policy.images) == 12  # one image for each chunk


def test_one_worker_and_several_play_the_same_episodes(workers, finished_run):
    policy = Policy.load(finished_run / "policy", "cpu", "float32")
    episodes = [
        replace(
            TABLETOP.test_episode("in_distribution", "lift", i, 1234), step_limit=8 + 8 * (i % 2)
        )
        for i in range(5)
    ]
    one, several = (
        {
            r.episode.index: np.concatenate(r.chunks)
            for r in roll_out(policy, some, episodes, EvalConfig(0, "none", 0))
        }
        for some in (workers[:1], workers)
    )
    assert sorted(several) == list(range(5))
    for index, actions in one.items():
        np.testing.assert_allclose(several[index], actions, atol=1e-3)


def test_evaluation_resumes_and_keeps_settings_apart(run_copy, octap, refusal):
    octap("eval", f"run={run_copy}", *FEW)
    path = run_copy / "eval" / "episodes=3" / "episodes.jsonl"
    whole = read_lines(path)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3])[:-20])
    octap("report", run_copy)
    assert "incomplete" in (run_copy / "report" / "index.html").read_text()
    octap("eval", f"run={run_copy}", *FEW)
    assert sorted(str(r | {"video": 0}) for r in read_lines(path)) == sorted(
        str(r | {"video": 0}) for r in whole
    )

    octap("eval", f"run={run_copy}", *FEW, "eval.control=blank_image", "eval.videos=0")
    octap("report", run_copy)
    control, plain = csv.DictReader((run_copy / "report" / "summary.csv").open())
    assert plain["episodes"] == control["episodes"] == "6"
    assert "eval.control=blank_image" in control["variant"] and "control" not in plain["variant"]

    path.write_text(path.read_text().replace('["float32"', '["bfloat16"'))
    assert "another precision" in refusal("eval", f"run={run_copy}", *FEW)
    described = run_copy / "policy" / "policy.json"
    described.write_text(described.read_text().replace('"euler_steps": 4', '"euler_steps": 1'))
    assert "changed after training" in refusal("eval", f"run={run_copy}", *FEW)


def test_a_folder_of_runs_is_evaluated_and_reported_through_links(
    run_copy, tiny, octap, tmp_path, capsys
):
    sweep, options = tmp_path / "sweep", [*FEW, "eval.videos=0"]
    octap("train", *tiny, "seed=1", f"out={sweep / 'own'}")
    (sweep / "linked").symlink_to(run_copy)
    (sweep / "loop").symlink_to(sweep)
    (sweep / "run.json").write_text("another program's")
    octap("eval", f"run={sweep / 'own'}", *options)
    octap("report", sweep)
    assert "not in the scores: linked" in (sweep / "report" / "index.html").read_text()
    capsys.readouterr()
    octap("eval", f"run={sweep}", *options, "format=json")
    assert [row["run"] for row in json.loads(capsys.readouterr().out)] == ["linked", "own"]
    octap("report", sweep)
    assert next(csv.DictReader((sweep / "report" / "summary.csv").open()))["seeds"] == "2"


def test_a_run_that_saw_randomised_scenes_is_refused_clean2random(octap, refusal, tiny, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    octap(
        "collect",
        f"out={data}",
        "collect.episodes=2",
        "collect.tasks=lift",
        "collect.randomised=true",
    )
    octap("train", *tiny, f"data.root={data}", f"out={run}")
    assert "saw randomised scenes" in refusal("eval", f"run={run}", "eval.splits=clean2random")
    assert "never trained" in refusal("eval", f"run={run}", "eval.tasks=place")
    octap("eval", f"run={run}", "eval.episodes=1", "eval.workers=1", "eval.videos=0")
    [records] = map(read_lines, run.rglob("episodes.jsonl"))
    assert {r["split"] for r in records} == set(TABLETOP.splits) - {"clean2random"}


def test_mistakes(run_copy, refusal, tmp_path):
    assert "not a training run" in refusal("eval", f"run={tmp_path / 'none'}")
    assert "did you mean 'clean2random'" in refusal(
        "eval", f"run={run_copy}", "eval.splits=clean2rand"
    )
    assert "simulator's Python" in refusal(
        "eval", f"run={run_copy}", *FEW, "eval.python=/no/python"
    )
    assert "at most" in refusal("eval", f"run={run_copy}", "eval.episodes=1000000000")
    copied = run_copy / "policy" / "text_model" / "model.safetensors"
    copied.write_bytes(copied.read_bytes()[:-64] + b"\x01" * 64)
    assert "changed after training" in refusal("eval", f"run={run_copy}", *FEW)


def test_the_demo_collects_trains_evaluates_and_reports(octap, tmp_path):
    short = ["collect.episodes=8", "train.updates=5", "eval.episodes=2", "eval.workers=2"]
    octap("demo", "seed=0,1", "-m", f"out={tmp_path}", f"cache.dir={tmp_path / 'cache'}", *short)
    rows = list(csv.DictReader((tmp_path / "report" / "summary.csv").open()))
    assert {(r["backbone"], r["split"], r["seeds"], r["episodes"]) for r in rows} == {
        ("dinov2_small", split, "2", "4") for split in TABLETOP.splits
    }
    page = (tmp_path / "report" / "index.html").read_text()
    files = [path for path in (tmp_path / "report").rglob("*") if path.suffix in (".png", ".mp4")]
    assert len(files) >= 3 + 5 and all(file.name in page for file in files)
    assert read_video(next(tmp_path.glob("report/videos/*")))[0].shape == (256, 256, 3)


@pytest.mark.parametrize("variables", [{"LOCAL_WORLD_SIZE": "1"}, {"SLURM_JOB_NUM_NODES": "2"}])
def test_several_nodes_need_shared_seeds(variables, run_copy, refusal, monkeypatch):
    monkeypatch.setattr(Tabletop, "searches_seeds", True)
    for name, value in {"WORLD_SIZE": "2", **variables}.items():
        monkeypatch.setenv(name, value)
    assert "one eval.seeds_dir" in refusal("eval", f"run={run_copy}")
