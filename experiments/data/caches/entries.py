"""Tells Octap's entries from whatever else lies in `cache.dir`, and measures and deletes them."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from experiments.data.caches.holds import LEDGER, alone, is_held, mark_of
from experiments.runtime.files import is_locked, modified

KEY = "[0-9a-f]{32}"
DRAFT = re.compile(r"\.(.+)\.partial")  # what `staged` writes in, and a kill leaves
# The kinds that are folders, with the names of their files.
FOLDERS = {
    "taps": r"taps\.bin|written\.npy|probe\.npy",
    "frames": r"\d+\.bin",
    "text": rf"{KEY}\.(bin|npy)",
    "index": rf"(rows|text)\.bin|summary\.safetensors|moments-{KEY}\.(safetensors|lock)",
}
# The kinds that are one small JSON file, with how it begins.
SMALL = {"digests": rf'\[\["{KEY}", "{KEY}"\]', "memory": r'\{\n  "frozen": '}


@dataclass
class Entry:
    path: Path  # cache.dir/KIND/KEY, after which its parts are named
    parts: list[Path] = field(default_factory=list)
    size: int = 0
    last_use: float = 0
    mixed: bool = False  # with a file that is not Octap's, so that it is never deleted

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def in_use(self) -> bool:
        return is_held(self.path) or is_locked(self.path.with_suffix(".lock"))

    def delete(self) -> bool:
        """Whether it went: not if it is in use, or we may not."""
        lock = self.path.with_suffix(".lock")
        with suppress(OSError):
            if self.mixed or is_locked(lock):
                return False
            with alone(self.path):
                for now in _find(self.path.parent, {self.path.name}):  # it may have changed
                    if now.mixed:
                        return False
                    for part in sorted(now.parts):  # drafts first, which frees their names
                        _remove(part)
                    if now.parts and lock.exists() and not lock.stat().st_size:
                        lock.unlink()
            return True
        return False


def find_entries(root: Path) -> list[Entry]:
    """The least recently used first."""
    found = [entry for kind in FOLDERS | SMALL for entry in _find(root / kind) if entry.parts]
    return sorted(found, key=lambda entry: entry.last_use)


def size_of(paths: Iterable[Path]) -> int:
    """Of these entries, of which some may not exist."""
    wanted = set(paths)
    keys = {path.name for path in wanted}
    return sum(each.size for kind in {p.parent for p in wanted} for each in _find(kind, keys))


def forget_unmade(root: Path) -> None:
    """Drops the marks of entries that were held but never made, or were deleted by hand."""
    made = {entry.path for entry in find_entries(root)}
    for kind in FOLDERS | SMALL:
        for mark in (root / LEDGER).glob(f"{kind}-*"):
            key = mark.name.partition("-")[2]
            if re.fullmatch(KEY, key) and root / kind / key not in made:
                with suppress(OSError), alone(root / kind / key):
                    pass


def _find(folder: Path, keys: set[str] | None = None) -> Iterable[Entry]:
    kind, entries = folder.name, dict[str, Entry]()
    ending = r"\.json" if kind in SMALL else r"-\d+" if kind == "taps" else ""
    for part in folder.glob("*"):
        draft = DRAFT.fullmatch(part.name)
        named = re.fullmatch(f"({KEY}){ending}", draft[1] if draft else part.name)
        if not named or (keys is not None and named[1] not in keys):
            continue
        entry = entries.setdefault(named[1], Entry(folder / named[1]))
        files = list(_files(part, kind, bool(draft)))
        mixed = not all(ours for _, ours in files)
        entry.mixed |= mixed
        own = [file for file, ours in files if ours]
        if own or not mixed:
            entry.parts.append(part)
        entry.last_use = max(entry.last_use, modified(mark_of(entry.path) if own else part))
        for file in own:
            with suppress(OSError):  # a draft that has been finished meanwhile
                found = file.lstat()
                entry.size += found.st_size
                entry.last_use = max(entry.last_use, found.st_mtime)
    return entries.values()


def _files(part: Path, kind: str, draft: bool) -> Iterator[tuple[Path, bool]]:
    """Each with whether Octap wrote it. A link never leads to anything of Octap's."""
    try:
        if part.is_symlink():
            yield part, False
        elif draft and part.is_dir():
            yield from ((place / name, True) for place, _, names in part.walk() for name in names)
        elif kind in SMALL:
            with part.open(encoding="latin-1") as text:
                yield part, bool(re.match(SMALL[kind], text.read(100)))
        else:
            names = re.compile(FOLDERS[kind])
            for file in part.iterdir():
                if (inner := DRAFT.fullmatch(file.name)) and names.fullmatch(inner[1]):
                    yield from _files(file, kind, True)
                else:
                    yield file, bool(names.fullmatch(file.name)) and not file.is_symlink()
    except FileNotFoundError:
        pass
    except OSError:
        yield part, False


def _remove(part: Path) -> None:
    if not part.is_dir():
        part.unlink()
    elif DRAFT.fullmatch(part.name):
        shutil.rmtree(part)
    else:  # at a stroke, so that a kill leaves no half of an entry to be read
        shutil.rmtree(part.rename(part.with_name(f".{part.name}.partial")))
