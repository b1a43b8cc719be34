"""Learning curves: the scores of the policies that runs kept on their way, and then the final."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from experiments.analysis.conditions import Condition
from experiments.analysis.score_table import ScoreTable
from experiments.analysis.scores import Score
from experiments.runs.records import FINAL_UPDATE, SNAPSHOT, Record
from octap.errors import require


@dataclass
class Curve:
    final: Score
    updates: int  # of the final policy
    points: dict[int, Score] = field(default_factory=dict)  # by update, in order, with the final
    left_out: list[int] = field(default_factory=list)  # incomplete, or unlike the final
    due: int = 0  # seeds that its condition should have

    def has_mean(self, update: int) -> bool:
        """A mean over other seeds than the rest would bend the curve, or differ from the table."""
        return len(self.points[update].seeds) >= max(len(self.final.seeds), self.due)


class SnapshotScores:
    def __init__(self) -> None:
        self.tables: dict[int, ScoreTable] = defaultdict(ScoreTable)  # by update
        self.ends: dict[Condition, int] = {}

    def divert(self, records: Iterable[Record], file: Path) -> Iterator[Record]:
        """Passes on only the records of final policies, so that no other reaches a table."""
        for update, group in groupby(records, lambda record: record.get(SNAPSHOT)):
            if update is None:
                yield from group
            else:
                self.tables[update].add((self._noted(record, file) for record in group), file)

    def _noted(self, record: Record, file: Path) -> Record:
        condition, end = Condition.of(record), record[FINAL_UPDATE]
        require(
            self.ends.setdefault(condition, end) == end,
            f"runs of {condition.name} differ in their {FINAL_UPDATE}; see {file}",
        )
        return record

    def curves(self, finals: Sequence[Score]) -> list[Curve]:
        def key(score: Score) -> object:
            return score.condition, score.split.removesuffix(f"_v{score.revision}"), score.revision

        curves = {
            (key(final), final.metric): Curve(final, self.ends[final.condition])
            for final in finals
            if final.condition in self.ends
        }
        for update in sorted(self.tables):
            for score in self.tables[update].scores():
                if not (curve := curves.get((key(score), score.metric))):
                    continue
                if _is_alike(score, curve.final):
                    curve.points[update] = score
                else:
                    curve.left_out.append(update)
        return [
            replace(each, points=each.points | {each.updates: each.final} if each.points else {})
            for each in curves.values()
            if each.points or each.left_out
        ]


def _is_alike(score: Score, final: Score) -> bool:
    """Whole, and of the same runs on the same episodes."""
    return (
        bool(score.sample and final.sample)
        and score.episode_list == final.episode_list
        and score.origin.shared == final.origin.shared
        and {*score.seeds} <= {*final.seeds}
    )
