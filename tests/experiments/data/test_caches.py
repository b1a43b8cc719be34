"""The caches' limit, and `octap cache`."""

import gc
import json
import os
import pickle
import signal
from types import SimpleNamespace

import pytest
import torch

from backbones.families.video.text_store import TextStore
from experiments.config.sections import CacheConfig
from experiments.data import text_cache
from experiments.data.caches.entries import find_entries
from experiments.data.caches.holds import Hold
from experiments.data.caches.room import Room, trim
from experiments.training import train as training
from octap.formats import digest

KB = 1e-6  # in GB


def made(root, name, age, size=1000):
    """An entry of frames, as an Octap that kept no ledger left it."""
    (folder := root / "frames" / digest(name)).mkdir(parents=True)
    (folder / "0.bin").write_bytes(bytes(size))
    os.utime(folder / "0.bin", (1e9 - age,) * 2)
    return folder


def exist(*folders):
    return [folder.exists() for folder in folders]


@pytest.fixture
def cache(octap, capsys, tmp_path):
    def cache(*options):
        capsys.readouterr()
        octap("cache", f"cache.dir={tmp_path}", "format=json", *options)
        return json.loads(capsys.readouterr().out)

    return cache


def test_the_least_recently_used_idle_entries_make_room(tmp_path):
    held, read, old, young = (made(tmp_path, n, age=9 - n) for n in range(4))
    hold, new = Hold(held), tmp_path / "frames" / digest("new")
    Hold(read)
    with Room(tmp_path, 4 * KB, [new]) as room:
        assert room.ask(3001) == 3000 and all(exist(held, read, old, young))  # it would not help
        assert room.ask(1000) == 1000
    assert exist(hold.entry, read, old, young) == [True, True, False, True]
    trim(tmp_path, 0)
    assert young.exists()
    trim(tmp_path, KB / 2)
    assert exist(held, read, young) == [True, False, False]


def test_two_runs_are_not_given_the_same_room(tmp_path):
    first, second = (Room(tmp_path, 3 * KB, [tmp_path / "frames" / digest(n)]) for n in "ab")
    with second:
        with first:
            assert first.ask(2000) == 2000 and second.ask(2000) == 1000
        assert second.ask(2000) == 2000


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_workers_hold_lasts_until_it_is_killed(tmp_path, cache):
    forked, spawned = made(tmp_path, "a", 1), made(tmp_path, "b", 1)
    hold, copy = Hold(forked), pickle.loads(pickle.dumps(Hold(spawned)))
    if not (worker := os.fork()):
        signal.pause()
        os._exit(0)
    try:
        del hold, copy
        assert [(row["in_use"], row["freed"]) for row in cache("prune=true")] == [(True, False)] * 2
    finally:
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    assert [row["size"] for row in cache("prune=true") if row["freed"]] == [1000, 1000]
    assert not list(tmp_path.glob("*/*"))


def test_nothing_of_a_users_is_deleted(tmp_path, cache, refusal):
    key, mixed, moved = digest(0), made(tmp_path, "a", 1), made(tmp_path / "away", "b", 1)
    names = ["notes.txt", "taps/mine/taps.bin", f"frames/{key}/0.png", f"index/{key}"]
    names += [f"digests/{key}.json", f"memory/{key}.json", f"{mixed}/notes.txt"]
    for file in (files := [tmp_path / name for name in names]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    (link := tmp_path / "frames" / moved.name).symlink_to(moved)
    (draft := tmp_path / "index" / f".{digest(1)}.partial" / digest(1)).mkdir(parents=True)
    (draft / "rows.bin").write_text("left by a kill")
    assert [row["kind"] for row in cache("prune=true") if row["freed"]] == ["index"]
    trim(tmp_path, 1e-9)
    assert all(exist(*files, mixed / "0.bin", link / "0.bin")) and not draft.parent.exists()
    assert "is not a folder" in refusal("cache", f"cache.dir={tmp_path / 'typo'}")


def test_a_run_makes_room_and_keeps_what_it_reads(tiny, octap, tmp_path, cache, monkeypatch):
    old, young = made(tmp_path, "a", 2, 10**7 - 10**5), made(tmp_path, "b", 1)
    small = ["train.updates=1", "train.batch_size=16", "data.percent=4", "policy.width=8"]
    line = ["train", *tiny, *small, f"cache.dir={tmp_path}", "cache.max_gb=0.01"]
    octap(*line, f"out={tmp_path / 'first'}")
    assert exist(old, young) == [False, True]
    assert sum(row["size"] for row in cache()) <= 10**7
    gc.collect()  # so that only the next run holds them

    fit, rows = training.fit, []
    monkeypatch.setattr(training, "fit", lambda *a: (rows.extend(cache("prune=true")), fit(*a)))
    octap(*line, f"out={tmp_path / 'reader'}")
    assert {row["kind"] for row in rows if not row["freed"]} == {"taps", "index", "digests"}


def test_text_stays_under_the_limit(tmp_path, monkeypatch):
    def store(instructions, folder):
        TextStore(folder).write({bytes(16): torch.zeros(1, 250)})

    backbone = type("Reads", (), {"read_ahead": staticmethod(store)})()
    policy = SimpleNamespace(backbone=backbone, autocast=torch.no_grad)
    command = SimpleNamespace(cache=CacheConfig(str(tmp_path), 2 * KB), seed=0)
    monkeypatch.setattr(text_cache, "model_key", lambda *_: digest(0))
    old, read = made(tmp_path, "a", 1), text_cache.ReadAhead(policy, {}, command)
    read(["lift"])
    [entry] = find_entries(tmp_path)
    assert (entry.kind, entry.in_use, old.exists()) == ("text", True, False)
    with pytest.raises(OSError, match="no more room"):
        read(["place"])
