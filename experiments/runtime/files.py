"""Naming, finding and locking files."""

import fcntl
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from octap.errors import OctapError
from octap.formats import digest, staged

GLANCE = 0.5  # seconds to wait for a lock, in case it is only `is_locked` that has it


def short_name(name: str) -> str:
    """A name that fits a file system, and still tells folders apart."""
    return (
        name
        if len(name.encode()) <= 240
        else f"{name.encode()[:180].decode(errors='ignore')}~{digest(name)[:8]}"
    )


def safe_name(name: str) -> str:
    """A user's name for something, as one folder's."""
    return short_name(re.sub(r"[^\w .+=-]|^\.", lambda found: f"~{ord(found[0]):x}", name))


def find_files(folder: Path, name: str) -> list[Path]:
    """Every file of that name under `folder`, through links too, and each only once."""
    found, visited = [], set()
    for place, folders, files in folder.walk(follow_symlinks=True):
        folders.sort()
        if place.resolve() in visited:
            folders.clear()
        elif name in files:
            found.append(place / name)
        visited.add(place.resolve())
    return found


@contextmanager
def exclusive(lock_file: Path, what: Path, timeout: float = GLANCE) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(timeout=timeout)
    except Timeout as error:
        raise OctapError(f"another Octap process is writing to {what}") from error
    with lock:
        yield


def is_locked(lock_file: Path) -> bool:
    """Whether a live process has it: the system frees a killed one's locks. Writes nothing."""
    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def modified(*paths: Path) -> float:
    """When the newest of those that exist was written, or 0."""
    newest = 0.0
    for path in paths:
        with suppress(OSError):
            newest = max(newest, path.stat().st_mtime)
    return newest


def make_missing(entries: Mapping[Path, Callable[[Path], object]]) -> None:
    """Each process makes those that nobody has begun, and then waits for the rest."""
    for timeout in (0, -1):
        for path, make in entries.items():
            if not path.exists():
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=timeout):
                    if not path.exists():
                        with staged(path) as draft:
                            make(draft)
