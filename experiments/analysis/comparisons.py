"""Which gaps between conditions are significant."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import nan

from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import LEVEL, Estimate, holm, pool, welch
from experiments.runs.study import EVERY, Study

INCOMPLETE = "incomplete"
OTHER_EPISODES = "different episode lists"
LOST_SEEDS = "seeds are missing"
CUT = "a records file is cut off"
SAME_WEIGHTS = "seeds with identical weights"
UNLIKE = "the runs differ in more than is compared"
SECONDARY = "not a primary comparison"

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
    """Evaluations that differ in length alone share episodes, so they are never rivals.

    Two conditions meet once: where most of their seeds and splits can, and then on most episodes.
    """

    def support(pair: Pair) -> tuple[int, int]:
        a, b = pair
        met = [(a.scores[s], b.scores[s]) for s in a.scores if comparable(a, b, s)]
        return sum(min(len(x.seeds), len(y.seeds)) for x, y in met), sum(x.planned for x, _ in met)

    pairs = _candidates(section, study, reference)
    if study:  # its rows are the ones that it planned
        return pairs
    meetings = defaultdict(list)
    for pair in pairs:
        meetings[frozenset(row.condition.at_any_length for row in pair)].append(pair)
    return [max(each, key=support) for sides, each in meetings.items() if len(sides) == 2]


def _candidates(section: Section, study: Study | None, reference: str | None) -> list[Pair]:
    rows = [row for row in section.rows if row.planned or not study]
    if reference is not None:
        references = [row for row in rows if row.condition.backbone == reference]
        if not references:  # it is one of a study's conditions, or of another benchmark
            return [(a, b) for a in rows for b in rows if b.key == reference and a is not b]
        return [
            (row, other)
            for row in rows
            for other in references
            if row.condition.backbone != reference
            and (len(references) == 1 or other.condition.variant == row.condition.variant)
        ]
    if study and study.pairs is not None:
        named = {row.key: row for row in rows}
        return [(named[a], named[b]) for a, b in dict.fromkeys(study.pairs) if a in named]
    return list(combinations(rows, 2))


def compare(
    section: Section, pairs: Sequence[Pair], study: Study | None, unfit: Mapping[Pair, str]
) -> list[Comparison]:
    """All splits are one family for Holm's correction. `unfit` pairs get no verdict, and why."""
    family = [
        _test(a, b, split, unfit.get((a, b)) or _secondary(a, b, split, study))
        for split in section.splits
        for a, b in pairs
        if split in a.scores and split in b.scores
    ]
    # What may yet be tested counts, or a study would be judged more leniently while it ran.
    pending = (INCOMPLETE, LOST_SEEDS, CUT, SAME_WEIGHTS, *[UNLIKE] * bool(study))
    p_values = [each.p_value for each in family if each.p_value is not None]
    waiting = [
        1.0
        for each in family
        if each.untested in pending and not _secondary(each.a, each.b, each.split, study)
    ]
    adjusted = iter(holm(p_values + waiting))
    return [each if each.untested else replace(each, p_holm=next(adjusted)) for each in family]


def pool_variances(section: Section, pairs: Sequence[Pair]) -> None:
    """Puts the floor that compared conditions share under each one's scores."""
    compared = [
        {
            row: sample
            for a, b in pairs
            if comparable(a, b, split)
            for row in (a, b)
            if (sample := row.scores[split].sample)
        }
        for split in section.splits
    ]
    count = sum(comparable(a, b, split) for a, b in pairs for split in section.splits)
    pooled = pool([list(rows.values()) for rows in compared], count)
    for split, rows, samples in zip(section.splits, compared, pooled, strict=True):
        for row, sample in zip(rows, samples, strict=True):
            row.scores[split] = replace(row.scores[split], sample=sample)


def comparable(a: Row, b: Row, split: str) -> bool:
    scored = a.estimate(split) and b.estimate(split)
    return bool(scored) and a.scores[split].episode_list == b.scores[split].episode_list


def _secondary(a: Row, b: Row, split: str, study: Study | None) -> str:
    if not study or study.primary is None:
        return ""
    splits = {own for *pair, own in study.primary if {*pair} == {a.key, b.key}}
    return "" if {EVERY, split} & splits else SECONDARY


def _has_hole(*sides: Sequence[int]) -> bool:
    """Whether one side has only some of the other's seeds, and not just its first ones."""
    fewer, more = sorted(map(sorted, sides), key=len)
    return {*fewer} < {*more} and fewer != more[: len(fewer)]


def _test(a: Row, b: Row, split: str, unfit: str) -> Comparison:
    first, second = a.scores[split], b.scores[split]
    if not (first.sample and second.sample):
        return Comparison(a, b, split, untested=INCOMPLETE)
    if first.episode_list != second.episode_list:
        return Comparison(a, b, split, untested=OTHER_EPISODES)
    gap = Estimate(first.sample.mean - second.sample.mean, nan, nan)
    if a.lost_seeds(split) or b.lost_seeds(split) or _has_hole(first.seeds, second.seeds):
        return Comparison(a, b, split, gap, untested=LOST_SEEDS)
    if first.repeats_weights or second.repeats_weights:
        return Comparison(a, b, split, gap, untested=SAME_WEIGHTS)
    if not (tested := welch(first.sample, second.sample)):
        single = min(len(first.seeds), len(second.seeds)) == 1
        return Comparison(a, b, split, gap, untested="one seed" if single else "identical seeds")
    if unfit:
        return Comparison(a, b, split, tested[0] if unfit == SECONDARY else gap, untested=unfit)
    return Comparison(a, b, split, *tested)
