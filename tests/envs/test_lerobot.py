"""Reading each version of the format, frame for frame."""

import gc
import json
import shutil
from pathlib import Path

import lerobot_datasets as made
import numpy as np
import psutil
import pytest

from envs.demonstrations import Folder
from envs.readers.lerobot_reader import LeRobotDemonstrations, find_datasets
from envs.readers.video import count_frames, read_frame, read_video
from experiments.data.dataset import Dataset, Samples
from octap import OctapError

EPISODES = made.episodes([7, 1, 12])
FRONT = {"front": (64, 64)}


def everything(root, cache):
    """All that training would get from a dataset."""
    dataset = Dataset({"name": "custom", "image_size": 32, "holdout": 0}, root, cache, 0)
    samples = Samples(dataset.parts(), dataset.embodiment, 1)
    numbers = range(len(samples))
    moments = [samples.moments(kind, 4) for kind in ("state", "action")]
    described = dataset.embodiment.describe()
    return [*samples.observe(numbers), *samples.chunks(numbers, 4), *moments, described]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return made.write_v2(tmp_path_factory.mktemp("clean"), EPISODES, modality=True)


@pytest.fixture
def root(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "data")


def test_samples_are_the_rows_that_were_written(clean, tmp_path):
    images, instructions, state, actions, valid, *_ = everything(clean, tmp_path)
    places = [(e.number, frame) for e in EPISODES for frame in range(len(e.state))]
    assert [[made.numbers_in(v) for v in views] for views in images] == [[p, p] for p in places]
    assert instructions == [EPISODES[episode].task for episode, _ in places]
    assert np.array_equal(state, np.concatenate([e.state for e in EPISODES]))
    assert np.array_equal(actions[5], EPISODES[0].actions[[5, 6, 6, 6]])
    assert valid[5].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("write", "options"),
    [(made.write_v2, {}), (made.write_v2, {"version": "v2.1"}), (made.write_v3, {})],
    ids=["v2.0 without modality.json", "v2.1", "v3.0"],
)
def test_every_version_gives_the_same_samples(clean, tmp_path, write, options):
    other = write(tmp_path / "data", EPISODES, **options)
    np.testing.assert_equal(everything(other, tmp_path), everything(clean, tmp_path))


@pytest.mark.parametrize("write", [made.write_v2, made.write_v3])
def test_the_last_frame_of_the_fiftieth_episode_is_exact(write, tmp_path):
    episodes = made.episodes([5, 6, 7] * 16 + [5, 29])
    stored = LeRobotDemonstrations(write(tmp_path / "data", episodes, FRONT, made.B_FRAMES))
    assert made.numbers_in(stored.images(49, 28)["front"]) == (49, 28)
    for episode in reversed(range(50)):
        for frame in reversed(range(len(stored.trajectory(episode).state))):
            assert made.numbers_in(stored.images(episode, frame)["front"]) == (episode, frame)


@pytest.mark.parametrize(
    ("codec", "more"),
    [
        ("x264", "open-gop=0"),
        ("x264", "open-gop=1"),
        ("x264", "b-pyramid=none"),
        ("x264", "keyint=250"),
        ("x265", "log-level=none"),
    ],
)
def test_seeking_gives_the_pixels_that_playing_gives(codec, more, tmp_path):
    options = {f"{codec}-params": f"{made.B_FRAMES['x264-params']}:{more}"}
    frames = [made.numbered_image(1, frame, (64, 64)) for frame in range(41)]
    made.encode(path := tmp_path / "a.mp4", frames, options, f"lib{codec}")
    played = read_video(path)
    for number in np.random.default_rng(0).permutation(41).tolist():
        assert np.array_equal(read_frame(path, number), played[number])
    assert count_frames(path) == 41


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (made.write_v2, {"options": made.B_FRAMES}),
        (made.write_v3, {"options": None}),
        (made.write_v3, {"kind": "image"}),
    ],
    ids=["H.264", "AV1", "images in the table"],
)
def test_a_red_object_is_red(write, options, tmp_path):
    stored = LeRobotDemonstrations(write(tmp_path / "data", EPISODES, FRONT, **options))
    assert len(stored.trajectory(2).state) == 12
    image = stored.images(2, 11)["front"]
    assert made.numbers_in(image) == (2, 11)
    np.testing.assert_allclose(image[48, 16].astype(int), (255, 0, 0), atol=8)


@pytest.mark.parametrize("stats", ['{"action": {"min": [0, 0], "max": [1, 1]}}', "not JSON"])
def test_stored_statistics_change_nothing(clean, root, tmp_path, stats):
    (root / "meta" / "stats.json").write_text(stats)
    np.testing.assert_equal(everything(root, tmp_path), everything(clean, tmp_path))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n \n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("é", "\\u00e9"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    ],
    ids=["BOM", "CRLF", "blank lines", "no last newline", "escaped accents", "several"],
)
def test_metadata_as_people_save_it_reads_like_clean(clean, root, tmp_path, save):
    for file in (root / "meta").iterdir():
        file.write_bytes(save(file.read_text(encoding="utf-8")).encode())
    np.testing.assert_equal(everything(root, tmp_path), everything(clean, tmp_path))
    if "\\u00e9" not in save("é"):  # which is another spelling, not an editor's doing
        assert len({Dataset({"name": "custom"}, r, tmp_path, 0).digest for r in (root, clean)}) == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("tasks.jsonl", '"task_index": 1', '"task_index": 0', "task 0 two instructions"),
        (
            "episodes.jsonl",
            '"episode_index": 0',
            '"episode_index": 0.0',
            "episode_index, as a whole",
        ),
        ("info.json", '"total_episodes": ', '"total_episodes": "4", "x": ', "total_episodes, as a"),
    ],
)
def test_faulty_metadata_is_named(root, file, old, new, message):
    path = root / "meta" / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(OctapError, match=message):
        LeRobotDemonstrations(root)


