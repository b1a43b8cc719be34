"""Names what a library found wrong with a dataset's file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from octap.errors import OctapError, naming

POINTER = b"version https://git-lfs"


@contextmanager
def reading(
    what: str, faults: tuple[type[Exception], ...], files: Iterable[Path]
) -> Iterator[None]:
    """As `naming`, but says so if one of the `files` was never downloaded."""
    caught: tuple[type[Exception], ...] = (OctapError, *faults)
    with naming(what, faults):
        try:
            yield
        except caught as error:
            for path in files:
                with suppress(OSError), path.open("rb") as file:
                    if file.read(len(POINTER)) == POINTER:
                        raise OctapError(
                            f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`"
                        ) from error
            raise
