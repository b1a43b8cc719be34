"""Keeps the caches under `cache.max_gb`, by evicting the least recently used idle entries."""

import gc
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from experiments.data.caches.entries import SMALL, Entry, find_entries
from experiments.data.caches.holds import LEDGER
from experiments.runtime.files import is_locked
from octap.console import say
from octap.errors import OctapError
from octap.formats import read_json, write_json


class Room(ExitStack):
    """Space for some held entries to grow in. Until it is closed, no other run can count on it."""

    def __init__(
        self, root: Path, max_gb: float, entries: Sequence[Path], disk_share: float = 1
    ) -> None:
        super().__init__()
        self.root, self.max_gb, self.entries, self.disk_share = root, max_gb, entries, disk_share
        self.claim: Path | None = None

    def ask(self, size: int, least: int | None = None) -> int:
        """How many bytes the entries may take in all, up to `size`.

        Nothing is evicted unless that yields the `least` that is of use: by default, all of `size`.
        """
        if not self.max_gb:
            return 0
        least = size if least is None else least
        with FileLock(self.root / LEDGER / "room.lock"):
            found = find_entries(self.root)
            own = sum(entry.size for entry in found if entry.path in self.entries)
            taken = sum(entry.size for entry in found) - own
            promised = _promised(self.root, found, self.claim)
            free = shutil.disk_usage(self._disk()).free + own - promised

            def room(freed: int) -> int:
                allowed = self.max_gb * 1e9 - taken - promised + freed
                return int(max(0, min(size, allowed, self.disk_share * (free + freed))))

            freed = 0
            if room(0) < size:
                idle = _idle(found)
                if (best := room(sum(entry.size for entry in idle))) < least:
                    return best
                for entry in idle:
                    if room(freed) < best:
                        freed += _evict(entry)
            if room(freed) >= least:
                self._promise(room(freed))
            return room(freed)

    def _disk(self) -> Path:
        return next(place for place in (self.entries[0].parent, self.root) if place.exists())

    def _promise(self, size: int) -> None:
        if not self.claim:
            self.claim = self.root / LEDGER / f"claim-{uuid4().hex}.json"
            self.callback(_withdraw, self.claim)
            self.enter_context(FileLock(self.claim.with_suffix(".lock")))
        names = [path.relative_to(self.root).as_posix() for path in self.entries]
        write_json(self.claim, {"entries": names, "size": size})


def trim(root: Path, max_gb: float) -> None:
    """For what grows unasked, as an index must, and for a limit that has been lowered."""
    if not max_gb:  # which turns caching off for one run, and is no wish to empty the folder
        return
    with suppress(OSError), FileLock(root / LEDGER / "room.lock"):  # it may be read-only
        found = find_entries(root)
        over = sum(entry.size for entry in found) + _promised(root, found) - max_gb * 1e9
        for entry in _idle(found) if over > 0 else ():
            if over > 0:
                over -= _evict(entry)


def _idle(found: list[Entry]) -> list[Entry]:
    """In the order to evict them. A digest frees next to nothing, and may have taken hours."""
    gc.collect()  # an earlier run in this process may have left its holds in a cycle
    idle = (entry for entry in found if not (entry.mixed or entry.in_use))
    return sorted(idle, key=lambda entry: entry.kind in SMALL)


def _evict(entry: Entry) -> int:
    if not entry.delete():
        return 0
    say(f"Evicted {entry.path} ({entry.size / 1e9:.3g} GB) to make room in the cache.")
    return entry.size


def _promised(root: Path, found: list[Entry], own: Path | None = None) -> int:
    """Bytes that other live runs were granted, and have yet to write."""
    sizes, total = {entry.path: entry.size for entry in found}, 0
    for claim in set((root / LEDGER).glob("claim-*.json")) - {own}:
        if not is_locked(claim.with_suffix(".lock")):
            _withdraw(claim)
            continue
        with suppress(OctapError):  # withdrawn meanwhile
            asked = read_json(claim)
            total += max(0, asked["size"] - sum(sizes.get(root / n, 0) for n in asked["entries"]))
    return total


def _withdraw(claim: Path) -> None:
    for file in (claim, claim.with_suffix(".lock")):
        with suppress(OSError):
            file.unlink()
