"""Reads a LeRobot dataset's tables, and keeps the last ones at hand."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from octap.errors import OctapError, naming, require

LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
DEEP = ("I", "F")  # how Pillow's modes begin for one channel of over eight bits


def read_numbers(rows: pa.Table, key: str, width: int) -> np.ndarray:
    """(row, width), from a column of numbers, lists or matrices. A null number becomes NaN."""
    cells, widths = rows[key].combine_chunks(), np.ones(len(rows), int)
    while isinstance(cells := getattr(cells, "storage", cells), LISTS):
        ends = np.cumsum(np.r_[0, pc.list_value_length(cells).fill_null(0).to_numpy()])
        cells, widths = cells.flatten(), np.diff(ends[np.cumsum(np.r_[0, widths])])
    row = np.argmax(widths != width)
    require(
        widths[row] == width,
        f"'{key}' is {widths[row]} wide in row {row}, and info.json says {width}",
    )
    return np.reshape(cells.to_numpy(zero_copy_only=False), (len(rows), width))


def column_names(path: Path) -> list[str]:
    return _column_names(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _column_names(path: Path, _version: int) -> list[str]:
    return list(pq.read_schema(path.absolute()).names)


def read_table(path: Path, columns: tuple[str, ...]) -> pa.Table:
    return _read_columns(path, columns, path.stat().st_ctime_ns)


@lru_cache(maxsize=4)  # version 3 keeps many episodes in one file
def _read_columns(path: Path, columns: tuple[str, ...], _version: int) -> pa.Table:
    with pq.ParquetFile(path.absolute(), page_checksum_verification=True) as file:
        missing = [name for name in columns if name not in file.schema_arrow.names]
        require(not missing, f"it has no column {', '.join(missing)}")
        return file.read(list(columns), use_threads=False).combine_chunks()


def episodes_in(path: Path) -> set[int]:
    return set(pc.unique(read_table(path, ("episode_index",))["episode_index"]).to_pylist())


def own_rows(path: Path, episode: int) -> np.ndarray:
    """In the order of their steps, however the table was sorted."""
    order, episodes, steps = _rows_by_episode(path, path.stat().st_ctime_ns)
    own = slice(episodes.searchsorted(episode), episodes.searchsorted(episode, side="right"))
    gaps = np.diff(steps[own])
    require((gaps > 0).all() or not gaps.any(), "two of its rows have one frame_index or index")
    return order[own]


@lru_cache(maxsize=2)
def _rows_by_episode(path: Path, _version: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counters = [key for key in ("frame_index", "index") if key in column_names(path)]
    keys = ("episode_index", (*counters, "episode_index")[0])
    rows = read_table(path, tuple(dict.fromkeys(keys)))
    episodes, steps = (read_numbers(rows, key, 1).ravel() for key in keys)
    return (order := np.lexsort([steps, episodes])), episodes[order], steps[order]


def read_images(path: Path, keys: tuple[str, ...], row: int) -> dict[str, np.ndarray | None]:
    """Images that are stored in the table itself. A depth map gives None."""
    starts = _group_starts(path, version := path.stat().st_ctime_ns)
    group = int(starts.searchsorted(row, side="right")) - 1
    cells, found = _read_group(path, keys, group, version), dict[str, np.ndarray | None]()
    for key in keys:
        faults = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
        with naming(f"cannot read the image '{key}' in row {row}", faults):
            require(key in cells.column_names, "info.json says that it is in the table")
            cell = cells[key][row - starts[group]].as_py()
            stored = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(stored, bytes):
                raise OctapError("the table does not hold its encoded bytes")
            image = Image.open(io.BytesIO(stored))
            found[key] = None if image.mode.startswith(DEEP) else np.array(image.convert("RGB"))
    return found


def mean_group_size(path: Path) -> float:
    return float(np.diff(_group_starts(path, path.stat().st_ctime_ns)).mean())


@lru_cache(maxsize=64)
def _group_starts(path: Path, _version: int) -> np.ndarray:
    """Each row group's first row, and then the number of rows."""
    about = pq.read_metadata(path.absolute())
    return np.cumsum([0, *(about.row_group(i).num_rows for i in range(about.num_row_groups))])


@lru_cache(maxsize=1)  # Parquet gives no less than a row group, and the next frame is in it too
def _read_group(path: Path, keys: tuple[str, ...], group: int, _version: int) -> pa.Table:
    with pq.ParquetFile(path.absolute(), page_checksum_verification=True) as file:
        return file.read_row_group(group, list(keys), use_threads=False)
