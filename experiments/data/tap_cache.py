"""A frozen backbone's taps on disk, computed once for all the runs that would get the same ones.

An entry is a folder named by its key. `taps.bin` holds each sample's (tap, token, width) block,
without padding; `written.npy` the token count and checksum of each sample so far; and `probe.npy`
the first sample's taps, which every run computes again before it trusts the rest.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from xxhash import xxh3_64_intdigest

from backbones.base import Prepare
from backbones.config import PLACEHOLDER
from backbones.taps import Taps
from experiments.config.commands import TrainCommand
from experiments.config.sections import TrainConfig
from experiments.data.caches.entries import size_of
from experiments.data.caches.holds import Hold
from experiments.data.caches.room import Room, trim
from experiments.data.dataset import Samples
from experiments.data.text_cache import WINDOW, ReadAhead, model_key
from experiments.runtime.closeness import relative_error
from experiments.runtime.prefetch import load_ahead
from octap.console import progress, say
from octap.errors import OctapError, require
from octap.formats import digest, staged, writing
from policy.policy import Policy

BATCH = 16
CPU_BYTES = 4e6  # of a batch's inputs. Above it, a CPU maps fresh memory for every layer's output.
SAVE_EVERY = 16  # batches
ROUNDING = 2e-3  # by which another CPU or number of threads may move a tap
DISK_SHARE = 0.8  # of what is free
RECORD_BYTES, HEADER_BYTES = 16, 128  # in a .npy file: for a sample in `written`; before any

type Written = list[tuple[int, int]]  # each sample's token count and checksum


class Layout(NamedTuple):
    taps: int
    width: int
    item: np.dtype


class CachedTaps:
    def __init__(self, folder: Path, layout: Layout, hold: Hold) -> None:
        self.folder, self.layout, self.hold = folder, layout, hold
        self.lengths, self.checks = np.load(folder / "written.npy").T
        self.ends = np.cumsum(self.lengths) * layout.taps * layout.width
        self.values = np.memmap(folder / "taps.bin", layout.item, "r")

    def __reduce__(self) -> tuple[type, tuple[Path, Layout, Hold]]:
        return CachedTaps, (self.folder, self.layout, self.hold)  # a worker maps the file itself

    def __call__(self, indices: Sequence[int]) -> Taps:
        lengths, (taps, width, item) = self.lengths[indices], self.layout
        states = np.empty((len(lengths), taps, lengths.max(), width), item)
        for block, index, length in zip(states, indices, lengths, strict=True):
            stored = self.values[self.ends[index] - taps * length * width : self.ends[index]]
            intact = _check(stored) == self.checks[index]
            require(intact, f"the cache entry {self.folder} is damaged; delete it")
            block[:, :length], block[:, length:] = stored.reshape(taps, length, width), 0
        mask = np.arange(lengths.max()) < lengths[:, None]
        return Taps(torch.from_numpy(states), torch.from_numpy(mask))


def cache_key(policy: Policy, samples: Samples, contents: dict[str, str], seed: int) -> str:
    """Covers all that a tap depends on."""
    # A large dataset's digest may come only after the first run has filled the cache.
    data = samples.contents.stamp if samples.contents.large else contents["data.root"]
    prompt = policy.backbone.config.prompt
    return digest({
        **({} if prompt == PLACEHOLDER else {"prompt": prompt}),
        "model": model_key(policy, contents, seed),
        "data": [data, samples.choice, samples.stride],
        "reading": [part.source.demonstrations.settings() for part in samples.parts],
        "preparation": [policy.embodiment.describe(), policy.backbone.config.processor],
        "taps": [policy.backbone.tapped, policy.head.config.tap_norm == "none"],
    })  # fmt: skip


def repays(samples: Samples, train: TrainConfig) -> bool:
    """A run that draws fewer samples than there are is quicker without the cache."""
    return train.updates * train.batch_size >= len(samples)


def cached_taps(
    policy: Policy, samples: Samples, contents: dict[str, str], command: TrainCommand
) -> CachedTaps | None:
    """The cache entry for these samples, built or completed if need be; None if there is none."""
    if not policy.backbone.frozen:
        return None
    if command.data.augment:
        say("Not caching taps: augmentation changes the images on every pass.")
        return None
    if not repays(samples, command.train):
        say("Not caching taps: the run is shorter than one pass over the data.")
        return None
    root, max_gb = command.cache.root, command.cache.max_gb
    hold = Hold(key := root / "taps" / cache_key(policy, samples, contents, command.seed))
    item = torch.empty(0, dtype=policy.tap_dtype).numpy().dtype
    layout = Layout(policy.backbone.config.taps, policy.backbone.width, item)
    token_bytes = layout.taps * layout.width * item.itemsize
    with (
        FileLock(key.with_suffix(".lock")),  # a run that starts meanwhile waits, then reads
        Room(root, max_gb, [key], DISK_SHARE) as room,
    ):
        read = ReadAhead(policy, contents, command)
        read([samples.wordiest])
        inputs = policy.backbone.prepare(samples.observe([0])[0], [samples.wordiest])
        with torch.inference_mode():
            probe = policy.encode(inputs)
        folder = _agreeing(key, probe.states.cpu().numpy())
        written = _intact(folder, token_bytes)
        if len(written) == len(samples):
            say(f"Using cached taps in {folder}")
            trim(root, max_gb)
            return CachedTaps(folder, layout, hold)
        need = len(samples) * (int(probe.mask.sum()) * token_bytes + RECORD_BYTES)
        need += probe.states.nbytes + 2 * HEADER_BYTES
        others = size_of([key]) - sum(file.stat().st_size for file in folder.glob("[!.]*"))
        if (spare := room.ask(others + need) - others) < need:
            say(
                f"Not caching taps: they need {need / 1e9:.3g} GB, with cache.max_gb="
                f"{max_gb:g} and {max(spare, 0) / 1e9:.3g} GB to spare in {root}."
            )
            return None
        fitting = max(1, int(CPU_BYTES // sum(x.nbytes for x in inputs.values())))
        if policy.device.type != "cpu":  # no more than the run's memory was planned for
            fitting = command.train.micro_batch_size or BATCH
        batch = min(BATCH, fitting)
        with staged(folder / "probe.npy") as draft:
            np.save(draft, probe.states.cpu().numpy())
        with writing(folder):
            _fill(folder, read, samples, written, token_bytes, batch, command.train.workers)
    return CachedTaps(folder, layout, hold)


def _prepare(samples: Samples, prepare: Prepare, indices: Sequence[int]) -> dict[str, Tensor]:
    return prepare(*samples.observe(indices))


def _agreeing(key: Path, probe: np.ndarray) -> Path:
    """The entry that was made by code which gives this probe, or a new one."""
    for number in count():
        if not (file := Path(f"{key}-{number}", "probe.npy")).exists():
            break
        with suppress(OSError, ValueError, EOFError):
            if relative_error(np.load(file), probe) < ROUNDING:
                break
    return file.parent


def _check(values: np.ndarray) -> int:
    return xxh3_64_intdigest(values.data) >> 1  # which fits a signed integer


def _tokens(written: Written) -> int:
    return sum(length for length, _ in written)


def _intact(folder: Path, token_bytes: int) -> Written:
    with suppress(OSError, ValueError, EOFError):
        written: Written = np.load(folder / "written.npy").tolist()
        if (folder / "taps.bin").stat().st_size >= _tokens(written) * token_bytes:
            return written
    return []


@torch.inference_mode()
def _fill(
    folder: Path,
    read: ReadAhead,
    samples: Samples,
    written: Written,
    token_bytes: int,
    batch: int,
    workers: int,
) -> None:
    policy, window = read.policy, max(1, WINDOW // batch)
    if not written:
        (folder / "written.npy").unlink(missing_ok=True)
    groups = batched(range(len(written), len(samples)), batch)
    prepared = load_ahead(partial(_prepare, samples, policy.backbone.prepare), groups, workers)
    with (
        (folder / "taps.bin").open("ab") as file,
        progress("Caching", len(samples), len(written)) as bar,
    ):
        file.truncate(_tokens(written) * token_bytes)  # what a kill left after the last save
        for number, inputs in enumerate(prepared, 1):
            if (number - 1) % window == 0:
                read(samples.instructions(range(len(written), len(samples))[: window * batch]))
            states, mask = (x.cpu() for x in policy.encode(inputs))
            for block, keep in zip(states, mask, strict=True):
                file.write((values := block[:, keep].contiguous().numpy()).data)
                written.append((values.shape[1], _check(values)))
            if len(written) == len(samples):
                _require_untouched(samples, folder)
            if number % SAVE_EVERY == 0 or len(written) == len(samples):
                file.flush()
                os.fsync(file.fileno())
                with staged(folder / "written.npy") as draft:
                    np.save(draft, written)
            bar.advance(len(mask))


def _require_untouched(samples: Samples, folder: Path) -> None:
    """Taps of changed files would be served again once the files had been restored."""
    try:
        samples.require_untouched()
    except OctapError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
