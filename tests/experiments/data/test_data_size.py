"""Datasets of GR1's and RoboTwin's sizes. Run it with `-m slow -s` to see the figures."""

import io
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from itertools import product

import h5py
import lerobot_datasets as made
import numpy as np
import psutil
import pytest
from PIL import Image
from robotwin_mock import write_folder

from envs.robocasa_gr1.benchmark import PREFIX, SPLIT_OF
from envs.robotwin.benchmark import RoboTwin
from experiments.data.dataset import Dataset, Samples

EPISODES, LENGTHS = 1000, (122, 242, 363)
FOLDERS = [PREFIX + task for task, split in SPLIT_OF.items() if split == "in_distribution"]


def write_full_size(root):
    """One folder's tables and three videos, behind links."""
    source = root / ".source"
    episodes = made.episodes([LENGTHS[n % 3] for n in range(EPISODES)], widths=(44, 44))
    made.write_metadata(source, episodes, {"ego_view": (256, 256)}, fps=20)
    texture = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    for episode in episodes:
        made.write_table(source, episode)
        video = made.video_file(source, episode.number, "ego_view")
        if episode.number < 3:  # a key frame every 250, as in the published videos
            made.encode(video, [np.roll(texture, i, 1) for i in range(len(episode.state))], {})
        else:
            video.symlink_to(made.video_file(source, episode.number % 3, "ego_view"))
    for name in FOLDERS:
        shutil.copytree(source / "meta", root / name / "meta")  # or all would share one index
        for part in ("data", "videos"):
            (root / name / part).symlink_to(source / part)


def write_robotwin(root):
    """Links to ten sparse files of 33 MB and 220 rows, and 100 paraphrases for each episode."""
    sources = sorted(write_folder(root / ".source", seeds=range(10)).glob("data/*"))
    image = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(noise).resize((320, 240)).save(image, "JPEG")
    for path in sources:
        with h5py.File(path, "r+") as file:
            for key in [f"{g}/{k}" for g in ("endpose", "joint_action") for k in file[g]]:
                rows = file.pop(key)[()]
                file[key] = rows[np.arange(220) % len(rows)]
            for camera in file["observation"].values():
                del camera["rgb"]
                camera["rgb"] = np.array([image.getvalue()] * 220)
        os.truncate(path, 32_600_000)
    for task, (kind, count) in product(RoboTwin.tasks, (("clean", 50), ("randomized", 500))):
        folder = root / task / f"demo_{kind}"
        for part in ("data", "instructions"):
            (folder / part).mkdir(parents=True)
        for n in range(count):
            (folder / f"data/episode{n}.hdf5").hardlink_to(sources[n % 10])
            seen = [f"Do {task} with the left arm, in scene {n} and way {i}." for i in range(100)]
            (folder / f"instructions/episode{n}.json").write_text(json.dumps({"seen": seen}))


def watch(options, out):
    """Trains, and prints its figures. Returns the most memory that a loader worker took."""
    command = [sys.executable, "-m", "octap", "train", *options]
    started, first, peaks = time.perf_counter(), None, {}
    with psutil.Popen(command) as run:
        while run.poll() is None:
            time.sleep(0.25)
            with suppress(psutil.Error, OSError):
                for process in (run, *run.children()):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
                if first is None and (out / "metrics.jsonl").stat().st_size:
                    first = time.perf_counter() - started
                    cpu = sum(sum(p.cpu_times()[:4]) for p in (run, *run.children()))
    assert run.returncode == 0
    main, worker = peaks.pop(run.pid), max(peaks.values(), default=0)
    print(f"From the command's start to its first update: {first:.1f} s, {cpu:.1f} CPU s")
    print(f"Most resident memory: main process {main / 1e9:.2f} GB, worker {worker / 1e9:.2f} GB")
    return worker


@pytest.mark.slow
def test_a_trial_on_all_of_robotwin_hashes_and_caches_nothing(tiny, tmp_path):
    root, cache = tmp_path / "data", tmp_path / "cache"
    write_robotwin(root)
    options = [*tiny, f"data.root={root}", f"cache.dir={cache}", "benchmark=robotwin"]
    for out in (tmp_path / "first", tmp_path / "second"):
        watch([*options, "data.stride=1", "train.updates=3", f"out={out}"], out)
    assert [folder.name for folder in cache.glob("[!.]*")] == ["index"]
    assert Dataset({"name": "robotwin"}, root, cache, 0).contents.size > 896e9


@pytest.mark.slow
def test_memory_stays_flat_at_full_size(tiny, tmp_path):
    root, cache, out = tmp_path / "data", tmp_path / "cache", tmp_path / "run"
    write_full_size(root)
    wall, cpu = time.perf_counter(), time.process_time()
    dataset = Dataset({"name": "robocasa_gr1"}, root, cache, workers=0)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    size = sum(file.stat().st_size for file in cache.rglob("*.*"))
    print(f"\nIndexing in one process: {wall:.0f} s, {cpu:.0f} CPU s, {size / 1e9:.2f} GB")
    assert len({index.folder for index in dataset.indexes}) == 24
    samples = Samples(dataset.parts(), dataset.embodiment, 1)
    assert (len(samples.parts), len(samples.lengths)) == (24, 24_000) and len(samples) > 5.8e6

    options = [f"data.root={root}", f"cache.dir={cache}", f"out={out}", "benchmark=robocasa_gr1"]
    options += ["data.augment=true", "data.stride=1", "train.batch_size=32", "train.updates=40"]
    assert 0 < watch([*tiny, *options, "train.workers=2"], out) < 2e9
