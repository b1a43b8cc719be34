"""Cache entries that several ranks or runs want at once."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from octap.formats import staged


def make_missing(entries: Mapping[Path, Callable[[Path], object]]) -> None:
    """Each process makes those that nobody has begun, and then waits for the rest."""
    for patience in (0, -1):
        for path, make in entries.items():
            if not path.exists():
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=patience):
                    if not path.exists():
                        with staged(path) as draft:
                            make(draft)
