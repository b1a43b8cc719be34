"""Marks cache entries as in use, with locks that end with their process, however it ends.

Each entry has an empty file in the ledger. Its users share a lock on that, whoever deletes the
entry needs the lock alone, and the file's date is the entry's last use.
"""

import errno
import fcntl
import os
import resource
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LEDGER = ".octap"  # a folder in cache.dir


class Hold:
    """Keeps `cache.dir/KIND/KEY`, which need not exist yet, for as long as this object lives."""

    def __init__(self, entry: Path) -> None:
        self.entry = entry
        try:
            descriptor = _lock(mark_of(entry), fcntl.LOCK_SH)
        except OSError as error:  # a cache that cannot be written to may still be read
            if error.errno == errno.EMFILE:
                raise
            return
        weakref.finalize(self, _release, descriptor)
        _touch(descriptor)
        # A dataset may have more folders than a process may at first have open files.
        usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < usual < 2 * descriptor:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * usual, most), most))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Hold, (self.entry,)  # a spawned worker locks for itself; a forked one inherits


def mark_of(entry: Path) -> Path:
    return entry.parents[1] / LEDGER / f"{entry.parent.name}-{entry.name}"


def is_held(entry: Path) -> bool:
    try:
        os.close(_lock(mark_of(entry), fcntl.LOCK_EX | fcntl.LOCK_NB, create=False))
    except OSError as error:  # where that cannot be told, it is taken to be
        return not isinstance(error, FileNotFoundError)
    return False


@contextmanager
def alone(entry: Path) -> Iterator[None]:
    """For deleting it. Raises OSError if it is held; whoever wants it meanwhile waits."""
    descriptor = _lock(mark := mark_of(entry), fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
        mark.unlink()
    finally:
        os.close(descriptor)


def _lock(mark: Path, how: int, create: bool = True) -> int:
    """filelock has no shared `flock`."""
    if create:
        mark.parent.mkdir(parents=True, exist_ok=True)
    # NFS wants a file open for writing to lock it alone. To share it, anyone's file will do.
    access = os.O_RDONLY if how == fcntl.LOCK_SH else os.O_RDWR
    while True:
        descriptor = os.open(mark, access | os.O_CREAT * create, 0o666)
        try:
            fcntl.flock(descriptor, how)
            with suppress(FileNotFoundError):  # deleted with its entry, while we waited
                if os.path.samestat(os.fstat(descriptor), mark.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _touch(descriptor: int) -> None:
    with suppress(OSError):  # another user's file
        os.utime(descriptor)


def _release(descriptor: int) -> None:
    _touch(descriptor)
    os.close(descriptor)  # unlocking would also end the hold of forked workers
