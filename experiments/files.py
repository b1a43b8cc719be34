"""Finding, locking and digesting files."""

import inspect
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from xxhash import xxh3_128

from octap.errors import OctapError

ENDINGS = {".json": b"", ".jsonl": b"\n"}


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return xxh3_128(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, xxh3_128).hexdigest()


def digest_saved(path: Path) -> str:
    """As `digest_file`, but of JSON as programs write it, whatever an editor did to its lines."""
    if path.suffix not in ENDINGS:
        return digest_file(path)
    lines = path.read_bytes().removeprefix(BOM_UTF8).splitlines()
    clean = b"\n".join(line for line in lines if line.strip()) + ENDINGS[path.suffix]
    return xxh3_128(clean).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """Of the files' contents, wherever they lie."""
    return digest([digest_file(path) for path in paths])


def digest_code(*things: Any) -> str:
    """Of the source files of these modules, classes and functions."""
    return digest_files(Path(inspect.getfile(thing)) for thing in things)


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
def exclusive(lock_file: Path, what: Path, patience: float = 0) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(timeout=patience)
    except Timeout as error:
        raise OctapError(f"another Octap process is writing to {what}") from error
    with lock:
        yield
