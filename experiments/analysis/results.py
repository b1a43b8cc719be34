"""Everything that a report reads from a folder."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from experiments.analysis.conditions import Condition, plain
from experiments.analysis.score_table import ScoreTable, held_out_scores
from experiments.analysis.scores import Score
from experiments.analysis.videos import VideoIndex
from experiments.runs.records import HELD_OUT, find_records, stream_records
from experiments.runs.run import Run, find_runs
from experiments.runs.study import Study, read_study
from experiments.runtime.files import find_files
from octap.errors import require


@dataclass
class Results:
    folder: Path
    study: Study | None
    successes: list[Score]
    errors: list[Score]  # on held-out episodes
    runs: dict[Path, Run]
    videos: VideoIndex

    @classmethod
    def read(cls, folder: Path) -> "Results":
        study, table, videos = read_study(folder), ScoreTable(), VideoIndex()
        for file in find_records(folder):
            table.add(videos.watch(stream_records(file), file), file)
        successes, errors = table.scores(), held_out_scores(find_files(folder, HELD_OUT))
        require(
            successes or errors or study,
            f"there are no episode records under {folder}; `octap eval` writes them",
        )
        runs = {place: Run.read(place) for place in find_runs(folder)}
        return cls(folder, study, successes, errors, runs, videos)

    def name(self, run: Path) -> str:
        return (
            self.folder.resolve().name if run == self.folder else str(run.relative_to(self.folder))
        )

    def scores_in(self, run: Path) -> list[Score]:
        return self._by_folder.get(run.resolve(), [])

    def runs_of(self, condition: Condition) -> list[Run]:
        return [run for run in self.runs.values() if trained(run) == condition.trained]

    def unevaluated(self) -> list[str]:
        return [self.name(place) for place in self.runs if not self.scores_in(place)]

    @cached_property
    def _by_folder(self) -> dict[Path, list[Score]]:
        found, resolved = defaultdict(list), dict[Path, Path]()
        for score in (*self.successes, *self.errors):
            places = {p for file in score.origin.files for p in file.parents}
            for place in places:
                if place not in resolved:
                    resolved[place] = place.resolve()
                found[resolved[place]].append(score)
        return found


def trained(run: Run) -> Condition:
    names = run.settings["benchmark.name"], run.settings["backbone.name"], run.variant
    return Condition(*map(plain, names))
