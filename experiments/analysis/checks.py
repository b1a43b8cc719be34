"""What a reader must know before trusting a section: what is missing, and what is not alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from experiments.analysis import paper, scope
from experiments.analysis.comparisons import (
    CUT,
    UNLIKE,
    Comparison,
    Pair,
    choose_pairs,
    comparable,
    compare,
    pool_variances,
)
from experiments.analysis.conditions import listing, under
from experiments.analysis.results import Results
from experiments.analysis.sections import Row, Section
from experiments.config.settings import completed
from experiments.runs.run import CONTENTS
from experiments.runs.study import Study
from octap.formats import digest

DATASET, SUBSET, FILES = (CONTENTS[key] for key in ("data.root", "episodes", "backbone"))

# Varying the key changes these with it.
FOLLOWS = {
    # How a backbone is tapped and trained is not part of which one it is.
    "backbone": (FILES, *(f"backbone.{key}" for key in
                          ("name", "family", "model", "text_model", "processor", "init"))),
    "backbone.model": (FILES,),
    "backbone.text_model": (FILES,),
    "policy": ("train",),
    "benchmark": (DATASET, SUBSET),
    "data": (DATASET, SUBSET),
    "data.root": (DATASET, SUBSET),
    "data.percent": (SUBSET,),
    "train.precision": ("precision",),
    "eval.precision": ("precision",),
}  # fmt: skip

type Facts = dict[str, str]
type Differences = dict[Pair, dict[str, tuple[str, str]]]


def differences(pairs: Sequence[Pair], study: Study | None) -> Differences:
    """For each pair that has any, the two values of what differs and was not meant to."""
    found: Differences = {}
    pairs = [(a, b) for a, b in pairs if any(map(partial(comparable, a, b), a.scores))]
    rows = {row for pair in pairs for row in pair}
    recorded, stored = {row: _recorded(row) for row in rows}, {row: _stored(row) for row in rows}
    for a, b in pairs:
        # A variant is all that is known of the settings of results from elsewhere.
        first, second = (
            (stored[row] if a.runs and b.runs else _spelled(row))
            | {key: _both(recorded[row][key]) for key in recorded[a].keys() & recorded[b].keys()}
            for row in (a, b)
        )
        # A release of Octap that changed a result would change a digest too.
        meant = [*_meant(a, b, study), "the version of octap"]
        unmeant = {
            key: (first.get(key, "unset"), second.get(key, "unset"))
            for key in sorted(first.keys() | second.keys())
            if first.get(key) != second.get(key) and not under(key, *meant)
        }
        found |= {(a, b): unmeant} if unmeant else {}
    return found


def _warnings(section: Section, unlike: Differences) -> Iterator[str]:
    for row in section.rows:
        yield from _about(row)
    if section.shorter:
        names = listing((each.name for each in section.shorter), between="; ")
        yield f"Left out, since the same runs were also scored on more episodes: {names}."
    for name, curves in section.curves.items():
        if updates := sorted({update for each in curves.values() for update in each.left_out}):
            yield (
                f"The learning curve of {name} leaves out some splits of update "
                f"{listing(updates)}, which are incomplete or unlike the final policy's."
            )
    for rate in (0, 100):
        if flat := [split for split in section.splits if _all_score(section, split, rate)]:
            yield f"On {', '.join(flat)}, every run scored {rate}%, which tells none of them apart."
    values: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for pair, keys in unlike.items():
        for key, both in keys.items():
            for row, value in zip(pair, both, strict=True):
                values[key][value][row.name] = None
    for key, sides in values.items():
        each = "; ".join(f"{value} for {listing(names)}" for value, names in sides.items())
        yield f"Compared runs also differ in {key}: {each}."
    for groups, splits in _episode_lists(section).items():
        each = "; ".join(f"one for {listing(names)}" for names in groups)
        yield f"On {', '.join(splits)}, the episode lists differ and are not compared: {each}."


def _about(row: Row) -> Iterator[str]:
    lacks = defaultdict(list)
    for split, score in row.scores.items():
        if score.missing:
            lacks["; ".join(score.missing)].append(split)
    for lack, splits in lacks.items():
        yield f"{row.name} is incomplete on {', '.join(splits)}, so not scored: {lack}."
    scored = [score for score in row.scores.values() if score.sample]
    seeds = {seed for score in scored for seed in score.seeds}
    for score in scored:
        if absent := row.lost_seeds(score.split):
            yield f"{row.name} has no records of seed {listing(absent)} on {score.split}."
    if row.planned and len(seeds) > len(row.planned.runs):
        listed = len(row.planned.runs)
        yield f"{row.name} is scored on {len(seeds)} seeds; the study lists {listed}."
    if any(score.repeats_weights for score in scored):
        yield f"Seeds of {row.name} have the same weights, so they are not independent runs."
    if len({digest(run.embodiment) for run in row.runs if run.embodiment}) > 1:
        yield f"The runs of {row.name} differ in the layout of their cameras, state or action."
    for key, values in _recorded(row).items():
        if len(values) > 1:
            yield f"The results of {row.name} differ in {key}: {_both(values)}."


def _all_score(section: Section, split: str, rate: float) -> bool:
    found = {row: each.value for row in section.rows if (each := row.estimate(split))}
    rivals = {row.condition.at_any_length for row in found}
    return section.metric.is_rate and len(rivals) > 1 and {*found.values()} == {rate}


def _episode_lists(section: Section) -> dict[tuple[tuple[str, ...], ...], list[str]]:
    """The ways in which episode lists divide the rows, each with its splits."""
    found = defaultdict(list)
    compared = [row for row in section.rows if row.planned] or section.rows
    for split in section.splits:
        groups = defaultdict(list)
        for row in compared:
            if row.estimate(split):
                groups[row.scores[split].episode_list].append(row.name)
        if len(groups) > 1:
            found[tuple(map(tuple, groups.values()))].append(split)
    return found


def _meant(a: Row, b: Row, study: Study | None) -> list[str]:
    """The keys and groups that a comparison is about."""
    if study and a.planned and b.planned:
        keys = [
            key
            for key in study.varies
            if a.planned.settings.get(key) != b.planned.settings.get(key)
        ]
    elif a.condition.backbone != b.condition.backbone:
        keys = ["backbone"]
    else:
        keys = [key for key, _ in a.settings.items() ^ b.settings.items()]
    following = [
        follower
        for key in keys
        for leader, followers in FOLLOWS.items()
        if key == leader or (leader not in ("backbone", "policy", "data") and under(key, leader))
        for follower in followers
    ]
    return [key for key in keys if key not in ("backbone", "data")] + following


def _recorded(row: Row) -> dict[str, set[str]]:
    """Precision and versions, from the records and the runs."""
    seen: dict[str, set[str]] = defaultdict(set)
    for score in row.scores.values():
        for key, values in score.origin.facts.items():
            seen[key] |= values
    for run in row.runs:
        for name, version in run.versions.items():
            seen[f"the version of {name}"].add(version)
    return seen


def _both(values: set[str]) -> str:
    return " and ".join(sorted(values))


def _stored(row: Row) -> Facts:
    facts = row.condition.evaluation
    for run in row.runs[:1]:  # pooled runs have one digest of all this
        settings = completed(run.settings)
        facts |= {key: str(value) for key, value in settings.items() if value is not None}
        facts |= {CONTENTS.get(key, key): value[:8] for key, value in run.contents.items()}
    # What was asked for matters less than the precision that it gave, which is recorded.
    return {
        k: v for k, v in facts.items() if k not in ("seed", "train.precision", "eval.precision")
    }


def _spelled(row: Row) -> Facts:
    return {DATASET if key == "data" else key: v for key, v in row.condition.settings.items()}


@dataclass
class Analysis:
    section: Section
    comparisons: list[Comparison]
    unlike: Differences
    warnings: list[str]


def analyse(section: Section, results: Results, reference: str | None) -> Analysis:
    study, pairs = results.study, choose_pairs(section, results.study, reference)
    # Choosing a reference afterwards shows fewer gaps, and does not make their verdicts easier.
    shown = set(map(frozenset, pairs))
    declared = choose_pairs(section, study, None) if study else []
    family = pairs + [pair for pair in declared if frozenset(pair) not in shown]
    pool_variances(section, family)
    unlike = differences(family, study)
    unfit = dict.fromkeys(family, CUT) if results.cut else dict.fromkeys(unlike, UNLIKE)
    comparisons = [
        c for c in compare(section, family, study, unfit) if frozenset((c.a, c.b)) in shown
    ]
    warnings = [f"{file} is empty or cut off, and may have lost a seed." for file in results.cut]
    warnings += _warnings(section, unlike)
    tested = (c for c in comparisons if not c.untested)
    counts = {r.name: len(r.scores[c.split].seeds) for c in tested for r in (c.a, c.b)}
    if len(set(counts.values())) > 1:
        each = listing(f"{count} for {name}" for name, count in counts.items())
        warnings.append(f"The numbers of seeds differ ({each}); check that no run was lost.")
    paired = {row for pair in pairs for row in pair}
    alone = [row.name for row in section.rows if row not in paired and (row.planned or not study)]
    if reference is not None and alone:
        warnings.append(f"With reference={reference}, nothing is compared with {listing(alone)}.")
    caveat = scope.caveat(section.rows)
    if caveat and paper.reported(section.benchmark):  # which readers will compare with
        warnings.insert(0, caveat)
    return Analysis(section, comparisons, unlike, warnings)
