"""The report's folder. Its files are replaced together, and a user's own are left alone."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from experiments.analysis.conditions import listing
from octap.errors import require
from octap.formats import digest_file, read_versioned, write_json

FORMAT_VERSION = 1
FOLDER = "report"
MANIFEST = ".files.json"
OUTDATED = "outdated"


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A place to write the next report, which takes the last one's place once it is whole."""
    with FileLock(out / ".lock"):
        draft = out / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            _require_free(_files(draft), out)
            _clear(out / OUTDATED)
            _clear(out)
            _move(_files(draft), draft, out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def set_aside(out: Path) -> bool:
    """Moves a report that no longer matches its records to where nobody takes it for current."""
    if "index.html" not in _own(out):
        return False
    with FileLock(out / ".lock"):
        _require_free(_own(out), out / OUTDATED)
        _clear(out / OUTDATED)
        _move(_own(out), out, out / OUTDATED)
        _clear(out)
    return True


def _files(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _own(folder: Path) -> list[str]:
    if not (folder / MANIFEST).exists():
        return []
    stored = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    listed, digests = set(stored.get("files", ())), stored.get("digests", {})
    # A file that a user has edited is theirs.
    found = (name for name in _files(folder) if name in listed)
    return [n for n in found if n not in digests or digests[n] == digest_file(folder / n)]


def _require_free(names: list[str], folder: Path) -> None:
    theirs = sorted(set(names).intersection(_files(folder)).difference(_own(folder)))
    require(
        not theirs,
        f"{folder} holds {listing(theirs)}, which Octap did not write as it is; move that away",
    )


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    # The list goes first and the page last, so that a kill leaves no orphan and no broken page.
    names = sorted(names, key=lambda name: name == "index.html")
    listed = {"files": names, "digests": {name: digest_file(source / name) for name in names}}
    write_json(target / MANIFEST, {"format_version": FORMAT_VERSION, **listed})
    for name in names:
        (target / name).parent.mkdir(exist_ok=True)
        (source / name).replace(target / name)


def _clear(folder: Path) -> None:
    if not (folder / MANIFEST).exists():
        return
    for name in (*_own(folder), MANIFEST):
        (folder / name).unlink(missing_ok=True)
    for emptied in (folder / "videos", *[folder] * (folder.name == OUTDATED)):
        with suppress(OSError):
            emptied.rmdir()
