"""Tells whether two datasets are the same, without a long wait before the first update.

Only a digest of every byte can recognise a copy, and RoboTwin has 896 GB. Until that is known, a
stamp of the files' sizes and dates stands in. It says less: that they are the very same files,
never written since, for no program can set a file's change time back.
"""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from experiments.runs.run import UNREAD
from experiments.runtime.digests import ENDINGS, digest_saved
from experiments.runtime.files import make_missing
from octap.console import progress
from octap.errors import naming, require
from octap.formats import digest, digest_file

AT_ONCE = 10e9  # bytes of a dataset that is read whole before a run begins
THREADS = 8  # for reading, while someone waits


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int


class Files:
    """One folder's files, as they were when it was opened."""

    def __init__(self, paths: list[Path], cache: Path) -> None:
        self.stamps: dict[Path, Stamp] = {}
        inodes = []  # apart, since some network file systems renumber them as they go
        for path in paths:
            with suppress(FileNotFoundError):  # the index will name it, with its episode
                self.stamps[path], inode = _stamp(path)
                inodes.append(inode)
        self.paths = paths
        self.stamp = digest([[path.name, *stamp] for path, stamp in self.stamps.items()])
        self.key = digest([self.stamp, inodes])
        self.entry = cache / "digests" / f"{self.key}.json"

    def require_untouched(self) -> None:
        for path, stamp in self.stamps.items():
            require(
                path.exists() and _stamp(path)[0] == stamp,
                f"{path} changed while Octap was reading the dataset, so nothing more was saved. "
                "Repeat the command: a run carries on if the contents are as they were.",
            )


class Digests(NamedTuple):
    saved: str  # whatever an editor did to the lines of JSON files
    exact: str  # as runs from before 0.3.0 have it


class Contents:
    def __init__(self, folders: list[Files]) -> None:
        self.folders = folders
        self.size = sum(stamp.size for files in folders for stamp in files.stamps.values())
        self.stamp = digest([files.stamp for files in folders]) + UNREAD

    @property
    def large(self) -> bool:
        return self.size > AT_ONCE

    @property
    def unread(self) -> list[Files]:
        return [files for files in self.folders if not files.entry.exists()]

    def digests(self) -> Digests:
        """Waits for whatever has not been read yet."""
        with progress(
            "Hashing", sum(len(files.paths) for files in self.unread) * self.large
        ) as bar:
            return self.read(THREADS, bar.advance)

    def read(self, threads: int, each: Callable[[], None]) -> Digests:
        """`each` is called after every file, and may raise to stop."""
        make_missing({files.entry: partial(_write, files, threads, each) for files in self.folders})
        pairs = []
        for files in self.folders:
            with naming(f"the cache entry {files.entry} is damaged; delete it", (ValueError,)):
                pairs += json.loads(files.entry.read_bytes())
        return Digests(*map(digest, zip(*pairs, strict=True)))


def _stamp(path: Path) -> tuple[Stamp, int]:
    found = path.stat()
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns), found.st_ino


def _write(files: Files, threads: int, each: Callable[[], None], draft: Path) -> None:
    pool, pairs = ThreadPoolExecutor(threads), []
    try:
        for pair in pool.map(_digests, files.paths):
            pairs.append(pair)
            each()
    finally:
        pool.shutdown(cancel_futures=True)
    files.require_untouched()
    draft.write_text(json.dumps(pairs))


def _digests(path: Path) -> list[str]:
    with naming(f"cannot read {path}", (OSError,)):
        saved = digest_saved(path)
        return [saved, digest_file(path) if path.suffix in ENDINGS else saved]
