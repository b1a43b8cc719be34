"""`taps.npz`: how a policy used its taps on a few test observations."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from experiments.runs.records import Record
from octap.errors import naming, require
from octap.formats import staged

FORMAT_VERSION = 1
PROBE = "taps.npz"


@dataclass
class Probe:
    # A record's keys for its policy, with `split`, `instructions`, each tap's `blocks`, and `of`,
    # a digest of all that it follows from.
    about: Record
    # (observation, tap + 1): the actions' mean squared change with each tap swapped, then with all
    changes: np.ndarray
    # None without a resampler, or where the tokens' places in the image are not known.
    attention: np.ndarray | None = None  # (picture, tap, view, row, column): shares of a tap's
    pictures: np.ndarray | None = None  # (picture, view, height, width, 3) bytes

    @property
    def reliance(self) -> np.ndarray | None:
        """Each tap's effect, in percent of that of all. None if the image changes no action."""
        *each, every = np.sqrt(self.changes.mean(0))
        return 100 * np.array(each) / every if every > 1e-4 else None

    def write(self, path: Path) -> None:
        arrays = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        arrays["about"] = json.dumps(self.about | {"format_version": FORMAT_VERSION})
        with staged(path) as draft:
            np.savez_compressed(draft, **{k: v for k, v in arrays.items() if v is not None})

    @classmethod
    def read(cls, path: Path) -> Self:
        faults = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, ZlibError)
        with (
            naming(f"cannot read {path}", faults),
            path.open("rb") as file,
            np.load(file, allow_pickle=False) as stored,
        ):
            about = json.loads(str(stored["about"]))
            require(about["format_version"] <= FORMAT_VERSION, "a newer Octap wrote it")
            return cls(about, **{key: stored[key] for key in stored if key != "about"})
