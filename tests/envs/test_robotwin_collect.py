"""`octap collect benchmark=robotwin`, against the mock."""

import json
import shutil

import h5py
import numpy as np
import pytest
from robotwin_mock import calls, install, write_folder

from envs.robotwin.reader import RoboTwinDemonstrations
from octap.errors import OctapError

SOLVED = [1, 5, 6]  # the mock's expert fails the seeds between


@pytest.fixture
def root(tmp_path):
    yield install(tmp_path / "RoboTwin")
    assert not calls(tmp_path / "RoboTwin", "departure")


@pytest.fixture
def command(root, tmp_path):
    return [
        *("collect", "benchmark=robotwin", f"eval.root={root}", f"out={tmp_path / 'data'}"),
        *("collect.tasks=adjust_bottle", "collect.episodes=3", "collect.workers=1"),
    ]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("kind", ["clean", "randomized"])
def test_it_records_what_robotwins_collector_does(octap, command, tmp_path, kind):
    octap(*command, f"collect.randomised={kind != 'clean'}", "collect.workers=2")
    folder = tmp_path / f"data/adjust_bottle/demo_{kind}"
    published = write_folder(tmp_path / "published", kind=kind, seeds=SOLVED)
    for poses in (True, False):
        ours, theirs = (RoboTwinDemonstrations(each, poses) for each in (folder, published))
        assert (len(ours), ours.stride, ours.planner) == (3, 1, "curobo")
        for episode in range(3):
            state, actions, instructions = ours.trajectory(episode)
            np.testing.assert_array_equal([state, actions], theirs.trajectory(episode)[:2])
            assert all(text.startswith("seen") for text in instructions[0])
            for camera, image in theirs.images(episode, 3).items():
                assert np.abs(ours.images(episode, 3)[camera] - image.astype(int)).max() <= 2
    assert (folder / "seed.txt").read_text().split() == list(map(str, SOLVED))
    assert len(json.loads((folder / "scene_info.json").read_text())) == 3


def test_a_stride_draws_only_the_frames_that_training_reads(
    octap, refusal, tiny, command, root, tmp_path
):
    octap(*command, "collect.stride=2", "eval.planner=kinematic")
    assert {call["step"] for call in calls(root, "render")} == {0, 2, 4}
    reader = RoboTwinDemonstrations(tmp_path / "data/adjust_bottle/demo_clean", True)
    assert len(reader.trajectory(0).state) == 5
    with pytest.raises(OctapError, match=r"frame 3 of episode 0.*undrawn"):
        reader.images(0, 3)

    data = ["benchmark=robotwin", f"data.root={tmp_path / 'data'}"]
    octap("inspect", *data, f"out={tmp_path / 'sheet.png'}")
    train = ["train", *tiny, *data, "train.updates=2", f"out={tmp_path / 'run'}"]
    assert "data.stride must be a multiple" in refusal(*train, "data.stride=3")
    octap(*train, "data.stride=4")
    # Even under cuRobo, its score is not the benchmark's.
    octap("eval", f"run={tmp_path / 'run'}", f"eval.root={root}", "eval.episodes=1",
          "eval.step_limit=4", "eval.videos=0", "eval.workers=1")  # fmt: skip
    octap("report", tmp_path / "run")
    assert "data.planner=kinematic" in (tmp_path / "run/report/summary.csv").read_text()
    assert "demonstrations of the planner" in (tmp_path / "run/report/success.tex").read_text()
    assert not list((tmp_path / "run/report").glob("reported*"))


def test_a_broken_collection_is_no_dataset_and_carries_on_to_the_same_files(
    octap, refusal, command, root, tmp_path
):
    octap(*command, f"out={tmp_path / 'unbroken'}")
    (root / "faults.json").write_text(json.dumps([None] * 5 + ["out of memory"] * 3))
    assert "seed 6 of adjust_bottle" in refusal(*command)
    assert "no such aloha-agilex episodes" in refusal(
        "inspect", "benchmark=robotwin", f"data.root={tmp_path / 'data'}"
    )
    assert "collect.stride (was 1, now 2)" in refusal(*command, "collect.stride=2")
    (root / "calls.jsonl").unlink()
    octap(*command)
    assert [call["seed"] for call in calls(root, "play_once")] == [6]
    assert contents(tmp_path / "data") == contents(tmp_path / "unbroken")


def test_a_folder_is_never_overwritten_or_mixed(octap, refusal, command, tmp_path):
    octap(*command)
    before = contents(folder := tmp_path / "data/adjust_bottle/demo_clean")
    octap(*command)
    assert "collect.episodes (was 3, now 4)" in refusal(*command, "collect.episodes=4")
    assert "planner (was curobo" in refusal(*command, "eval.planner=kinematic")
    assert contents(folder) == before

    theirs = write_folder(tmp_path / "published")
    shutil.copytree(theirs, tmp_path / "data/open_laptop/demo_clean")
    assert "did not collect it" in refusal(*command, "collect.tasks=open_laptop")
    with h5py.File(folder / "data/episode1.hdf5", "r+") as file:
        file.attrs["octap"] = file.attrs["octap"].replace("curobo", "kinematic-1")
    with pytest.raises(OctapError, match="another stride or planner"):
        RoboTwinDemonstrations(folder, True).trajectory(1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["collect.seed=10"], "later scenes are the test's"),
        (["collect.episodes=10001"], "10,000 at most"),
        (["collect.image_size=64"], "does nothing on robotwin"),
        (["benchmark=tabletop", "collect.tasks=lift", "collect.stride=2"], "nothing on tabletop"),
        (["benchmark=tabletop", "eval.planner=kinematic"], "nothing on tabletop"),
        (["data.stride=8"], "collect.stride"),
    ],
)
def test_a_wrong_option_is_refused_at_once(refusal, command, root, options, complaint):
    assert complaint in refusal(*command, *options)
    assert not calls(root, "new")
