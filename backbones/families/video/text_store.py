"""Encoded instructions on disk, for all the ranks and runs that share a folder.

A million files would exhaust a cluster's quota, so they lie in packs: `NAME.bin` holds many, and
`NAME.npy`, written after it, says where. A pack never changes, so nothing needs a lock.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from octap.errors import naming, require
from octap.formats import staged

DTYPES = {2: torch.bfloat16, 4: torch.float32}  # by their sizes
RECORD = np.dtype(
    [("key", "V16"), ("start", "i8"), ("shape", "i4", 2), ("item", "i4"), ("check", "u8")]
)
HEADER_BYTES = 256  # of a .npy file, at most

type Limit = Callable[[int], AbstractContextManager[object]]
_limit: ContextVar[Limit] = ContextVar("limit", default=nullcontext)


@contextmanager
def limited_by(limit: Limit) -> Iterator[None]:
    """Meanwhile each pack is written within `limit(its bytes)`, which may raise OSError."""
    token = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(token)


class TextStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self.size = folder, 0
        self.packs: dict[str, np.ndarray] = {}
        self.places: dict[bytes, tuple[str, int]] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self.places

    def refresh(self) -> None:
        """Takes in the packs that were written since the last call."""
        for path in self.folder.glob("*.npy"):
            if (name := path.stem) not in self.packs:
                with naming(self._damaged(name), (OSError, ValueError, EOFError)):
                    self.packs[name] = records = np.load(path)
                    self.size += path.with_suffix(".bin").stat().st_size
                self.places |= {key: (name, n) for n, key in enumerate(records["key"].tolist())}

    def read(self, key: bytes) -> Tensor:
        name, number = self.places[key]
        _, start, shape, item, check = self.packs[name][number].item()
        with naming(self._damaged(name), (OSError, ValueError)):
            path, size = self.folder / f"{name}.bin", int(shape.prod()) * item
            stored = np.fromfile(path, np.uint8, size, offset=start)
            require(xxh3_64_intdigest(stored.data) == check, "its checksum does not match")
        return torch.from_numpy(stored).view(DTYPES[item]).view(*shape)

    def write(self, texts: Mapping[bytes, Tensor]) -> None:
        """Raises OSError rather than take more than half of the disk that was free."""
        self.folder.mkdir(parents=True, exist_ok=True)
        size = HEADER_BYTES + sum(x.nbytes + RECORD.itemsize for x in texts.values())
        if self.size + 2 * size > shutil.disk_usage(self.folder).free:
            raise OSError("they would take over half of the free disk")
        with _limit.get()(size):
            self._write_pack(texts)

    def _write_pack(self, texts: Mapping[bytes, Tensor]) -> None:
        path, records = self.folder / f"{uuid4().hex}.bin", []
        with staged(path) as draft, draft.open("wb") as file:
            for key, rows in texts.items():
                stored = rows.view(torch.uint8).numpy().data
                records.append(
                    (key, file.tell(), rows.shape, rows.itemsize, xxh3_64_intdigest(stored))
                )
                file.write(stored)
        with staged(path.with_suffix(".npy")) as draft:
            np.save(draft, np.array(records, RECORD))

    def _damaged(self, name: str) -> str:
        return f"the cache entry {self.folder / name}.npy is damaged; delete it"
