"""Arranges scores as tables: a section for each benchmark, with a row for each condition."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envs.benchmark import STOCK_PLANNER, Provenance
from envs.registry import kind_of
from experiments.analysis.conditions import (
    EPISODES,
    IN_DISTRIBUTION,
    PERCENT,
    Condition,
    split_order,
    under,
)
from experiments.analysis.derived.learning import Curve
from experiments.analysis.derived.lengths import superseded
from experiments.analysis.metrics import HELD_OUT_ERROR, SUCCESS, Metric, metric
from experiments.analysis.results import Results, trained
from experiments.analysis.scores import Score
from experiments.analysis.statistics import Estimate, paired
from experiments.config.settings import label, spell
from experiments.runs.probe import Probe
from experiments.runs.run import Run
from experiments.runs.study import PlannedCondition


@dataclass(eq=False)
class Row:
    name: str
    condition: Condition
    scores: dict[str, Score]  # by split
    runs: list[Run]
    planned: PlannedCondition | None = None
    begun: set[int] = field(default_factory=set)  # seeds that it should have
    probes: list[Probe] = field(default_factory=list)  # of the weights that were scored, by seed

    @property
    def key(self) -> str:
        """What a study's pairs call it, however it is shown."""
        return self.planned.name if self.planned else self.name

    @property
    def settings(self) -> dict[str, str]:
        """Those that set it apart from the defaults, or from the study's other conditions."""
        varied = self.planned.settings if self.planned else {}
        return self.condition.settings | {key: spell(value) for key, value in varied.items()}

    def setting(self, key: str) -> str:
        for score in self.scores.values():  # a variant may name only the group's file that set it
            if key.startswith("eval.") and (value := score.origin.changed.get(key[5:])):
                return value
        defaults = {PERCENT: 100} | _eval_defaults(self.condition.benchmark, self.runs)
        stored = defaults | (self.runs[0].settings if self.runs else {})
        return self.settings.get(key, spell(stored.get(key, "default")))

    def estimate(self, split: str) -> Estimate | None:
        return self.scores[split].estimate if split in self.scores else None

    def lost_seeds(self, split: str) -> list[int]:
        seeds = self.begun.union(*(score.seeds for score in self.scores.values()))
        return sorted(seeds - set(self.scores[split].seeds))

    def drop(self, split: str) -> Estimate | None:
        """In-distribution success less that on `split`, run by run."""
        inside, outside = self.scores.get(IN_DISTRIBUTION), self.scores.get(split)
        if inside and outside and inside.sample and outside.sample and inside is not outside:
            alike = inside.seeds == outside.seeds and inside.metric.is_rate
            return paired(inside.sample, outside.sample) if alike else None
        return None


@dataclass
class Section:
    benchmark: str
    metric: Metric
    rows: list[Row] = field(default_factory=list)
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)  # by name and split
    shorter: list[Condition] = field(default_factory=list)  # left out for their longer evaluations
    names: dict[str, str] = field(default_factory=dict)  # a study's

    def shown(self, name: str) -> str:
        """Of the benchmark, a split or a task."""
        return self.names.get(name, name)

    @property
    def splits(self) -> list[str]:
        return sorted({split for row in self.rows for split in row.scores}, key=split_order)

    @property
    def dropped(self) -> list[str]:
        """The splits that have a drop from in-distribution."""
        return [split for split in self.splits if any(row.drop(split) for row in self.rows)]


def arrange(results: Results) -> list[Section]:
    found = {(score.condition.benchmark, score.metric.name) for score in results.scores}
    for planned in results.study.conditions if results.study else ():
        if (planned.benchmark, HELD_OUT_ERROR.name) not in found:
            found.add((planned.benchmark, SUCCESS.name))
    order = sorted(found, key=lambda pair: (pair[0], pair[1] != SUCCESS.name, pair[1]))
    return [_section(results, benchmark, metric(name)) for benchmark, name in order]


def _section(results: Results, benchmark: str, kind: Metric) -> Section:
    found: dict[Condition, dict[str, Score]] = {}
    for score in results.scores:
        if (score.condition.benchmark, score.metric) == (benchmark, kind):
            found.setdefault(score.condition, {})[score.split] = score
    plans = results.study.conditions if results.study else []
    rows = [_planned_row(results, p, kind, found) for p in plans if p.benchmark == benchmark]
    shorter = superseded(found, [row.condition for row in rows])
    found = {condition: scores for condition, scores in found.items() if condition not in shorter}
    shown = Counter(row.name for row in rows)
    for row in rows:  # a condition that has left the study's file may have had the same name
        row.name = row.name if shown[row.name] == 1 else row.key
    further = [condition for condition in found if all(row.condition != condition for row in rows)]
    rows += [Row(_name(c, rows, list(found)), c, found[c], results.runs_of(c)) for c in further]
    taken = Counter(row.name for row in rows)
    for row in rows:
        row.begun = results.begun_seeds(row.condition)
        if taken[row.name] > 1 and not row.planned:
            row.name = f"{row.condition.backbone} [{row.condition.variant}]"
    _give_probes(rows, results)
    names = results.study.names if results.study else {}
    return Section(benchmark, kind, rows, _curves(rows, kind, results.curves), shorter, names)


def _give_probes(rows: Sequence[Row], results: Results) -> None:
    """Evaluations of one policy may share a probe, which goes to the first of them."""
    given = set()
    for row in rows:
        scored = {pair for score in row.scores.values() for pair in score.origin.weights.items()}
        for seed, probe in sorted(results.probes.get(row.condition, {}).items()):
            if (seed, probe.about["weights"]) in scored and probe.about["of"] not in given:
                given.add(probe.about["of"])
                row.probes.append(probe)


