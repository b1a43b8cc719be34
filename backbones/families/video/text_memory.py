"""Keeps what a large text encoder made of each instruction, so that it runs once for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_128_digest

from backbones.families.video.text_store import TextStore
from octap.console import progress, say

IN_MEMORY = 1024  # instructions that nobody announced, of at most 2 MB each

type Ids = tuple[int, ...]


class TextMemory:
    """`visit` lends the encoder, on the device, for as long as there is something new to read.

    Each instruction is a batch of its own. So its rows are the same to the bit whoever made them,
    and whenever: with or without the store, after a resume, and in evaluation.
    """

    def __init__(
        self,
        visit: Callable[[], AbstractContextManager[Any]],
        encode: Callable[[Any, list[int]], Tensor],
    ) -> None:
        self.visit, self.encode = visit, encode
        self.recent: dict[Ids, Tensor] = {}
        self.ahead: dict[Ids, Tensor | Future[Tensor]] = {}
        self.store: TextStore | None = None
        self.warned = False

    def read_ahead(self, rows: Iterable[Ids], folder: Path) -> None:
        """Has these at hand, in place of those of the last call."""
        if self.store is None or self.store.folder != folder:
            self.store = TextStore(folder)
        self.store.refresh()
        keys = {ids: xxh3_128_digest(repr(ids).encode()) for ids in rows}
        self.ahead = {ids: self.ahead[ids] for ids in keys if ids in self.ahead}
        reader = ThreadPoolExecutor(1)  # in the order of their use, while training goes on
        for ids, key in keys.items():
            if ids not in self.ahead and key in self.store:
                self.ahead[ids] = reader.submit(self.store.read, key)
        reader.shutdown(wait=False)
        if new := [ids for ids in keys if ids not in self.ahead]:
            with progress("Reading", len(new)) as bar:
                made = self._compute(bar.track(new))
            self.ahead |= made
            self._keep(self.store, {keys[ids]: text for ids, text in made.items()})

    def recall(self, rows: Sequence[Ids]) -> list[Tensor]:
        found = {
            ids: self.ahead.get(ids, self.recent.pop(ids, None)) for ids in dict.fromkeys(rows)
        }
        known = {
            k: v.result() if isinstance(v, Future) else v for k, v in found.items() if v is not None
        }
        if new := [ids for ids in found if ids not in known]:
            known |= self._compute(new)
        self.recent |= {ids: text for ids, text in known.items() if ids not in self.ahead}
        while len(self.recent) > IN_MEMORY:
            del self.recent[next(iter(self.recent))]
        return [known[ids] for ids in rows]

    @torch.no_grad()
    def _compute(self, rows: Iterable[Ids]) -> dict[Ids, Tensor]:
        with self.visit() as encoder:
            return {ids: self.encode(encoder, list(ids)).cpu().contiguous() for ids in rows}

    def _keep(self, store: TextStore, texts: Mapping[bytes, Tensor]) -> None:
        try:
            store.write(texts)
        except OSError as error:  # a run can do without
            if not self.warned:
                say(
                    f"Keeping no more encoded instructions in {store.folder}: "
                    f"{error.strerror or error}. Training is faster with a cache.dir that has room."
                )
            self.warned = True
