"""The tests marked `outside` need OCTAP_METAWORLD_PYTHON, an interpreter that has Meta-World."""

import csv
import json
import os
import pickle
import subprocess
from dataclasses import asdict
from pathlib import Path

import lerobot
import numpy as np
import pytest

from envs.benchmark import Installation
from envs.metaworld.benchmark import MetaWorld
from envs.workers import start_workers
from octap.formats import write_lines

PYTHON, BENCHMARK = os.environ.get("OCTAP_METAWORLD_PYTHON"), MetaWorld()
needs_it = pytest.mark.skipif(not PYTHON, reason="set OCTAP_METAWORLD_PYTHON")
STOCK = """
import os, pickle, sys
os.environ["MUJOCO_GL"] = "egl"
import metaworld, numpy as np
name, seed, actions = pickle.load(sys.stdin.buffer)
suite = metaworld.MT1(name, seed=42)
env = suite.train_classes[name](render_mode="rgb_array", camera_name="corner2")
env.set_task(suite.train_tasks[0])
env.model.cam_pos[2] = [0.75, 0.075, 0.7]
env.reset()
env._freeze_rand_vec, env.seeded_rand_vec = False, True
env.seed(seed)
states, image = [env.reset(seed=seed)[0][:4]], env.render()[::-1, ::-1].copy()
steps = [env.step(np.float32(action)) for action in actions]
found = [s.tolist() for s in states + [step[0][:4] for step in steps]]
successes = [float(step[4]["success"]) for step in steps]
pickle.dump((found, successes, image.tolist()), sys.stdout.buffer)
"""


def episodes(split, *tasks):
    return BENCHMARK.test_episodes({split: tasks}, 2, 0, BENCHMARK.published(), Installation())


def test_the_groups_and_seeds_are_lerobots():
    [file] = Path(lerobot.__file__).parent.glob("**/metaworld_config.json")
    theirs = json.loads(file.read_text())["DIFFICULTY_TO_TASKS"]
    ours = {group: {f"{task}-v3" for task in tasks} for group, tasks in BENCHMARK.groups.items()}
    assert ours == {group: set(tasks) for group, tasks in theirs.items()}
    for split in BENCHMARK.splits:
        first, second = episodes(split, "reach")
        assert (first.scene["seed"], second.scene["seed"], first.step_limit) == (1000, 1001, 500)
        assert (first.scene["look"] == second.scene["look"]) == (split == "in_distribution")


def test_the_report_names_both_averages(octap, tmp_path):
    solved = {"easy": 8, "medium": 4, "hard": 2, "very_hard": 0}
    names = {"benchmark": "metaworld", "backbone": "b", "variant": "", "split": "in_distribution"}
    write_lines(tmp_path / "episodes.jsonl", [
        names | {"seed": 0, "task": task, "episode": number, "success": number < solved[group]}
        for group, tasks in BENCHMARK.groups.items()
        for task in tasks
        for number in range(10)
    ])  # fmt: skip
    octap("report", tmp_path)
    with (tmp_path / "report/groups.csv").open() as file:
        found = {row["group"]: float(row["success"]) for row in csv.DictReader(file)}
    means = {"mean of groups": 35, "mean of tasks": 56}
    assert found == {group: 10 * count for group, count in solved.items()} | means
    assert "mean of groups" in (tmp_path / "report/index.html").read_text()


@pytest.mark.outside
@needs_it
@pytest.mark.parametrize("task", ["reach", "door-open", "pick-place"])
def test_an_episode_is_the_stock_loops_whatever_came_before(task):
    spec = BENCHMARK.simulator(BENCHMARK.embodiment(480), Installation(PYTHON))
    episode = asdict(episodes("in_distribution", task)[0]) | {"stride": 500}
    with start_workers(spec, 1) as [worker]:
        ours = worker.call("demonstrate", episode)
        for split in BENCHMARK.splits[1:]:
            other = worker.call("demonstrate", asdict(episodes(split, task)[0]) | {"stride": 500})
            assert abs(other["images"]["corner2"] - 1.0 * ours["images"]["corner2"]).mean() > 5
            np.testing.assert_array_equal(other["state"], ours["state"])
        worker.call("demonstrate", asdict(episodes("in_distribution", task)[1]) | {"stride": 500})
        np.testing.assert_equal(worker.call("demonstrate", episode), ours)
    given = pickle.dumps((f"{task}-v3", 1000, ours["actions"].tolist()))
    states, success, image = pickle.loads(
        subprocess.check_output([PYTHON, "-c", STOCK], input=given)
    )
    np.testing.assert_allclose(ours["state"], states[:-1], atol=1e-6)
    assert ours["success"] and success.index(1) == len(success) - 1
    assert np.median(abs(ours["images"]["corner2"][0] - np.array(image))) <= 2


@pytest.mark.outside
@needs_it
def test_it_collects_trains_and_evaluates(octap, refusal, tiny, tmp_path):
    sim, data = ["benchmark=metaworld", f"eval.python={PYTHON}"], tmp_path / "data"
    octap("doctor", *sim)
    octap(
        "collect",
        *sim,
        "collect.tasks=reach,push",
        "collect.episodes=2",
        "collect.stride=8",
        f"out={data}",
    )
    train = ["train", *tiny, sim[0], f"data.root={data}", f"out={tmp_path / 'run'}"]
    assert "collect.stride=8" in refusal(*train, "data.stride=4")
    octap(*train)
    octap(
        "eval",
        f"run={tmp_path / 'run'}",
        sim[1],
        "eval.episodes=1",
        "eval.step_limit=9",
        "eval.workers=1",
    )
