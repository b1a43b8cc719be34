from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from envs.benchmark import Installation
from envs.readers.lerobot_reader import LeRobotDemonstrations
from envs.tabletop.benchmark import Tabletop
from envs.workers import start_workers
from experiments.commands.cli import main
from experiments.data import collect
from experiments.data.dataset import Dataset
from experiments.runtime.digests import digest_files
from octap import OctapError


def test_lerobot_opens_it_and_reads_what_we_read(dataset):
    theirs = LeRobotDataset("octap/local", root=dataset, video_backend="pyav")
    ours = LeRobotDemonstrations(dataset)
    assert theirs.meta.info.codebase_version == "v3.0"
    assert (theirs.num_episodes, len(theirs)) == (52, 26 * (16 + 32))
    for row in (*range(0, len(theirs), 37), len(theirs) - 1):
        item = theirs[row]
        episode, frame = int(item["episode_index"]), int(item["frame_index"])
        pixels = (item["observation.images.front"] * 255).round().byte().permute(1, 2, 0)
        assert np.array_equal(pixels, ours.images(episode, frame)["front"])
        state, actions, instructions = ours.trajectory(episode)
        assert np.array_equal(item["observation.state"], state[frame])
        assert np.array_equal(item["action"], actions[frame])
        assert (item["task"],) == instructions[frame]


def test_the_fiftieth_episode_holds_the_simulators_exact_pixels(dataset):
    tabletop, stored = Tabletop(), LeRobotDemonstrations(dataset)
    episode = tabletop.demonstration_episode("place", 24, 0, randomised=False)
    with start_workers(tabletop.simulator(tabletop.embodiment(112), Installation()), 1) as [worker]:
        worker.send("demonstrate", asdict(episode))
        live = worker.receive()
    assert np.array_equal(stored.trajectory(49).actions, live["actions"])
    for frame in reversed(range(32)):
        assert np.array_equal(stored.images(49, frame)["front"], live["images"]["front"][frame])


SAME = ["collect.episodes=26", "collect.tasks=lift,place"]  # as the `dataset` fixture


def test_any_number_of_workers_collects_the_same_bytes(dataset, octap, tmp_path):
    octap("collect", f"out={tmp_path / 'again'}", *SAME, "collect.workers=3")
    first, again = (LeRobotDemonstrations(root).files() for root in (dataset, tmp_path / "again"))
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in again]


def zero_the_middle(file):
    content = file.read_bytes()
    file.write_bytes(content[:200] + bytes(16) + content[216:])


@pytest.mark.parametrize(
    ("part", "name", "damage", "again"),
    [
        (0, None, None, 2),
        (1, None, None, 0),
        (1, "0/rows.jsonl", lambda file: file.write_bytes(file.read_bytes()[:9000]), 52),
        (1, "1/front.mp4", zero_the_middle, 2),
        (1, "1/checksum", lambda file: file.unlink(), 2),
    ],
    ids=["one part", "both parts", "cut rows", "zeros in a video", "no checksum"],
)
def test_an_interrupted_collection_carries_on_to_the_same_bytes(
    part, name, damage, again, dataset, octap, tmp_path, monkeypatch
):
    command = ["collect", f"out={tmp_path / 'again'}", *SAME, "collect.workers=1"]
    written, write_part = [], collect.write_part

    def until_ctrl_c(draft, parts, *_):
        list(islice(parts, part + 1))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(collect, "join_parts", until_ctrl_c)
        assert main(command) == 130 and not (tmp_path / "again").exists()
    if damage:
        damage(*tmp_path.glob(f".again.begun/*/{name}"))
    monkeypatch.setattr(collect, "write_part", lambda *a: written.extend(a[1]) or write_part(*a))
    octap(*command)
    assert len(written) == again and not any(tmp_path.glob(".*/"))
    first, again = (LeRobotDemonstrations(root).files() for root in (dataset, tmp_path / "again"))
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in again]


def test_the_digest_is_the_one_that_runs_of_format_1_recorded(dataset, tmp_path):
    patterns = ("meta/tasks.parquet", "meta/episodes/*/*", "data/*/*", "videos/*/*/*")
    files = [file for pattern in patterns for file in sorted(dataset.glob(pattern))]
    assert Dataset({"name": "tabletop"}, dataset, tmp_path, 0).digest == digest_files(files)


def test_collecting_overwrites_nothing(dataset, octap, refusal, tmp_path):
    written = (dataset / "meta" / "info.json").stat().st_mtime_ns
    octap("collect", f"out={dataset}", "collect.episodes=26", "collect.tasks=place,lift")
    assert "collect.episodes (was 26, now 3)" in refusal(
        "collect", f"out={dataset}", "collect.episodes=3"
    )
    assert (dataset / "meta" / "info.json").stat().st_mtime_ns == written
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in refusal("collect", f"out={tmp_path}")


@pytest.mark.parametrize("pattern", ["videos/*/*/file-000.mp4", "data/*/file-001.parquet"])
def test_a_truncated_file_is_named(dataset_copy, pattern):
    [file] = dataset_copy.glob(pattern)
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(OctapError, match=file.name):
        stored = LeRobotDemonstrations(dataset_copy)
        for episode in range(len(stored)):
            stored.trajectory(episode)


def test_a_frame_past_the_end_is_not_swapped_for_its_neighbour(dataset):
    with pytest.raises(OctapError, match="no frame"):
        LeRobotDemonstrations(dataset).images(51, 32)
