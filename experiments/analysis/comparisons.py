"""Which gaps between conditions are significant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import nan

from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import LEVEL, Estimate, holm, welch
from experiments.runs.study import Study

INCOMPLETE = "incomplete"
OTHER_EPISODES = "different episode lists"

type Pair = tuple[Row, Row]


@dataclass(frozen=True)
class Comparison:
    a: Row
    b: Row
    split: str
    gap: Estimate | None = None  # `a` less `b`
    p_value: float | None = None
    p_holm: float | None = None
    untested: str = ""  # why there is no verdict

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL

    @property
    def verdict(self) -> str:
        if self.untested:
            return f"no verdict: {self.untested}"
        return "significant" if self.significant else "not significant"


def choose_pairs(section: Section, study: Study | None, reference: str | None) -> list[Pair]:
    rows = [row for row in section.rows if row.planned or not study]
    if reference is not None:
        references = [row for row in rows if row.condition.backbone == reference]
        if not references:  # it is one of a study's conditions, or of another benchmark
            return [(a, b) for a in rows for b in rows if b.name == reference and a is not b]
        return [
            (row, other)
            for row in rows
            for other in references
            if row.condition.backbone != reference
            and (len(references) == 1 or other.condition.variant == row.condition.variant)
        ]
    if study and study.pairs is not None:
        named = {row.name: row for row in rows}
        return [(named[a], named[b]) for a, b in dict.fromkeys(study.pairs) if a in named]
    return list(combinations(rows, 2))


def compare(section: Section, pairs: Sequence[Pair]) -> list[Comparison]:
    """Each split's comparisons are one family for Holm's correction."""
    done = []
    for split in section.splits:
        family = [_test(a, b, split) for a, b in pairs if split in a.scores and split in b.scores]
        p_values = [each.p_value for each in family if each.p_value is not None]
        # Unfinished comparisons count, or a study would be judged more leniently while it ran.
        pending = [1.0 for each in family if each.untested == INCOMPLETE]
        adjusted = iter(holm(p_values + pending))
        done += [each if each.untested else replace(each, p_holm=next(adjusted)) for each in family]
    return done


def _test(a: Row, b: Row, split: str) -> Comparison:
    first, second = a.scores[split], b.scores[split]
    if not (first.sample and second.sample):
        return Comparison(a, b, split, untested=INCOMPLETE)
    if first.episode_list != second.episode_list:
        return Comparison(a, b, split, untested=OTHER_EPISODES)
    if tested := welch(first.sample, second.sample):
        return Comparison(a, b, split, *tested)
    gap = Estimate(first.sample.mean - second.sample.mean, nan, nan)
    single = min(len(first.seeds), len(second.seeds)) == 1
    return Comparison(a, b, split, gap, untested="one seed" if single else "identical seeds")