def _curves(
    rows: Sequence[Row], kind: Metric, curves: Sequence[Curve]
) -> dict[str, dict[str, Curve]]:
    """Snapshots are often scored on fewer episodes than their row, and their name then says so."""
    named: dict[str, dict[str, Curve]] = {}
    for curve in (each for each in curves if each.final.metric == kind):
        own = curve.final.condition
        alike = (row for row in rows if row.condition.at_any_length == own.at_any_length)
        if row := min(alike, key=lambda row: row.condition != own, default=None):
            count = own.settings.get(EPISODES, "default")
            name = row.name if row.condition == own else f"{row.name}, {EPISODES}={count}"
            counts = [len(score.seeds) for score in row.scores.values()]
            due = max([len(row.planned.runs) if row.planned else 0, *counts])
            named.setdefault(name, {})[curve.final.split] = replace(curve, due=due)
    return {name: named[name] for name in [*(row.name for row in rows), *named] if name in named}


def _name(condition: Condition, plans: Sequence[Row], everyone: Sequence[Condition]) -> str:
    """A study's name for it or the backbone's, with the settings that tell this condition apart."""
    for row in plans:
        if row.condition.trained == condition.trained:
            own = dict(condition.evaluation.items() - row.condition.evaluation.items())
            return f"{row.name} ({label(own or condition.evaluation) or 'default evaluation'})"
    common = set.intersection(*(set(other.settings.items()) for other in everyone))
    words = [
        value if key == "variant" else f"{key}={value}"
        for key, value in condition.settings.items()
        if (key, value) not in common
    ]
    return f"{condition.backbone} ({', '.join(words)})" if words else condition.backbone


def _planned_row(
    results: Results,
    planned: PlannedCondition,
    kind: Metric,
    found: dict[Condition, dict[str, Score]],
) -> Row:
    places = {run: results.folder / run for run in planned.runs}
    resolved = {place.resolve() for place in places.values()}
    runs = [run for place, run in results.runs.items() if place.resolve() in resolved]
    held = {run: results.scores_in(place) for run, place in places.items()}
    counts = Counter(score.condition for scores in held.values() for score in scores)
    defaults = _eval_defaults(planned.benchmark, runs)
    candidates = [c for c in sorted(counts) if c in found and _evaluates(c, planned, defaults)]
    if candidates:
        condition = max(candidates, key=lambda c: (counts[c], -len(c.evaluation)))
    else:
        varied = {key: spell(value) for key, value in planned.settings.items()}
        backbone = varied.pop("backbone", planned.name)
        unrun = Condition(planned.benchmark, backbone, label(varied), varied)
        condition = trained(runs[0]) if runs else unrun
    scores = dict(found[condition]) if candidates else {}
    for split in _planned_splits(planned, condition, runs, found):
        score = scores.get(split) or Score(condition, split, kind)
        absent = [run for run in planned.runs if not any(each is score for each in held[run])]
        lacks = [f"no records from the run {run}" for run in absent]
        if not lacks and len(score.seeds) < len(planned.runs):
            lacks = [
                f"{len(planned.runs)} runs were planned, but they hold {len(score.seeds)} seeds"
            ]
        if lacks:
            score = replace(score, sample=None, parts={}, missing=[*score.missing, *lacks])
        scores[split] = score
    return Row(planned.shown or planned.name, condition, scores, runs, planned)


def _evaluates(condition: Condition, planned: PlannedCondition, defaults: dict[str, Any]) -> bool:
    """Whether this can be the planned evaluation, and not a control or another condition's."""
    varied = {key: value for key, value in planned.settings.items() if key.startswith("eval.")}
    wanted = varied | planned.evaluation
    keys = {*condition.evaluation, *wanted}

    def spelling(settings: dict[str, Any], key: str) -> list[str]:
        value = defaults.get(key) if settings.get(key) is None else settings[key]
        if key == "eval.execute" and settings.get(key) is None and value:
            value -= int(settings.get("eval.delay") or 0)
        return sorted(spell(value).removesuffix(".0").split("+"))

    return all(spelling(condition.evaluation, key) == spelling(wanted, key) for key in keys)


def _eval_defaults(benchmark: str, runs: Sequence[Run]) -> dict[str, Any]:
    """The values that a variant leaves unsaid."""
    defaults = {"eval.control": "none", "eval.seed": 0, "eval.precision": "auto"}
    defaults["eval.planner"] = STOCK_PLANNER
    defaults["eval.episodes"] = getattr(kind_of(benchmark), "episodes", None)
    for run in runs[:1]:
        defaults |= {"eval.execute": run.settings.get("policy.horizon"), "eval.tasks": run.tasks}
    return {key: value for key, value in defaults.items() if value is not None}


def _planned_splits(
    planned: PlannedCondition,
    condition: Condition,
    runs: Sequence[Run],
    found: dict[Condition, dict[str, Score]],
) -> list[str]:
    if planned.splits is not None:
        return planned.splits
    own = list(found.get(condition, ()))
    if own and any(under(key, "eval.tasks") for key in condition.evaluation):
        return own  # some splits have none of the chosen tasks
    seen = [split for scores in found.values() for split in scores]
    benchmark = kind_of(planned.benchmark)
    if not hasattr(benchmark, "splits"):
        return list(dict.fromkeys(seen or ["held_out"]))
    data = runs[0].provenance if runs else Provenance([], randomised="clean2random" not in seen)
    return list(dict.fromkeys([*own, *kind_of(planned.benchmark)().splits_for(data)]))
