"""Keeps what a large text encoder made of each instruction, so that it runs once for each."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from backbones.tensor_files import read_tensors, write_tensors
from octap.formats import staged

IN_MEMORY = 1024  # instructions, of at most 2 MB each


class TextMemory:
    """Not a torch module: moving or saving the backbone leaves the encoder out."""

    def __init__(self, load: Callable[[], Any], encode: Callable[[Any, list[int]], Tensor]) -> None:
        self.load, self.encode = load, encode
        self.encoder: Any = None  # loaded when an instruction is new
        self.folder: Path | None = None  # in training, where all instructions are kept
        self.recall = lru_cache(IN_MEMORY)(self._find)

    def release(self) -> None:
        self.encoder = None
        torch.cuda.empty_cache()

    def _find(self, ids: tuple[int, ...]) -> Tensor:
        if self.folder is None:
            return self._compute(ids)
        path = self.folder / f"{xxh3_128_hexdigest(repr(ids).encode())}.safetensors"
        if not path.exists():
            with FileLock(self.folder / ".lock"):  # runs that share the folder share the work
                if not path.exists():
                    with staged(path) as draft:
                        write_tensors(draft, {"text": self._compute(ids)})
        return read_tensors(path)["text"].clone()

    @torch.no_grad()
    def _compute(self, ids: tuple[int, ...]) -> Tensor:
        if self.encoder is None:
            self.encoder = self.load()
        return self.encode(self.encoder, list(ids)).cpu().contiguous()
