"""Files that survive a kill, and digests of what they hold."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from xxhash import xxh3_128

from octap.errors import OctapError


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return xxh3_128(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """Of the files' contents, wherever they lie."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(file_digest(file, xxh3_128).hexdigest())
    return digest(digests)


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
def exclusive(lock_file: Path, what: Path) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout as error:
        raise OctapError(f"another Octap process is writing to {what}") from error
    with lock:
        yield


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    workshop = path.with_name(f".{path.name}.partial")
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir()
    try:
        yield (draft := workshop / path.name)
        for file in filter(Path.is_file, workshop.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_lines(path: Path) -> list[dict[str, Any]]:
    """A JSON-lines file, less a last line that a kill cut off."""
    rows, lines = [], path.read_bytes().split(b"\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            if number < len(lines):
                raise OctapError(f"{path}, line {number} is not JSON: {error}") from error
    return rows


def write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with staged(path) as draft:
        draft.write_text("".join(map(_line, rows)), encoding="utf-8")


def append_line(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(row))


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"
