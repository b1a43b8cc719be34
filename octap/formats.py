"""Stored JSON and JSON-lines files, written so that they survive a kill."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from octap.errors import OctapError, naming, require, require_text

NOT_UTF_8 = "not UTF-8; save the file in that encoding"


def parse_json(text: str | bytes) -> Any:
    try:
        content = json.loads(text)
        if "\\ud" in str(text).lower():  # an escape that may be half of a surrogate pair
            require_text(json.dumps(content, ensure_ascii=False), "some of its text")
    except RecursionError as error:
        raise OctapError("it is nested too deeply") from error
    return content


def read_json(path: Path) -> dict[str, Any]:
    with naming(f"cannot read {path}", (OSError, ValueError)):
        content: dict[str, Any] = parse_json(path.read_bytes())
        require(isinstance(content, dict), "it is not a JSON object")
    return content


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    content = read_json(path)
    with naming(f"{path} is damaged", (KeyError, TypeError)):
        readable = content.pop("format_version") <= newest
    require(readable, f"{path} was written by a newer Octap; upgrade to open it")
    return content


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The error of a write to a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    workshop = path.with_name(f".{path.name}.partial")
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir()
    try:
        with writing(path):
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


def stream_lines(path: Path) -> Iterator[Any]:
    """A JSON-lines file, less a last line that a kill cut off."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, marked in enumerate(file, 1):
            line = marked.lstrip("\ufeff")  # joined files keep their marks
            if number > 1:  # a machine that crashes leaves zeros for its last writes
                line = line.rstrip("\0")
            try:
                line.encode()
                yield parse_json(line)
            except OctapError as error:
                raise OctapError(f"{path}, line {number}: {error}") from error
            except ValueError as error:
                if line.strip() and not _is_cut_off(line):
                    fault = NOT_UTF_8 if isinstance(error, UnicodeError) else f"not JSON: {error}"
                    raise OctapError(f"{path}, line {number} is {fault}") from error


def _is_cut_off(line: str) -> bool:
    """Whether it is the start of one object. Several on a line, or a faulty one, are not."""
    try:
        json.JSONDecoder().raw_decode(line)
    except json.JSONDecodeError as error:
        unclosed = error.msg.startswith("Unterminated") or "}" not in line[error.pos :]
        return unclosed and line.startswith("{") and not line.endswith("\n")
    return False


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(stream_lines(path)) if path.exists() else []


def write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with staged(path) as draft:
        draft.write_text("".join(map(_line, rows)), encoding="utf-8")


def append_line(path: Path, row: dict[str, Any]) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write(_line(row))


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, xxh3_128).hexdigest()


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return xxh3_128(json.dumps(value, sort_keys=True).encode()).hexdigest()
