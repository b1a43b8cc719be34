"""Where each version of the LeRobot format keeps an episode."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from math import inf
from pathlib import Path
from string import Formatter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from envs.readers.damage import reading
from envs.readers.lerobot_clips import Clip
from envs.readers.parquet import episodes_in
from octap.errors import naming, require
from octap.formats import read_lines

FAULTS = (
    OSError,
    ValueError,
    ArithmeticError,
    LookupError,
    TypeError,
    AttributeError,
    pa.ArrowException,
)
RUNS_ON = 1.4  # times its rows' length. If every episode's video is so long, it is no accident.


class Entry(NamedTuple):
    number: int
    length: int
    table: Path
    videos: dict[str, Clip]
    remarks: str | None  # NVIDIA's datasets keep the instruction here
    tasks: Any  # as the episode list has them


class Layout(NamedTuple):
    episodes: list[Entry]
    tasks: dict[int, str]
    files: list[str]  # that these were read from, named from the dataset's root


def read_layout(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    paths = dict.fromkeys(["data_path", *["video_path"] * bool(videos)], str)
    _require_kinds(info, {"codebase_version": str, "total_episodes": int} | paths, "info.json")
    version, fps = info["codebase_version"], info.get("fps")
    require(version in READERS, f"it is LeRobot {version}, and Octap reads {', '.join(READERS)}")
    untimed = fps is None and not (videos and version == "v3.0")
    require(untimed or (_is_amount(fps) and fps), "info.json must have fps, as a number above 0")
    layout = READERS[version](root, info, videos)
    listed, total = len(layout.episodes), info["total_episodes"]
    require(listed or total, "it has no episodes")
    where = "meta/episodes" + ".jsonl" * (version != "v3.0")
    require(listed == total, f"{where} lists {listed} episodes, and info.json says {total}")
    require(len({e.number for e in layout.episodes}) == listed, f"{where} lists an episode twice")
    return layout


def _version_2(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    files = ["meta/tasks.jsonl", "meta/episodes.jsonl"]
    tasks = _lines(root, files[0], {"task_index": int, "task": str})
    listed = _lines(root, files[1], {"episode_index": int, "length": int})
    _require_kinds(info, {"chunks_size": int}, "info.json")
    episodes = []
    for row in listed:
        with naming("info.json's chunks_size, data_path or video_path is wrong", FAULTS):
            number = row["episode_index"]
            place = {"episode_index": number, "episode_chunk": number // info["chunks_size"]}
            own = {k: Clip(root / info["video_path"].format(video_key=k, **place)) for k in videos}
            episodes.append(_entry(row, root / info["data_path"].format(**place), own))
    return Layout(episodes, _by_number((row["task_index"], row["task"]) for row in tasks), files)


def _entry(row: dict[str, Any], table: Path, videos: dict[str, Clip]) -> Entry:
    number, length = _whole(row, "episode_index"), _whole(row, "length")
    return Entry(number, length, table, videos, row.get("remarks"), row.get("tasks"))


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
        require(
            found.setdefault(number, text) == text,
            f"the task list gives task {number} two instructions",
        )
    return found


def _version_3(root: Path, info: dict[str, Any], videos: list[str]) -> Layout:
    lists = sorted(str(p.relative_to(root)) for p in root.glob("meta/episodes/*/[!.]*.parquet"))
    episodes = []
    for name in lists:
        with naming(name, FAULTS):
            columns = [
                c
                for c in pq.read_schema(root.absolute() / name).names
                if not c.startswith("stats/")
            ]
            rows = pq.read_table(root.absolute() / name, columns=columns).to_pylist()
        for row in rows:
            with naming(f"episode {row.get('episode_index')} in {name}", FAULTS):
                own = {key: _clip(root, row, info, key) for key in videos}
                table = root / info["data_path"].format(**_place(row, "data"))
                episodes.append(_entry(row, table, own))
    for key in videos:
        _share_videos(episodes, key, info["fps"])
    require((root / "meta/tasks.parquet").is_file(), "meta/tasks.parquet is missing")
    with naming("meta/tasks.parquet", FAULTS):
        tasks = pq.read_table(root.absolute() / "meta/tasks.parquet").to_pydict()
        texts = tasks.get("__index_level_0__")  # early writers left it unnamed
        texts = tasks["task"] if "task" in tasks or texts is None else texts
        by_number = _by_number(zip(tasks["task_index"], texts, strict=True))
    return Layout(_with_rows(root, info, episodes), by_number, ["meta/tasks.parquet", *lists])


def _clip(root: Path, row: dict[str, Any], info: dict[str, Any], key: str) -> Clip:
    with naming(f"it has no video for {key}", FAULTS):
        file = root / info["video_path"].format(video_key=key, **_place(row, f"videos/{key}"))
        times = [row[f"videos/{key}/{end}_timestamp"] for end in ("from", "to")]
        require(all(map(_is_amount, times)), f"it runs from {times[0]} to {times[1]}")
    return Clip(file, *times)


def _share_videos(episodes: list[Entry], key: str, fps: float) -> None:
    """Tells each of a camera's clips what only the others show."""
    clips, sharing, rare = [entry.videos[key] for entry in episodes], defaultdict(list), False
    for entry, clip in zip(episodes, clips, strict=True):
        sharing[clip.file].append((clip.start, end := clip.end or 0, entry.number))
        rare |= (end - clip.start) * fps < RUNS_ON * entry.length
    for file, parts in sharing.items():
        parts.sort()
        for (start, end, one), (later, _, other) in pairwise(parts):
            apart = later > max(start, end - 1.5 / fps)  # one's closing frame may be the next's
            require(apart, f"meta/episodes gives episodes {one} and {other} one part of {file}")
    for entry, clip in zip(episodes, clips, strict=True):
        entry.videos[key] = replace(clip, last_end=sharing[clip.file][-1][1], may_run_on=rare)


def _with_rows(root: Path, info: dict[str, Any], episodes: list[Entry]) -> list[Entry]:
    """lerobot finds rows by their episode_index, so a stale data/file_index goes unnoticed."""

    @cache
    def held(table: Path) -> set[int]:
        with reading(str(table), FAULTS, [table]):
            return episodes_in(table) if table.exists() else set()

    if all(entry.number in held(entry.table) for entry in episodes):
        return episodes
    parts = Formatter().parse(info["data_path"])
    tables = list(root.glob("".join(text + "[0-9]*" * bool(field) for text, field, *_ in parts)))
    homes = ([table for table in tables if entry.number in held(table)] for entry in episodes)
    return [
        entry._replace(table=home[0]) if len(home) == 1 else entry
        for entry, home in zip(episodes, homes, strict=True)
    ]


def _place(row: dict[str, Any], kind: str) -> dict[str, int]:
    return {name: _whole(row, f"{kind}/{name}") for name in ("chunk_index", "file_index")}


def _whole(row: dict[str, Any], key: str) -> int:
    """pandas makes floats of a column that ever had a gap."""
    require(_is_amount(row[key]) and row[key] % 1 == 0, f"its {key} is {row[key]!r}")
    return int(row[key])


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < inf


READERS = {"v2.0": _version_2, "v2.1": _version_2, "v3.0": _version_3}
