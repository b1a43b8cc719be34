"""Success by split, with 95% intervals."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from experiments.records import Record
from octap.errors import require

Z = NormalDist().inv_cdf(0.975)
SPLIT_ORDER = ("in_distribution", "clean2random")  # then the rest by name


class Condition(NamedTuple):
    benchmark: str
    backbone: str
    variant: str

    @classmethod
    def of(cls, record: Record) -> "Condition":
        return cls(record["benchmark"], record["backbone"], record["variant"])


class Estimate(NamedTuple):
    """In percent."""

    success: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    condition: Condition
    split: str
    seeds: int
    episodes: int
    estimate: Estimate | None  # None while episodes are missing: the first to end are not typical
    precisions: int

    @property
    def basis(self) -> str:
        if self.estimate is None:
            return "incomplete, so not scored"
        over = "this checkpoint only" if self.seeds == 1 else f"over {self.seeds} seeds"
        return over if self.precisions == 1 else f"{over}, of mixed precision"


def split_order(split: str) -> tuple[int, str]:
    return (*SPLIT_ORDER, split).index(split), split


def summarise(records: Iterable[Record]) -> list[Score]:
    groups: dict[tuple[Condition, str], dict[tuple[int, str, int], Record]] = defaultdict(dict)
    for record in records:
        group = groups[Condition.of(record), record["split"]]
        place = record["seed"], record["task"], record["episode"]
        first = group.setdefault(place, record)
        if first.get("error") or record.get("error"):  # a later attempt may have played it
            group[place] = record if first.get("error") else first
        elif any(first.get(key) != record.get(key) for key in ("success", "weights", "protocol")):
            require(
                False,
                "two different results for {backbone} ({variant}), seed {seed}, {split}, "
                "{task}, episode {episode}; report them separately".format(**record),
            )
    order = sorted(groups, key=lambda key: (key[0], split_order(key[1])))
    return [_score(*key, list(groups[key].values())) for key in order]


def wilson(rate: float, count: float) -> tuple[float, float]:
    centre = rate + Z**2 / (2 * count)
    half = Z * sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    return (centre - half) / (1 + Z**2 / count), (centre + half) / (1 + Z**2 / count)


def as_row(score: Score) -> dict[str, Any]:
    numbers = dict(zip(("success", "ci_low", "ci_high"), score.estimate or [None] * 3, strict=True))
    return {"split": score.split, "episodes": score.episodes, **numbers, "interval": score.basis}


def _score(condition: Condition, split: str, records: list[Record]) -> Score:
    for key, what in (("protocol", "test episodes"), ("training", "training settings")):
        require(
            len({str(record.get(key)) for record in records}) == 1,
            f"results for {condition.backbone} ({condition.variant}) on {split} differ in their "
            f"{what}, and cannot be pooled; report them separately",
        )
    outcomes: dict[int, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    played = [record for record in records if not record.get("error")]
    for record in played:
        outcomes[record["seed"]][record["task"]].append(record["success"])
    seeds = len({record["seed"] for record in records})
    distinct = len({(record["task"], record["episode"]) for record in records})
    planned = max(distinct, *(record.get("planned") or 0 for record in records))
    whole = len(played) == planned * seeds
    estimate = _estimate([list(tasks.values()) for tasks in outcomes.values()]) if whole else None
    precisions = len({str(record.get("precision")) for record in records})
    return Score(condition, split, seeds, len(played), estimate, precisions)


def _estimate(runs: list[list[list[bool]]]) -> Estimate:
    """From outcomes by seed, task and episode. Tasks weigh the same, and so do seeds."""
    means = [fmean(map(fmean, tasks)) for tasks in runs]
    sizes = [len(outcomes) for tasks in runs for outcomes in tasks]
    mean = fmean(means)
    low, high = wilson(mean, len(sizes) ** 2 / sum(1 / size for size in sizes))
    if len(means) > 1:
        # The run is the unit of replication. The episodes' own interval stays as a floor, since
        # seeds that happen to agree would otherwise claim certainty.
        half = stdtrit(len(means) - 1, 0.975) * stdev(means) / sqrt(len(means))
        low, high = min(low, mean - half), max(high, mean + half)
    return Estimate(100 * mean, 100 * min(max(low, 0), mean), 100 * max(min(high, 1), mean))
