"""Digests of files and the versions of libraries."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from xxhash import xxh3_128

from octap.formats import digest, digest_file

# In the key of every cache entry. Raise it when an entry's layout changes, or its contents do in a
# way that recomputing one sample might not show.
CACHE_VERSION = 1
ENDINGS = {".json": b"", ".jsonl": b"\n"}


def digest_saved(path: Path, ending: bytes | None = None) -> str:
    """As `digest_file`, but of JSON as programs write it, whatever an editor did to its lines."""
    if path.suffix not in ENDINGS:
        return digest_file(path)
    lines = path.read_bytes().removeprefix(BOM_UTF8).splitlines()
    clean = b"\n".join(line for line in lines if line.strip()) + (ending or ENDINGS[path.suffix])
    return xxh3_128(clean).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """Of the files' contents, wherever they lie."""
    return digest([digest_file(path) for path in paths])


def versions(*libraries: str) -> dict[str, str]:
    """Of those that are installed. A run needs only some of them."""
    return {name: found.version for name in libraries for found in [*distributions(name=name)][:1]}
