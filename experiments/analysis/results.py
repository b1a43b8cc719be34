"""Everything that a report reads from a folder."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from experiments.analysis.conditions import Condition
from experiments.analysis.derived.learning import Curve, SnapshotScores
from experiments.analysis.score_table import ScoreTable
from experiments.analysis.scores import Score
from experiments.analysis.videos import VideoIndex
from experiments.runs.probe import PROBE, Probe
from experiments.runs.records import RECORDS, SNAPSHOT, find_records, is_cut, stream_records
from experiments.runs.run import UNREAD, Run, find_runs
from experiments.runs.study import Study, read_study
from octap.console import say
from octap.errors import OctapError, require


@dataclass
class Results:
    folder: Path
    study: Study | None
    scores: list[Score]
    runs: dict[Path, Run]
    videos: VideoIndex
    cut: list[Path]  # files outside any run that end within a record, and so may have lost a seed
    curves: list[Curve]
    probes: dict[Condition, dict[int, Probe]]  # by seed

    @classmethod
    def read(cls, folder: Path) -> "Results":
        study, table, videos = read_study(folder), ScoreTable(), VideoIndex()
        snapshots = SnapshotScores()
        for file in (files := find_records(folder)):
            table.add(videos.watch(snapshots.divert(stream_records(file), file), file), file)
        require(
            (scores := table.scores()) or study,
            f"there are no episode records under {folder}; `octap eval` writes them",
        )
        runs = {place: Run.read(place) for place in find_runs(folder)}
        loose = (f for f in files if f.name == RECORDS and runs.keys().isdisjoint(f.parents))
        cut = [f for f in loose if is_cut(f) and not _is_of_a_snapshot(f.relative_to(folder))]
        return cls(
            folder, study, scores, runs, videos, cut, snapshots.curves(scores), _probes(files)
        )

    def name(self, run: Path) -> str:
        return (
            self.folder.resolve().name if run == self.folder else str(run.relative_to(self.folder))
        )

    def scores_in(self, run: Path) -> list[Score]:
        return self._by_folder.get(run.resolve(), [])

    def runs_of(self, condition: Condition) -> list[Run]:
        return [run for run in self.runs.values() if trained(run).trained == condition.trained]

    def begun_seeds(self, condition: Condition) -> set[int]:
        """Those of its runs, and of the folders beside them that a sweep made for other seeds."""
        seeds = set()
        for place, run in self.runs.items():
            own = trained(run)
            if run.contents["data.root"].endswith(UNREAD) and not self.scores_in(place):
                # It stopped before its dataset's digest had taken the place of a stamp.
                own = replace(
                    own, settings=own.settings | {"data": condition.settings.get("data", "")}
                )
            if own.trained == condition.trained:
                seeds.add(seed := run.settings["seed"])
                before, named, after = place.name.partition(f"seed={seed}")
                like = re.compile(rf"{re.escape(before)}seed=(\d+){re.escape(after)}")
                for other in place.parent.iterdir() if named and place != self.folder else ():
                    if (found := like.fullmatch(other.name)) and other not in self.runs:
                        seeds.add(int(found[1]))
        return seeds

    def unevaluated(self) -> list[str]:
        return [self.name(place) for place in self.runs if not self.scores_in(place)]

    @cached_property
    def _by_folder(self) -> dict[Path, list[Score]]:
        found, resolved = defaultdict(list), dict[Path, Path]()
        for score in self.scores:
            places = {p for file in score.origin.files for p in file.parents}
            for place in places:
                if place not in resolved:
                    resolved[place] = place.resolve()
                found[resolved[place]].append(score)
        return found


def _probes(records: list[Path]) -> dict[Condition, dict[int, Probe]]:
    """Each lies beside its evaluation's records, or above their shards."""
    found: dict[Condition, dict[int, Probe]] = defaultdict(dict)
    homes = (f.parents[1] if f.parent.match("shard-*") else f.parent for f in records)
    for file in filter(Path.is_file, dict.fromkeys(home / PROBE for home in homes)):
        try:
            probe = Probe.read(file)
            found[Condition.of(probe.about)][probe.about["seed"]] = probe
        except OctapError as error:  # no reason to withhold the scores
            say(f"Leaving out a figure: {error}")
    return found


def _is_of_a_snapshot(file: Path) -> bool:
    """By its folder, since an empty file has no record to say so."""
    return any(part.startswith(f"{SNAPSHOT}=") for part in file.parts)


def trained(run: Run) -> Condition:
    names = {key: run.settings[f"{key}.name"] for key in ("benchmark", "backbone")}
    return Condition.of(names | {"variant": run.variant, "settings": run.changes})
