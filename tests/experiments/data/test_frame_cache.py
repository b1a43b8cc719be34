"""Decoded frames on disk: the same images, whatever has been cached."""

import errno
from types import SimpleNamespace

import lerobot_datasets as made
import numpy as np
import pytest

from envs.readers import video
from envs.readers.lerobot_reader import LeRobotDemonstrations
from experiments.data.caches.entries import find_entries
from experiments.data.dataset import Dataset, Samples
from experiments.data.frame_cache import FrameCache
from experiments.training.actions.batches import Batches
from octap import OctapError

EPISODES = made.episodes([50, 1, 17, 32])
FAR_KEYS = {"crf": "18", "x264-params": "keyint=250:bframes=3:b-adapt=0:scenecut=0"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return made.write_v2(tmp_path_factory.mktemp("data"), EPISODES, options=FAR_KEYS)


def opened(root, cache, updates, stride=1, workers=0, max_gb=1):
    """The samples of a run, as its batches leave them."""
    data = Dataset({"name": "custom", "image_size": 64, "holdout": 0}, root, cache, 0, max_gb)
    samples = Samples(data.parts(), data.embodiment, stride)
    train = SimpleNamespace(updates=updates, batch_size=4, workers=workers)
    return Batches(samples, None, None, None, train, 4, 0).samples


def images(samples):
    return samples.observe(np.random.default_rng(0).permutation(len(samples)).tolist())[0]


def files(cache):
    return sorted(cache.glob("frames/*/*.bin"))


@pytest.mark.parametrize(("stride", "workers"), [(1, 0), (3, 2)])
def test_a_long_run_gets_the_same_images_without_decoding(
    root, tmp_path, monkeypatch, stride, workers
):
    expected = images(opened(root, tmp_path, 1, stride))
    assert not files(tmp_path)  # one update would not repay it
    samples = opened(root, tmp_path, 100, stride, workers)
    monkeypatch.delattr(LeRobotDemonstrations, "images")
    np.testing.assert_array_equal(images(samples), expected)


def test_images_in_tables_are_cached_and_near_key_frames_are_not(tmp_path):
    tables = made.write_v3(tmp_path / "tables", made.episodes([20, 21]), kind="image")
    expected = images(opened(tables, tmp_path, 1))
    np.testing.assert_array_equal(images(opened(tables, tmp_path, 100)), expected)
    opened(made.write_v2(tmp_path / "near", EPISODES, options=made.B_FRAMES), tmp_path, 100)
    assert len(files(tmp_path)) == 2


def test_it_stops_at_its_limit_and_goes_on_under_a_larger_one(root, tmp_path, capsys):
    expected = images(opened(root, tmp_path, 100, max_gb=0))
    assert not files(tmp_path)
    opened(root, tmp_path / "whole", 100)
    others = sum(entry.size for entry in find_entries(tmp_path))
    limit = (others + files(tmp_path / "whole")[0].stat().st_size + 9) / 1e9
    for _ in range(2):
        np.testing.assert_array_equal(images(opened(root, tmp_path, 100, max_gb=limit)), expected)
        assert "1 of 4 episodes" in capsys.readouterr().err
    [first] = files(tmp_path)
    written = first.stat().st_ctime_ns
    opened(root, tmp_path, 100)
    assert len(files(tmp_path)) == 4 and first.stat().st_ctime_ns == written


def test_it_is_kept_while_it_is_read_and_makes_room_for_another(root, tmp_path):
    samples = opened(root, tmp_path, 100)
    first, limit = files(tmp_path), sum(entry.size for entry in find_entries(tmp_path)) / 1e9
    opened(root, tmp_path, 100, stride=2, max_gb=limit)
    assert files(tmp_path) == first
    del samples
    opened(root, tmp_path, 100, stride=2, max_gb=limit)
    assert len(files(tmp_path)) == 4 and not first[0].exists()


def test_a_run_does_without_it_on_a_full_disk(root, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(FrameCache, "write", full)
    assert len(images(opened(root, tmp_path, 100))) == 100
    assert "Disk quota exceeded" in capsys.readouterr().err


def test_a_changed_video_is_decoded_again(tmp_path):
    root = made.write_v2(tmp_path / "data", EPISODES[2:3], options=FAR_KEYS)
    opened(root, tmp_path, 100)
    others = [made.numbered_image(9, frame, (64, 64)) for frame in range(17)]
    made.encode(made.video_file(root, 2), others, FAR_KEYS)
    assert made.numbers_in(opened(root, tmp_path, 100).observe([5])[0][0, 0]) == (9, 5)


@pytest.mark.parametrize("place", [3, 8, 15, 16, 19, 30, -9, "cut", "empty"])
def test_damage_to_it_is_named(root, tmp_path, place):
    samples = opened(root, tmp_path, 100)
    content = bytearray((file := files(tmp_path)[0]).read_bytes())
    if isinstance(place, int):
        content[place] ^= 0x41
    file.write_bytes({"cut": content[:-1], "empty": b""}.get(place, content))
    with pytest.raises(OctapError, match=f"{file.name} is damaged; delete it"):
        images(samples)


@pytest.mark.parametrize("stride", [1, 2, 7])
@pytest.mark.parametrize("more", ["", ":keyint=20:open-gop=1"])
def test_frames_in_order_are_exact_and_need_few_seeks(tmp_path, monkeypatch, stride, more):
    frames = [made.numbered_image(1, frame, (64, 64)) for frame in range(99)]
    made.encode(path := tmp_path / "a.mp4", frames, {"x264-params": FAR_KEYS["x264-params"] + more})
    played, seeks, seek = video.read_video(path), [], video._Video.seek
    monkeypatch.setattr(video._Video, "seek", lambda *given: seeks.append(1) or seek(*given))
    for number in [*range(0, 99, stride), 98, 98, 3]:
        np.testing.assert_array_equal(video.read_frame(path, number), played[number])
        if number == 42:
            assert video.count_frames(path) == 99  # which moves the same file's position
    assert more or len(seeks) < 8
