"""Reads a LeRobot dataset's tables, and keeps the last ones at hand."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from octap.errors import require

LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def read_numbers(rows: pa.Table, key: str, width: int) -> np.ndarray:
    """(row, width), from a column of lists or of single numbers. A null number becomes NaN."""
    cells, widths = rows[key].combine_chunks(), np.ones(len(rows), int)
    if isinstance(cells, LISTS):
        cells, widths = cells.flatten(), pc.list_value_length(cells).fill_null(0).to_numpy()
    row = np.argmax(widths != width)
    require(
        widths[row] == width,
        f"'{key}' is {widths[row]} wide in row {row}, and info.json says {width}",
    )
    return np.reshape(cells.to_numpy(zero_copy_only=False), (len(rows), width))


def read_table(path: Path, columns: tuple[str, ...]) -> pa.Table:
    return _read_columns(path, columns, path.stat().st_ctime_ns)


@lru_cache(maxsize=2)  # version 3 keeps many episodes in one file
def _read_columns(path: Path, columns: tuple[str, ...], _version: int) -> pa.Table:
    with pq.ParquetFile(path) as file:
        missing = [name for name in columns if name not in file.schema_arrow.names]
        require(not missing, f"it has no column {', '.join(missing)}")
        return file.read(list(columns), use_threads=False).combine_chunks()


def own_rows(path: Path, episode: int) -> np.ndarray:
    order, episodes = _rows_by_episode(path, path.stat().st_ctime_ns)
    return order[episodes.searchsorted(episode) : episodes.searchsorted(episode, side="right")]


@lru_cache(maxsize=2)
def _rows_by_episode(path: Path, version: int) -> tuple[np.ndarray, np.ndarray]:
    episodes = _read_columns(path, ("episode_index",), version)["episode_index"].to_numpy()
    return (order := np.argsort(episodes, kind="stable")), episodes[order]


def read_images(path: Path, keys: tuple[str, ...], row: int) -> dict[str, np.ndarray]:
    """Images that are stored in the table itself."""
    starts = _group_starts(path, version := path.stat().st_ctime_ns)
    group = int(starts.searchsorted(row, side="right")) - 1
    cells = _read_group(path, keys, group, version)
    stored = {key: cells[key][row - starts[group]]["bytes"].as_py() for key in keys}
    return {key: np.array(Image.open(io.BytesIO(stored[key])).convert("RGB")) for key in keys}


def mean_group_size(path: Path) -> float:
    return float(np.diff(_group_starts(path, path.stat().st_ctime_ns)).mean())


@lru_cache(maxsize=64)
def _group_starts(path: Path, _version: int) -> np.ndarray:
    """Each row group's first row, and then the number of rows."""
    about = pq.read_metadata(path)
    return np.cumsum([0, *(about.row_group(i).num_rows for i in range(about.num_row_groups))])


@lru_cache(maxsize=1)  # Parquet gives no less than a row group, and the next frame is in it too
def _read_group(path: Path, keys: tuple[str, ...], group: int, _version: int) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, list(keys), use_threads=False)
