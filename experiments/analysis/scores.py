"""A condition's score on one split, and where its results came from."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from experiments.analysis.conditions import Condition
from experiments.analysis.metrics import Metric
from experiments.analysis.statistics import Estimate, Sample, interval
from experiments.runs.records import CHANGE_THE_TEST, PLANNERS, Record
from octap.errors import OctapError, require


@dataclass
class Origin:
    """Where the results of one condition and split came from. Only like results may enter."""

    files: set[Path] = field(default_factory=set)
    shared: dict[str, str | None] = field(default_factory=dict)
    weights: dict[int, str] = field(default_factory=dict)  # by seed
    facts: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    changed: dict[str, str] = field(default_factory=dict)  # of `CHANGE_THE_TEST`

    def admit(self, record: Record, file: Path | None) -> None:
        self.files |= {file} if file else set()
        for key, what in (
            ("protocol", "test episodes"),
            ("training", "training settings, dataset or backbone's files"),
        ):
            value = None if record.get(key) is None else str(record[key])
            require(
                self.shared.setdefault(key, value) == value,
                f"results for {Condition.of(record).name} on {record['split']} differ in their "
                f"{what}, and cannot be pooled; report them separately{_seen_in(file)}",
            )
        self.changed |= {key: str(record[key]) for key in CHANGE_THE_TEST if record.get(key)}
        if record.get("error"):
            return
        weights = str(record.get("weights") or "")
        if weights and self.weights.setdefault(record["seed"], weights) != weights:
            raise conflict(record, "from other weights", file)
        if precision := record.get("precision"):
            steps = precision if isinstance(precision, list) else [precision]
            self.facts["precision"].add(" then ".join(dict.fromkeys(map(str, steps))))
        if simulator := record.get("simulator"):
            versions = simulator if isinstance(simulator, dict) else {"version": simulator}
            for name, version in versions.items():
                self.facts[f"the simulator's {name}"].add(str(version))


def conflict(record: Record, detail: str, file: Path | None) -> OctapError:
    return OctapError(
        f"two different results for {Condition.of(record).name}, seed {record['seed']}, "
        f"{record['split']}, {detail}; report them separately{_seen_in(file)}"
    )


def _seen_in(file: Path | None) -> str:
    return f"\nOne of them is in {file}" if file else ""


@dataclass(frozen=True)
class Score:
    condition: Condition
    split: str
    metric: Metric
    revision: int = field(default=1, kw_only=True)  # of the split
    seeds: Sequence[int] = ()
    episodes: int = 0
    planned: int = field(default=0, kw_only=True)  # episodes that each seed should have
    sample: Sample | None = None  # None while episodes are missing: the first are not typical
    missing: Sequence[str] = ()
    parts: Mapping[str, float] = field(default_factory=dict)  # by task, or action dimension
    # By task: each seed's score, and the episodes behind one.
    tasks: Mapping[str, tuple[list[float], int]] = field(default_factory=dict, kw_only=True)
    episode_list: Hashable = None  # equal where the same episodes were rolled out
    origin: Origin = field(default_factory=Origin)
    failures: Mapping[str, float] = field(default_factory=dict)  # percent of episodes, by reason
    baselines: Mapping[str, float] = field(default_factory=dict)  # what simple solvers score

    @cached_property
    def estimate(self) -> Estimate | None:
        return interval(self.sample) if self.sample else None

    @property
    def repeats_weights(self) -> bool:
        return len(set(self.origin.weights.values())) < len(self.origin.weights)

    @property
    def by_seed(self) -> dict[int, float]:
        return dict(zip(self.seeds, self.sample.values, strict=True)) if self.sample else {}

    @property
    def basis(self) -> str:
        if self.sample is None:
            return "incomplete, so not scored"
        over = "this checkpoint only" if len(self.seeds) == 1 else f"over {len(self.seeds)} seeds"
        mixed = len(self.origin.facts.get("precision", ())) > 1
        return f"{over}, of mixed precision" if mixed else over


def as_row(score: Score) -> dict[str, Any]:
    numbers = dict(zip(("success", "ci_low", "ci_high"), score.estimate or [None] * 3, strict=True))
    row = {"split": score.split, "episodes": score.episodes, **numbers, "interval": score.basis}
    return row | {key: value for key, value in score.condition.settings.items() if key in PLANNERS}
