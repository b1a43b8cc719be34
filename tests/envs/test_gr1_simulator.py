"""The real GR1 simulator, from both of its packages. Among placeholder assets no score counts."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import gr1_environment
import numpy as np
import psutil
import pytest

from envs.benchmark import Installation
from envs.robocasa_gr1.benchmark import EMBODIMENT, RobocasaGr1
from envs.workers import start_workers
from experiments.bench.gr1 import agree, gym_actions
from policy.embodiments import build_embodiment

pytestmark = pytest.mark.outside

GR1 = RobocasaGr1()
PROBE = Path(gr1_environment.__file__).with_name("gr1_probe")
SAMPLE = Path(__file__).parents[3] / "shared" / "data" / "gr1_sample"
NAME = "gr1_unified/{}_GR1ArmsAndWaistFourierHands_Env"
TASKS = {
    "in_distribution": "PnPCupToDrawerClose",
    "unseen_appearance": "EvalPnPNovelFromPlacematToTieredshelfSplitB",
    "unseen_combinations": "PretrainPnPNovelFromPlateToPotSplitA",
    "unseen_object_types": "PretrainPnPBaseFromPlateToBowlSplitA",  # has every kind of distractor
}
CLUTTERED = "PosttrainPnPNovelFromTrayToTieredshelfSplitA"  # so has this, from other categories
BARE = "PosttrainPnPNovelFromPlateToPlateSplitA"


def episode(task, index=0, **changes):
    listed = GR1.test_episodes({"": [task]}, index + 1, 0, None, Installation())
    return asdict(replace(listed[index], **changes))


@pytest.fixture(scope="module", params=gr1_environment.ADVICE)
def package(request):
    if not gr1_environment.is_ready(request.param):
        pytest.skip(gr1_environment.ADVICE[request.param])
    return request.param


def start(package, adapted=True):
    spec = GR1.simulator(EMBODIMENT, Installation(str(gr1_environment.python(package))))
    options = spec.options | {"package": package, "folder": str(spec.folder), "stock": not adapted}
    return start_workers(replace(spec, folder=PROBE, options=options), 1)


@pytest.fixture(scope="module")
def worker(package):
    with start(package) as [started]:
        yield started


@pytest.fixture(scope="module")
def trained(octap, entry, tmp_path_factory):
    if not SAMPLE.is_dir():
        pytest.skip(f"{SAMPLE} is absent")
    out = tmp_path_factory.mktemp("gr1")
    options = "benchmark=robocasa_gr1 policy=small device=cpu train.updates=2 train.batch_size=4"
    octap("train", *entry("dinov2_small"), *options.split(), f"data.root={SAMPLE}", f"out={out}")
    return out


def timed(worker, *call):
    process = psutil.Process(worker.process.pid)
    before = sum(process.cpu_times()[:2])
    return worker.call(*call), sum(process.cpu_times()[:2]) - before


def roll_out(worker, listed):
    """What a reset and a short movement give."""
    first = worker.call("reset", listed)["observation"]
    scene = worker.call("scene")
    then = worker.call("step", np.stack([first["state"] + 0.2] * 3))["observation"]
    return first, scene, then, worker.call("scene")


def test_an_episode_is_the_same_whatever_its_worker_played_before(worker):
    listed = episode(TASKS["unseen_object_types"])
    worker.restart()
    fresh = roll_out(worker, listed)
    other = roll_out(worker, episode(listed["task"], 1))
    assert not np.array_equal(other[0]["images"]["ego_view"], fresh[0]["images"]["ego_view"])
    np.testing.assert_equal(roll_out(worker, listed), fresh)

    worker.restart()
    roll_out(worker, episode(CLUTTERED))
    roll_out(worker, episode("PnPMilkToMicrowaveClose"))
    np.testing.assert_equal(roll_out(worker, listed), fresh)


def test_drawing_on_demand_gives_what_the_gym_wrapper_gives(package, worker, record_property):
    def same(ours, theirs):
        assert agree(ours, theirs)
        np.testing.assert_equal(worker.call("scene"), stock.call("scene"))

    listed, rng, seconds = episode(CLUTTERED), np.random.default_rng(0), np.zeros(2)
    with start(package, adapted=False) as [stock]:
        first = seen = worker.call("reset", listed)["observation"]
        same(seen, stock.call("reset", listed))
        for length in (16, 1, 16):
            chunk = first["state"] + rng.normal(0, 0.03, (length, 44)).cumsum(0, np.float32)
            chunk[:, 7:13], chunk[:, 29:35] = -1.5, 3  # beyond what the Gym space declares
            status, ours = timed(worker, "step", chunk)
            expected, theirs = timed(stock, "step", gym_actions(chunk))
            same(status["observation"], expected)
            assert (status["observation"]["images"]["ego_view"] != seen["images"]["ego_view"]).any()
            assert not agree(seen, expected)
            seen = status["observation"]
            seconds += np.array([ours, theirs]) * (length == 16)
    assert worker.call("images_drawn_by", chunk) == 1
    for name, spent in zip(("octap", "gym_wrapper"), seconds, strict=True):
        record_property(f"{name}_steps_per_cpu_second", round(32 / spent, 1))
        print(f"{package}, {name}: {32 / spent:.1f} steps a CPU second")

    # The black bars lie just outside rows 43:211, and the instruction has its prefix already.
    lit = np.flatnonzero(first["images"]["ego_view"].any(axis=(1, 2)))
    assert (lit[0], lit[-1]) == (42, 213)
    assert build_embodiment(EMBODIMENT).instruction(first["instruction"]) == first["instruction"]


def test_success_counts_at_the_end_of_a_chunk_alone(worker):
    def outcome(length):
        status = worker.call("step", np.stack([still] * length))
        return status["steps"], status["success"], status["done"]

    still = worker.call("reset", episode(BARE, step_limit=10))["observation"]["state"]
    worker.call("succeed_only_at", [1, 2, 3, 5, 7, 9, 11, 12])
    assert [outcome(4) for _ in range(3)] == [
        (4, False, False),
        (8, False, False),
        (10, False, True),
    ]

    worker.call("judge_truly")
    worker.call("reset", episode(BARE))
    assert outcome(2) == (2, False, False)
    worker.call("put_object_in_target")
    assert outcome(8) == (10, True, True)


def test_every_task_is_registered(worker):
    assert {NAME.format(task) for task in GR1.tasks} <= set(worker.call("registered"))


def test_split_b_lacks_the_basket_that_the_published_suite_lacks(worker):
    assert worker.call("baskets", "A") == {"basket_1", "basket_2"}
    assert worker.call("baskets", "B") == {"basket_3"}
    assert "basket_4" in worker.call("baskets", None)


def test_eval_plays_a_task_of_every_split(package, trained, octap, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    octap(
        "eval",
        f"run={run}",
        f"eval.python={gr1_environment.python(package)}",
        f"eval.tasks=[{','.join(TASKS.values())}]",
        *"eval.episodes=1 eval.step_limit=20 eval.workers=1 eval.videos=1 device=cpu".split(),
    )
    [file] = run.rglob("episodes.jsonl")
    records = [json.loads(line) for line in file.read_text().splitlines()]
    assert [(record["split"], record["task"]) for record in records] == list(TASKS.items())
    for record in records:
        assert (record["success"], record["steps"]) == (False, 20)
        assert record["instruction"].startswith("unlocked_waist: pick ")
        assert record["simulator"][package].endswith("+stand-ins")
        assert (file.parent / record["video"]).stat().st_size


def test_the_doctor_passes_it(package, octap, capsys):
    python = gr1_environment.python(package)
    octap("doctor", "benchmark=robocasa_gr1", f"eval.python={python}", "format=json")
    row = json.loads(capsys.readouterr().out)[-1]
    assert row["ok"] and f"{package} 0.2.0" in row["detail"] and "+stand-ins" in row["detail"]


def test_the_bench_times_it(package, octap, capsys):
    python = gr1_environment.python(package)
    octap("bench", "only=eval_gr1", "deterministic=true", f"eval.python={python}", "format=json")
    [row] = json.loads(capsys.readouterr().out)
    assert row["ratio"] > 0 and "+stand-ins" in row["note"]
