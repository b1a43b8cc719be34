"""From episode records to a score for each condition and split."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from experiments.analysis.conditions import Condition, listing, plain, split_order
from experiments.analysis.scores import Origin, Score, conflict
from experiments.analysis.statistics import Sample
from experiments.runs.records import CHANGE_THE_TEST, FORMAT_VERSION, REQUIRED, Record
from experiments.runtime.digests import digest
from octap.errors import naming, require
from octap.formats import read_versioned

# What the lines of one evaluation share, so that it is looked at only where it changes.
CONTEXT = (
    "benchmark", "backbone", "variant", "split", "seed", "protocol", "training", "weights",
    "planned", "precision", "simulator", *CHANGE_THE_TEST,
)  # fmt: skip

type Episodes = frozenset[tuple[str, int]]  # by task and number


@dataclass
class Tally:
    """The outcomes of one condition and split, by seed, task and episode. None is an error."""

    outcomes: dict[int, dict[str, dict[int, bool | None]]] = field(default_factory=dict)
    planned: int = 0
    origin: Origin = field(default_factory=Origin)

    def listed(self) -> Episodes:
        seeds = self.outcomes.values()
        return frozenset((task, e) for seed in seeds for task in seed for e in seed[task])

    def sizes(self) -> list[int]:
        return [len(episodes) for tasks in self.outcomes.values() for episodes in tasks.values()]


class ScoreTable:
    """Keeps an outcome for each episode, and nothing else of its record."""

    def __init__(self) -> None:
        self.tallies: dict[tuple[Condition, str], Tally] = defaultdict(Tally)

    def add(self, records: Iterable[Record], file: Path | None = None) -> None:
        last = None
        for record in records:
            error = record.get("error")
            if (context := [error, *map(record.get, CONTEXT)]) != last:
                last, tally = context, self.tallies[Condition.of(record), plain(record["split"])]
                tally.origin.admit(record, file)
                tally.planned = max(tally.planned, record.get("planned") or 0)
                tasks = tally.outcomes.setdefault(record["seed"], defaultdict(dict))
            episodes, number = tasks[plain(record["task"])], record["episode"]
            if error:  # another attempt may have finished it
                episodes.setdefault(number, None)
            elif episodes.get(number) is None:
                episodes[number] = bool(record["success"])
            elif episodes[number] != bool(record["success"]):
                raise conflict(record, f"{record['task']}, episode {number}", file)

    def scores(self) -> list[Score]:
        lists: dict[Episodes, Episodes] = {}  # one copy of each
        listed: dict[tuple[Condition, str], Episodes] = {}
        peers: dict[tuple[str, str], set[tuple[str | None, str, Episodes]]] = defaultdict(set)
        for (condition, split), tally in self.tallies.items():
            own = listed[condition, split] = lists.setdefault(own := tally.listed(), own)
            protocol = tally.origin.shared["protocol"]
            peers[condition.benchmark, split].add((protocol, condition.variant, own))
        scores = []
        for condition, split in sorted(listed, key=lambda key: (key[0], split_order(key[1]))):
            tally, own = self.tallies[condition, split], listed[condition, split]
            expected = _expected(condition, tally, own, peers[condition.benchmark, split])
            scores.append(_score(condition, split, tally, expected))
        return scores


def summarise(records: Iterable[Record]) -> list[Score]:
    table = ScoreTable()
    table.add(records)
    return table.scores()


def _expected(
    condition: Condition,
    tally: Tally,
    own: Episodes,
    peers: Iterable[tuple[str | None, str, Episodes]],
) -> Episodes:
    """The episodes that a condition should have, going by the others on its split."""
    protocol, expected, sizes = tally.origin.shared["protocol"], own, tally.sizes()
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


def _score(condition: Condition, split: str, tally: Tally, expected: Episodes) -> Score:
    seeds = sorted(tally.outcomes)
    runs = [tally.outcomes[seed] for seed in seeds]
    finished = sum(o is not None for run in runs for task in run.values() for o in task.values())
    wanted = Counter(task for task, _ in expected)
    missing = [
        f"seed {seed} {lack}"
        for seed, run in zip(seeds, runs, strict=True)
        if (lack := _lack(run, wanted, tally.planned))
    ]
    if missing:
        return Score(condition, split, seeds, finished, missing=missing, origin=tally.origin)
    # Tasks weigh the same, and so do seeds.
    rates = {
        task: [100 * sum(map(bool, run[task].values())) / wanted[task] for run in runs]
        for task in sorted(wanted)
    }
    means = [sum(seed) / len(seed) for seed in zip(*rates.values(), strict=True)]
    trials = len(seeds) * len(wanted) ** 2 / sum(1 / size for size in wanted.values())
    return Score(
        condition,
        split,
        seeds,
        finished,
        Sample(means, trials),
        parts={task: sum(each) / len(each) for task, each in rates.items()},
        episode_list=(tally.origin.shared["protocol"], expected),
        origin=tally.origin,
    )


def _lack(run: dict[str, dict[int, bool | None]], wanted: Counter[str], planned: int) -> str:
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
    return " and ".join(said)


def held_out_scores(files: Iterable[Path]) -> list[Score]:
    results: dict[tuple[Condition, str], dict[int, Record]] = defaultdict(dict)
    origins: dict[tuple[Condition, str], Origin] = defaultdict(Origin)
    for file in files:
        record = _read(file)
        key = Condition.of(record), record["split"]
        origins[key].admit(record, file)
        first = results[key].setdefault(record["seed"], record)
        if first["error_percent"] != record["error_percent"]:
            raise conflict(record, "in its error", file)
    return [_error(*key, results[key], origins[key]) for key in sorted(results)]


def _read(file: Path) -> Record:
    record = read_versioned(file, FORMAT_VERSION)
    with naming(f"{file} is damaged", (KeyError, TypeError, ValueError)):
        for key in ("benchmark", "backbone", "variant", "seed", "split"):
            require(isinstance(record[key], REQUIRED[key]), f"its '{key}' is of the wrong type")
        settings = Condition.of(record).settings
        if control := record.get("control"):
            settings["eval.control"] = control
        asked = [settings.get(key) for key in ("data", "eval.control", "eval.seed")]
        return record | {
            "error_percent": float(record["error_percent"]),
            "episodes": int(record["episodes"]),
            "protocol": digest([record.get("held_out"), record["steps"], asked])[:16],
            "mean_absolute_error": [(str(n), float(e)) for n, e in record["mean_absolute_error"]],
        }


def _error(condition: Condition, split: str, results: dict[int, Record], origin: Origin) -> Score:
    seeds = sorted(results)
    errors = [results[seed]["error_percent"] for seed in seeds]
    episodes = sum(record["episodes"] for record in results.values())
    missing = [
        f"seed {seed} has an error that is not finite"
        for seed, error in zip(seeds, errors, strict=True)
        if not isfinite(error)
    ]
    if missing:
        return Score(condition, split, seeds, episodes, missing=missing, origin=origin)
    parts: dict[str, float] = defaultdict(float)
    for record in results.values():
        names = [name for name, _ in record["mean_absolute_error"]]
        for place, (name, error) in enumerate(record["mean_absolute_error"]):
            parts[name if names.count(name) == 1 else f"{name} ({place})"] += error / len(seeds)
    return Score(
        condition,
        split,
        seeds,
        episodes,
        Sample(errors, None),
        parts=dict(parts),
        episode_list=origin.shared["protocol"],
        origin=origin,
    )
