"""From episode records to a score for each condition, split and metric."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import isfinite
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.analysis.conditions import Condition, listing, plain, split_order
from experiments.analysis.metrics import HELD_OUT_ERROR, SUCCESS, measured, metric
from experiments.analysis.scores import Origin, Score, conflict
from experiments.analysis.statistics import Sample
from experiments.runs.records import CHANGE_THE_TEST, Record

# What the lines of one evaluation share, so that it is looked at only where it changes.
CONTEXT = (
    "benchmark", "backbone", "variant", "split", "seed", "protocol", "training", "weights",
    "planned", "precision", "simulator", "revision", *CHANGE_THE_TEST,
)  # fmt: skip
DETAILS = {"failure", "baselines", "parts"}

type Episodes = frozenset[tuple[str, int]]  # by task and number
type Peer = tuple[str | None, str, Episodes]  # a protocol, a variant and its episodes


type Place = tuple[Condition, str, int]  # with a split and its revision
type Outcomes = dict[str, dict[int, float | None]]  # by task and episode; None is an error


@dataclass
class Tally:
    """What is kept of the records of one condition and split."""

    outcomes: dict[str, dict[int, Outcomes]] = field(default_factory=dict)  # by metric and seed
    errors: dict[int, Outcomes] = field(default_factory=dict)  # by seed
    planned: int = 0
    episodes: Counter[str] = field(default_factory=Counter)  # by metric
    # Sums over episodes, by the key of the records that they came from.
    sums: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    origin: Origin = field(default_factory=Origin)

    def add(self, record: Record, file: Path | None) -> None:
        seed, task, number = record["seed"], plain(record["task"]), record["episode"]
        if record.get("error"):  # another attempt may have finished it
            self.errors.setdefault(seed, {}).setdefault(task, {})[number] = None
            return
        for place, (name, value) in enumerate(measured(record).items()):
            episodes = self.outcomes.setdefault(name, {}).setdefault(seed, {}).setdefault(task, {})
            if number not in episodes:
                episodes[number] = value
                self.episodes[name] += (
                    record.get("episodes", 1) if name == HELD_OUT_ERROR.name else 1
                )
                if place == 0 and not DETAILS.isdisjoint(record):
                    self._add_details(record)
            elif episodes[number] != value and value == value:  # NaN differs from itself
                raise conflict(record, f"{record['task']}, episode {number}", file)

    def _add_details(self, record: Record) -> None:
        if reason := record.get("failure"):
            self.sums["failure"][str(reason)] += 1
        if baselines := record.get("baselines"):
            self.sums["baselines"].update(baselines | {"": 1})
        if record["task"] == "held_out":
            self.sums["parts"].update(record.get("parts"))

    def of(self, name: str) -> dict[int, Outcomes]:
        """One metric's, with the errors that no other attempt made good."""
        seeds = self.outcomes.get(name, {})
        for seed, tasks in self.errors.items():
            for task, failed in tasks.items():
                own = seeds.setdefault(seed, {})
                own[task] = failed | own.get(task, {})
        return seeds


class ScoreTable:
    """Keeps each episode's metrics, and little else of its record."""

    def __init__(self) -> None:
        self.tallies: dict[Place, Tally] = defaultdict(Tally)

    def add(self, records: Iterable[Record], file: Path | None = None) -> None:
        last = None
        for record in records:
            if (context := [record.get("error"), *map(record.get, CONTEXT)]) != last:
                place = Condition.of(record), plain(record["split"]), record.get("revision") or 1
                last, tally = context, self.tallies[place]
                tally.origin.admit(record, file)
                tally.planned = max(tally.planned, record.get("planned") or 0)
            tally.add(record, file)

    def scores(self) -> list[Score]:
        newest = {
            (c.benchmark, split): n for c, split, n in sorted(self.tallies, key=itemgetter(2))
        }
        lists: dict[Episodes, Episodes] = {}  # one copy of each
        peers: dict[object, set[Peer]] = defaultdict(set)
        found = []
        for (condition, split, revision), tally in self.tallies.items():
            if revision < newest[condition.benchmark, split]:  # it is another test
                split = f"{split}_v{revision}"
            for name in tally.outcomes or [SUCCESS.name]:
                runs = tally.of(name)
                own = frozenset((t, e) for run in runs.values() for t in run for e in run[t])
                own, group = lists.setdefault(own, own), peers[condition.benchmark, split, name]
                group.add((tally.origin.shared["protocol"], condition.variant, own))
                found.append(
                    (
                        Score(condition, split, metric(name), revision=revision),
                        tally,
                        runs,
                        own,
                        group,
                    )
                )
        scores = [
            _scored(score, tally, runs, _expected(score.condition, tally, runs, own, group))
            for score, tally, runs, own, group in found
        ]
        return sorted(scores, key=lambda score: (score.condition, split_order(score.split)))


