"""A dataset too large to hash before the first update, and the sharing of that work."""

import fcntl
import os
import shutil
from threading import Event, Timer

import pytest
from processes import wait_until
from robotwin_mock import write_folder

from experiments.data import contents
from experiments.data.dataset import Dataset
from experiments.runs.run import UNREAD, Run
from experiments.runtime.digests import digest_files
from experiments.runtime.files import make_missing
from experiments.training import identity as data_identity
from experiments.training.trainer import Trainer

LONG = "train.updates=4"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "AT_ONCE", 0)
    monkeypatch.setattr(data_identity, "TRIAL", 4)
    for task in ("adjust_bottle", "handover_block"):
        write_folder(tmp_path / "data", task)
    return tmp_path / "data"


@pytest.fixture
def line(tiny, root, tmp_path):
    data = ["benchmark=robotwin", f"data.root={root}", f"cache.dir={tmp_path / 'cache'}"]
    recipe = ["train.updates=3", "train.batch_size=1", "train.checkpoint_every=1"]
    return lambda out, *options: [
        "train",
        *tiny,
        *data,
        *recipe,
        *options,
        f"out={tmp_path / 'runs' / out}",
    ]


@pytest.fixture
def stored(tmp_path):
    return lambda out: Run.read(tmp_path / "runs" / out)


@pytest.fixture
def at_update(monkeypatch):
    """Number → what to do as that update is applied."""
    deeds, apply = {}, Trainer.apply

    def applying(self, update):
        deeds.pop(update, lambda: None)()
        return apply(self, update)

    monkeypatch.setattr(Trainer, "apply", applying)
    return deeds


def flip_a_byte(root):
    """In the middle of a file, which keeps its size and date. A second call undoes it."""
    path = min(root.rglob("*.hdf5"))
    before, data = path.stat(), bytearray(path.read_bytes())
    data[data.index(b"JFIF", len(data) // 2) + 9] ^= 1  # an image's density, which nothing reads
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def whole_digest(root, cache):
    folders = Dataset({"name": "robotwin"}, root, cache, 0).folders
    return digest_files(path for folder in folders for path in folder.demonstrations.files())


def test_a_trial_hashes_nothing_and_still_notices_a_byte(
    root, line, stored, octap, refusal, monkeypatch
):
    monkeypatch.delattr(contents, "_digests")
    octap(*line("a"))
    octap(*line("b", "seed=1"))
    flip_a_byte(root)
    assert "the dataset changed" in refusal(*line("a"))
    octap(*line("c", "seed=2"))
    assert stored("a").training == stored("b").training != stored("c").training
    assert stored("a").variant == stored("b").variant != stored("c").variant


def test_a_run_begins_before_the_digest_and_ends_with_it(
    root, line, stored, octap, refusal, at_update, monkeypatch, tmp_path
):
    trained, read = Event(), contents._digests
    monkeypatch.setattr(contents, "_digests", lambda path: trained.wait(60) and read(path))
    at_update[4] = lambda: stored("a").contents["data.root"].endswith(UNREAD) and trained.set()
    octap(*line("a", LONG, "train.workers=1"))
    assert stored("a").contents["data.root"] == whole_digest(root, tmp_path)

    copy = shutil.copytree(root, tmp_path / "copy")
    octap(*line("b", LONG, "seed=1", f"data.root={copy}"))
    assert (stored("a").training, stored("a").variant) == (
        stored("b").training,
        stored("b").variant,
    )
    flip_a_byte(root)
    assert "the dataset changed" in refusal(*line("a", LONG))
    octap(*line("c", LONG, "seed=2"))
    assert stored("c").training != stored("a").training


def test_nothing_learnt_from_a_changed_file_is_saved(
    root, line, stored, octap, refusal, at_update, capsys
):
    def change():
        wait_until(lambda: not stored("a").contents["data.root"].endswith(UNREAD))
        flip_a_byte(root)

    for update in (3, 4):  # before a checkpoint, and before the policy
        at_update[update] = change
        assert "changed while Octap was reading" in refusal(*line("a", LONG))
        assert "the dataset changed" in refusal(*line("a", LONG))
        flip_a_byte(root)
    octap(*line("a", LONG))
    assert "Resuming after update 3" in capsys.readouterr().err


def test_a_process_makes_other_entries_while_one_is_taken(tmp_path):
    made, paths = [], [tmp_path / name for name in "abc"]
    taken = (tmp_path / "a.lock").open("w")
    fcntl.flock(taken, fcntl.LOCK_EX)

    def make(draft):
        draft.touch()
        made.append(draft.name)
        if draft.name == "c":
            Timer(0.1, taken.close).start()  # its holder dies

    make_missing(dict.fromkeys(paths, make))
    assert made == ["b", "c", "a"] and all(path.exists() for path in paths)
