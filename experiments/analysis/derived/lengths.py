"""Runs that were scored on fewer episodes and on more: one result, and not two conditions."""

from collections.abc import Collection, Mapping

from experiments.analysis.conditions import Condition
from experiments.analysis.scores import Score

type Scores = Mapping[str, Score]  # by split


def superseded(
    found: Mapping[Condition, Scores], planned: Collection[Condition]
) -> list[Condition]:
    """Those that a longer evaluation covers, less any that a study or a comparison needs."""
    bases = {condition: condition.at_any_length for condition in found}
    covered = [
        short
        for short in found
        if short not in planned
        and any(
            bases[long] == bases[short] and _covers(found[long], found[short]) for long in found
        )
    ]
    # A study compares only what it planned.
    rivals = [] if planned else [condition for condition in found if condition not in covered]
    return [
        short
        for short in covered
        if not any(
            bases[rival] != bases[short] and _share_episodes(found[rival], found[short])
            for rival in rivals
        )
    ]


def _covers(long: Scores, short: Scores) -> bool:
    return all(
        (more := long.get(split))
        and more.sample
        and more.planned > fewer.planned
        and {*more.seeds} >= {*fewer.seeds}
        and more.origin.weights.items() >= fewer.origin.weights.items()
        for split, fewer in short.items()
    )


def _share_episodes(a: Scores, b: Scores) -> bool:
    return any(a[s].sample and a[s].episode_list == b[s].episode_list for s in a.keys() & b.keys())