def summarise(records: Iterable[Record]) -> list[Score]:
    table = ScoreTable()
    table.add(records)
    return table.scores()


def _expected(
    condition: Condition,
    tally: Tally,
    runs: dict[int, Outcomes],
    own: Episodes,
    peers: Iterable[Peer],
) -> Episodes:
    """The episodes that a condition should have, going by the others on its split."""
    protocol, expected = tally.origin.shared["protocol"], own
    sizes = [len(episodes) for tasks in runs.values() for episodes in tasks.values()]
    # Where no list is recorded, equally few episodes everywhere are a shorter list, not a loss.
    ragged = protocol is None and not tally.planned and (len(sizes) == 1 or len(set(sizes)) > 1)
    tasks = {task for task, _ in own}
    for their_protocol, variant, theirs in peers:
        if theirs is own:
            continue
        if (protocol is not None and protocol == their_protocol) or (ragged and own < theirs):
            expected |= theirs
        elif protocol is None or variant == condition.variant:
            expected |= {(task, number) for task, number in theirs if task not in tasks}
    return expected


def _scored(score: Score, tally: Tally, runs: dict[int, Outcomes], expected: Episodes) -> Score:
    seeds, wanted, kind = sorted(runs), Counter(task for task, _ in expected), score.metric
    score = replace(score, seeds=seeds, episodes=tally.episodes[kind.name], origin=tally.origin)
    score = replace(score, planned=max(tally.planned, len(expected)))
    lacks = {seed: _lack(runs[seed], wanted, tally.planned) for seed in seeds}
    if any(lacks.values()):
        return replace(score, missing=[f"seed {s} {lack}" for s, lack in lacks.items() if lack])
    # Tasks weigh the same, and so do seeds.
    values: Any = {t: [list(runs[seed][t].values()) for seed in seeds] for t in sorted(wanted)}
    tasks = {task: list(map(kind.reduce, each)) for task, each in values.items()}
    means = list(map(fmean, zip(*tasks.values(), strict=True)))
    trials = len(seeds) * len(wanted) ** 2 / sum(1 / size for size in wanted.values())
    parts = {name: total / len(seeds) for name, total in tally.sums["parts"].items()}
    sums = tally.sums if kind == SUCCESS else defaultdict(Counter)
    baselines, failures = sums["baselines"], sums["failure"].copy()
    if failures:  # some records may be from before reasons were kept
        failed = sum(not outcome for each in values.values() for seed in each for outcome in seed)
        failures += Counter({"not recorded": failed - failures.total()})
    return replace(
        score,
        sample=Sample(means, trials if kind.is_rate else None),
        parts=parts or {task: fmean(each) for task, each in tasks.items()},
        tasks={task: (each, wanted[task]) for task, each in tasks.items()},
        episode_list=(tally.origin.shared["protocol"], expected),
        failures={why: 100 * n / score.episodes for why, n in failures.items()},
        baselines={name: 100 * n / baselines[""] for name, n in baselines.items() if name},
    )


def _lack(run: Outcomes, wanted: Counter[str], planned: int) -> str:
    total, said = max(planned, wanted.total()), []
    if absent := total - sum(map(len, run.values())):
        short = [
            f"{task}: {wanted[task] - len(run[task]) if task in run else 'the whole task'}"
            for task in sorted(wanted)
            if len(run.get(task, ())) < wanted[task]
        ]
        said.append(f"lacks {absent} of {total} episodes" + f" ({listing(short)})" * bool(short))
    errors = [f"{task} {n}" for task in sorted(run) for n, o in run[task].items() if o is None]
    if errors:
        said.append(f"has an error in place of a result ({listing(errors)})")
    if not all(isfinite(o or 0) for task in run.values() for o in task.values()):
        said.append("has a value that is not finite")
    return " and ".join(said)