def test_remarks_are_the_instruction(root):
    listed = root / "meta" / "episodes.jsonl"
    rows = [json.loads(line) for line in listed.read_bytes().splitlines()]
    listed.write_text("".join(json.dumps(row | {"remarks": "shut it"}) + "\n" for row in rows))
    assert set(LeRobotDemonstrations(root).trajectory(2).instructions) == {("shut it",)}


def test_views_come_in_the_order_of_their_names_or_as_asked(root, tmp_path):
    made.encode(
        made.video_file(root, 1, "wrist"), [made.numbered_image(77, 0, made.CAMERAS["wrist"])]
    )
    made.edit_json(
        root / "meta/modality.json",
        lambda content: content["video"].update(front=content["video"].pop("front")),
    )
    for cameras, expected in ((None, [1, 77]), (["wrist", "front"], [77, 1])):
        dataset = Dataset({"name": "custom", "cameras": cameras, "holdout": 0}, root, tmp_path, 0)
        [views], _ = Samples(dataset.parts(), dataset.embodiment, 1).observe([7])
        assert [made.numbers_in(view)[0] for view in views] == expected


def test_videos_are_closed_without_the_garbage_collector(clean, tmp_path):
    before = psutil.Process().num_fds()
    gc.disable()  # beside torch's many objects, it seldom runs in full
    try:
        for number in range(100):
            (link := tmp_path / f"{number}.mp4").symlink_to(made.video_file(clean, 1))
            read_frame(link, 0)
        assert psutil.Process().num_fds() - before < 50
    finally:
        gc.enable()


def test_an_episode_can_be_dropped_from_the_list(root):
    listed = root / "meta" / "episodes.jsonl"
    listed.write_bytes(listed.read_bytes().partition(b"\n")[2])
    made.edit_json(root / "meta/info.json", lambda info: info.update(total_episodes=2))
    stored = LeRobotDemonstrations(root)
    assert np.array_equal(stored.trajectory(1).actions, EPISODES[2].actions)
    assert made.numbers_in(stored.images(1, 5)["front"]) == (2, 5)
    listed.write_bytes(listed.read_bytes().replace(b'"length": 12', b'"size": 12'))
    with pytest.raises(OctapError, match=r"entry 2 of meta/episodes.jsonl must have length"):
        LeRobotDemonstrations(root)


def test_a_depth_map_is_not_taken_for_a_camera(root):
    depth = {"info": {"video.is_depth_map": True}}
    made.edit_json(
        root / "meta/info.json", lambda info: info["features"][made.CAMERA + "wrist"].update(depth)
    )
    assert list(LeRobotDemonstrations(root).images(0, 0)) == ["front"]
    with pytest.raises(OctapError, match="no colour camera 'wrist', only front"):
        LeRobotDemonstrations(root, ["wrist"])


def test_a_folder_may_be_named_like_an_address(root, monkeypatch):
    monkeypatch.chdir(root.rename(root.with_name("take:2")).parent)
    assert made.numbers_in(LeRobotDemonstrations(Path("take:2")).images(2, 3)["front"]) == (2, 3)


def test_an_episode_never_borrows_the_next_ones_frames(tmp_path):
    root = made.write_v3(tmp_path / "data", EPISODES, FRONT)
    [listed] = root.glob("meta/episodes/*/*.parquet")
    ends = f"videos/{made.CAMERA}front/to_timestamp"
    made.edit_column(listed, ends, lambda times: [times[0] - 2 / made.FPS, *times[1:]])
    with pytest.raises(OctapError, match=r"episode 0 .*file-000.mp4 has 5 frames for its 7 rows"):
        LeRobotDemonstrations(root).trajectory(0)


def test_datasets_are_found_at_any_depth_and_through_links(clean, tmp_path):
    for name in ("b/deep/one", "a", ".cache/hidden"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(clean)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_datasets(tmp_path) == [tmp_path / "a", tmp_path / "b/deep/one"]


def test_fractions_are_the_published_ones_and_nested():
    folder = Folder("gr1_unified.PnPCupToDrawerClose", range(1000))
    assert {413, 74, 697, 358, 120} < set(folder.divide(1, 0)[0])
    # Holding out all but the first few shows their order.
    firsts = [set(folder.divide(100, 1 - count / 1000)[0]) for count in range(1, 6)]
    assert firsts == [set([413, 74, 697, 358, 120][:count]) for count in range(1, 6)]
    sets = [set(folder.divide(percent, 0)[0]) for percent in (25, 50, 75, 100)]
    assert list(map(len, sets)) == [250, 500, 750, 1000] and sets[0] < sets[1] < sets[2] < sets[3]
    assert sets[0] != set(Folder("another", range(1000)).divide(25, 0)[0])


@pytest.mark.parametrize("count", [2, 3, 15, 101])
def test_every_fraction_holds_out_the_same_episodes(count):
    folder = Folder("café", range(count))
    whole, held = folder.divide(100, 0.1)
    assert len(held) and sorted([*whole, *held]) == list(range(count))
    for percent in (1, 25, 75):
        trained, again = folder.divide(percent, 0.1)
        assert len(trained) and set(trained) <= set(whole) and np.array_equal(again, held)
