"""Chooses the episodes to show, and copies their videos beside the page."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from experiments.analysis.conditions import Condition, plain
from experiments.runs.records import Record
from octap.formats import digest

TASKS = 2  # shown of each condition, split and outcome: a browser cannot hold thousands of videos


@dataclass(frozen=True)
class Clip:
    record: Record
    video: Path

    @property
    def address(self) -> str:
        return f"videos/{digest(self.record)[:16]}.mp4"

    def copy(self, report: Path) -> None:
        (report / "videos").mkdir(exist_ok=True)
        shutil.copyfile(self.video, report / self.address)


class VideoIndex:
    def __init__(self) -> None:
        self.found: dict[tuple[Condition, str, bool], dict[str, Clip]] = defaultdict(dict)

    def watch(self, records: Iterable[Record], file: Path) -> Iterator[Record]:
        """Passes the records on, and keeps the first recorded ones."""
        folder = file.parent.resolve()
        for record in records:
            if record.get("video") and record.get("success") is not None:
                self._offer(record, folder)
            yield record

    def clips(self, condition: Condition, split: str, success: bool) -> list[Clip]:
        return list(self.found.get((condition, split, success), {}).values())

    def _offer(self, record: Record, folder: Path) -> None:
        kept = self.found[Condition.of(record), plain(record["split"]), bool(record["success"])]
        if len(kept) < TASKS and record["task"] not in kept:
            video = (folder / str(record["video"])).resolve()
            # Records may come from elsewhere, and must not pull other files into a shared page.
            if video.is_relative_to(folder) and video.suffix == ".mp4" and video.is_file():
                kept[record["task"]] = Clip(record, video)
