"""The real RoboTwin on a CPU. Name a ready checkout and its interpreter to run these.

OCTAP_ROBOTWIN_ROOT=FOLDER OCTAP_ROBOTWIN_PYTHON=PATH pytest -m outside -k robotwin_real
"""

import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from envs.benchmark import Installation, Provenance
from envs.robotwin.benchmark import RoboTwin
from envs.robotwin.reader import RoboTwinDemonstrations
from envs.workers import start_workers
from octap.errors import OctapError
from policy.embodiments.aloha import Aloha

ROOT, PYTHON = (os.environ.get(f"OCTAP_ROBOTWIN_{name}") for name in ("ROOT", "PYTHON"))
TASK = "handover_block"
SAMPLE = Path(__file__).parents[3] / "shared/data/robotwin_sample" / TASK / "demo_clean"

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(not (ROOT and PYTHON), reason="needs a RoboTwin checkout and interpreter"),
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(PYTHON, Path(ROOT), tmp_path_factory.mktemp("seeds"), planner="kinematic")


@pytest.fixture(scope="module")
def collected(octap, tmp_path_factory):
    out = tmp_path_factory.mktemp("data")
    where = [f"eval.root={ROOT}", f"eval.python={PYTHON}", "eval.planner=kinematic", f"out={out}"]
    few = [f"collect.tasks={TASK}", "collect.episodes=1", "collect.stride=64"]
    octap("collect", "benchmark=robotwin", *where, *few)
    return out / TASK / "demo_clean"


@pytest.mark.parametrize("actions", ["ee", "joints"])
def test_a_recorded_episode_replays_to_a_success(installed, collected, actions):
    reader, aloha = RoboTwinDemonstrations(collected, actions == "ee"), Aloha(actions)
    state, recorded, _ = reader.trajectory(0)
    scene = {
        "task": TASK,
        "config": "demo_clean",
        "seed": int((collected / "seed.txt").read_text()),
    }
    with start_workers(RoboTwin().simulator({"actions": actions}, installed), 1) as [worker]:
        seen = worker.call("reset", {"scene": scene, "step_limit": 800, "instruction": "go"})
        live, stored = seen["observation"], aloha.images(reader.images(0, 0))
        assert np.abs(aloha.images(live["images"]) - stored.astype(int)).mean() < 2  # JPEG
        np.testing.assert_allclose(aloha.state(live["state"]), aloha.state(state[0]), atol=1e-4)
        assert worker.call("step", aloha.decode_chunk(None, aloha.encode_chunk(None, recorded)))[
            "success"
        ]


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs the file from RoboTwin's own collector")
def test_the_scene_is_the_one_that_robotwins_collector_makes(collected):
    ours, theirs = (RoboTwinDemonstrations(folder, True) for folder in (collected, SAMPLE))
    np.testing.assert_allclose(*(each.trajectory(0).state[0] for each in (ours, theirs)), atol=1e-3)
    images = [each.images(0, 0)["head_camera"].astype(int) for each in (ours, theirs)]
    for colour in (0, 2):  # the red block and the blue pad
        a, b = (image[..., colour] - image[..., 1] > 100 for image in images)
        assert (a & b).sum() > 0.95 * (a | b).sum() > 500


def test_a_seed_gives_one_randomised_scene_whatever_came_before(installed):
    tasks, trained = {"clean2random": [TASK]}, Provenance([TASK], False)
    first, second = RoboTwin().test_episodes(tasks, 2, 0, trained, installed)
    with start_workers(RoboTwin().simulator({"actions": "ee"}, installed), 1) as [worker]:
        seen = [worker.call("reset", asdict(e))["observation"] for e in (first, second, first)]
    once, other, again = (each["images"]["head_camera"] for each in seen)
    assert (once == again).all() and (once != other).any()


def test_a_missing_mesh_rejects_no_seed(installed, tmp_path):
    root = tmp_path / "RoboTwin"
    (root / "assets/objects/objaverse").mkdir(parents=True)
    for name in ("envs", "description", "task_config"):
        shutil.copytree(installed.root / name, root / name)
    for name in ("embodiments", "objects/same.json", "objects/objaverse/list.json"):
        (root / "assets" / name).symlink_to(installed.root.resolve() / "assets" / name)
    tasks = {"in_distribution": ["adjust_bottle"]}
    with pytest.raises(OctapError, match="no mesh for assets/objects/001_bottle"):
        RoboTwin().test_episodes(tasks, 1, 0, Provenance([], False), replace(installed, root=root))
