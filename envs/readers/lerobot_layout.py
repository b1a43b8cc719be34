"""Where each version of the LeRobot format keeps an episode."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from octap.errors import require
from octap.formats import read_lines


class Clip(NamedTuple):
    file: str
    first: int = 0
    frames: int | None = None  # None where the episode has the whole file


class Entry(NamedTuple):
    """Files are named from the dataset's root."""

    number: int
    length: int
    table: str
    videos: dict[str, Clip]
    remarks: str | None  # NVIDIA's datasets keep the instruction here


class Layout(NamedTuple):
    episodes: list[Entry]
    tasks: dict[int, str]
    files: list[str]  # that these were read from


def read_layout(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    version = info["codebase_version"]
    require(version in READERS, f"it is LeRobot {version}, and Octap reads {', '.join(READERS)}")
    _require_kinds(info, {"total_episodes": int}, "info.json")
    layout = READERS[version](root, info, videos)
    listed, total = len(layout.episodes), info["total_episodes"]
    require(listed or total, "it has no episodes")
    require(listed == total, f"it lists {listed} episodes, and info.json says {total}")
    require(len({e.number for e in layout.episodes}) == listed, "it lists an episode twice")
    return layout


def _version_2(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    files = ["meta/tasks.jsonl", "meta/episodes.jsonl"]
    tasks = _lines(root, files[0], {"task_index": int, "task": str})
    listed = _lines(root, files[1], {"episode_index": int, "length": int})
    _require_kinds(info, {"chunks_size": int}, "info.json")
    episodes = []
    for row in listed:
        number = row["episode_index"]
        place = {"episode_index": number, "episode_chunk": number // info["chunks_size"]}
        own = {key: Clip(info["video_path"].format(video_key=key, **place)) for key in videos}
        table = info["data_path"].format(**place)
        episodes.append(Entry(number, row["length"], table, own, row.get("remarks")))
    return Layout(episodes, _by_number((row["task_index"], row["task"]) for row in tasks), files)


def _lines(root: Path, name: str, kinds: dict[str, type]) -> list[dict[str, Any]]:
    require((root / name).is_file(), f"{name} is missing")
    rows = read_lines(root / name)
    for number, row in enumerate(rows, 1):
        _require_kinds(row, kinds, f"entry {number} of {name}")
    return rows


def _require_kinds(row: Any, kinds: dict[str, type], where: str) -> None:
    for key, kind in kinds.items():
        fits = isinstance(row, dict) and isinstance(row.get(key), kind)
        require(fits, f"{where} must have {key}, as {'text' if kind is str else 'a whole number'}")


def _by_number(tasks: Iterable[tuple[int, str]]) -> dict[int, str]:
    found: dict[int, str] = {}
    for number, text in tasks:
        require(found.setdefault(number, text) == text, f"it gives task {number} two instructions")
    return found


def _version_3(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    lists = sorted(str(path.relative_to(root)) for path in root.glob("meta/episodes/*/*.parquet"))
    episodes = []
    for name in lists:
        columns = [c for c in pq.read_schema(root / name).names if not c.startswith("stats/")]
        for row in pq.read_table(root / name, columns=columns).to_pylist():
            own = {key: _clip(row, info, key) for key in videos}
            table = info["data_path"].format(**_place(row, "data"))
            episodes.append(
                Entry(row["episode_index"], row["length"], table, own, row.get("remarks"))
            )
    require((root / "meta/tasks.parquet").is_file(), "meta/tasks.parquet is missing")
    tasks = pq.read_table(root / "meta/tasks.parquet").to_pydict()
    texts = tasks.get("task") or tasks["__index_level_0__"]  # early writers left it unnamed
    by_number = _by_number(zip(tasks["task_index"], texts, strict=True))
    return Layout(episodes, by_number, ["meta/tasks.parquet", *lists])


def _clip(row: dict[str, Any], info: dict[str, Any], key: str) -> Clip:
    first, end = (round(row[f"videos/{key}/{e}_timestamp"] * info["fps"]) for e in ("from", "to"))
    file = info["video_path"].format(video_key=key, **_place(row, f"videos/{key}"))
    return Clip(file, first, end - first)


def _place(row: dict[str, Any], kind: str) -> dict[str, int]:
    return {name: row[f"{kind}/{name}"] for name in ("chunk_index", "file_index")}


READERS = {"v2.0": _version_2, "v2.1": _version_2, "v3.0": _version_3}
