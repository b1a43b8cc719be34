"""A study's conditions and runs, with every setting checked before any work."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from envs.benchmark import Benchmark, Provenance, SimulatedBenchmark
from envs.collected import CollectedBenchmark
from envs.registry import get_benchmark, kind_of
from experiments.config.arguments import FREE_FORM, MOST_RUNS, PATHS, split_argument
from experiments.config.commands import StudyCommand
from experiments.config.options import Job, Options
from experiments.config.sections import configured
from experiments.config.settings import result_settings
from experiments.data.roots import read_roots
from experiments.evaluation.checkpoints import chosen_updates
from experiments.evaluation.episodes import plan_tasks
from experiments.launch.launcher import Launcher, is_for_launcher
from experiments.runtime.files import safe_name
from experiments.study.file import Choice, Settings, StudyFile, find_study, read_study
from octap.errors import naming, require, require_known
from octap.formats import digest

AXES = {"backbone": "backbones", "benchmark": "benchmarks", "seed": "seeds"}
NO_DATA = "?"  # stands for a dataset that a plan can do without


@dataclass
class StudyCondition:
    """The runs that differ in their seed alone. Its jobs are those of seed 0."""

    name: str
    choices: tuple[Choice, ...]  # of benchmark, backbone, percentage and ablation
    folder: Path
    benchmark: Benchmark
    collect: Job[Any] | None
    train: Job[Any]
    evaluate: Job[Any]
    shown: str  # its name in the report

    @property
    def settings(self) -> Settings:
        return {key: value for choice in self.choices for key, value in choice.settings.items()}

    @property
    def tasks(self) -> dict[str, list[str]]:
        """Of each split that it will be tested on."""
        if not isinstance(benchmark := self.benchmark, SimulatedBenchmark):
            return {}
        return plan_tasks(benchmark, self.evaluate.config.eval, self.trained_on)

    @cached_property
    def trained_on(self) -> Provenance:
        assert isinstance(self.benchmark, SimulatedBenchmark)
        if self.has_data and not self.collect:
            return read_roots(self.benchmark, self.root)[0].provenance
        return expected_data(self.benchmark, self.collect)

    @property
    def has_data(self) -> bool:
        return self.root != NO_DATA

    @property
    def root(self) -> str:
        return str(self.train.config.data.root)


@dataclass
class StudyRun:
    condition: StudyCondition
    seed: int

    @property
    def name(self) -> str:
        return f"{self.condition.name}, seed {self.seed}"

    @property
    def folder(self) -> Path:
        return self.condition.folder / f"seed={self.seed}"


class Design:
    """`arguments` are settings for all its runs, and override the file's."""

    def __init__(self, job: Job[Any], arguments: Sequence[str]) -> None:
        self.command = command = job.config
        self.options = {
            name: Options(name, job.config_dir) for name in ("collect", "train", "eval")
        }
        lists = {key: getattr(command, key) for key in ("backbones", "seeds", "reference")}
        self.files = self.options["train"].files
        path = find_study(command.study, self.files)
        self.file = read_study(path, {key: value for key, value in lists.items() if value})
        self.out = Path(command.out or f"runs/{self.file.name}")
        given = dict(map(split_argument, arguments))
        shared = self.file.settings | given
        self.launcher = Launcher({k: v for k, v in shared.items() if is_for_launcher(k)})
        self.shared = {key: value for key, value in shared.items() if not is_for_launcher(key)}
        self.axes = _axes(self.file)
        self._check_keys(given)
        count = prod(map(len, self.axes)) * len(self.file.seeds)
        require(count <= MOST_RUNS, f"that is {count:,} runs, and a study may have {MOST_RUNS:,}")
        require(max(self.file.seeds) < 2**32, "a seed must be from 0 to 4294967295")
        self.conditions = [self._condition(choices) for choices in product(*self.axes)]
        self._check_conditions()
        self.pairs = self._pairs()
        # Seed by seed, so that a study which is cut short has compared every condition.
        self.runs = [
            StudyRun(condition, seed) for seed in self.file.seeds for condition in self.conditions
        ]

    def _check_keys(self, given: Settings) -> None:
        known = [key for o in self.options.values() for key in (*o.groups, *o.types)]
        known = [key for key in known if key not in ("run", "out", "format", "eval.shard")]
        varied = [{key for choice in axis for key in choice.settings} for axis in self.axes]
        for key in {*self.shared, *set().union(*varied)}:
            if not key.startswith(FREE_FORM):
                require_known("option", key, [*known, *StudyCommand.__annotations__])
                require(key in known, f"'{key}' does not belong among a study's settings")
        for key, axis in AXES.items():
            require(key not in self.shared, f"a study takes `{axis}`, not `{key}`")
        for key in set().union(*varied):
            require(key != "seed", "a study takes `seeds`, not `seed`")
            require(key not in given, f"the study sets {key} itself, for some of its conditions")
            require(sum(key in keys for keys in varied) == 1, f"two of the study's lists set {key}")
            require(
                key in varied[0] or key.partition(".")[0] not in ("eval", "collect"),
                f"all conditions of a benchmark share {key}. To score finished runs another "
                "way, use `octap eval run=FOLDER`.",
            )

    def _condition(self, choices: tuple[Choice, ...]) -> StudyCondition:
        place, backbone, percent, ablation = choices
        varying = [c.name for c, axis in zip(choices, self.axes, strict=True) if len(axis) > 1]
        parts = [backbone.name, *(n for n in varying if n != backbone.name)]
        name, shown = ", ".join(parts), ", ".join(self.file.names.get(n, n) for n in parts)
        # What changes nothing is left out, so a list that is added later keeps the earlier runs.
        named = [safe_name(backbone.name)]
        named += [f"percent={percent.name[:-1]}"] * (percent.name not in ("", "100%"))
        named += [safe_name(ablation.name)] * bool(ablation.settings)
        home = self.out / safe_name(place.name)
        settings = self.shared | {k: v for choice in choices for k, v in choice.settings.items()}
        settings = {
            key: value for key, value in settings.items() if key not in PATHS or value != "null"
        }
        with naming(name):
            collect = None
            if (
                issubclass(kind_of(settings["benchmark"]) or object, CollectedBenchmark)
                and "data.root" not in settings
            ):
                settings["data.root"] = str(home / "data")
                collect = self._job("collect", settings | {"out": settings["data.root"]})
            for key in () if collect else settings:
                require(not key.startswith("collect."), f"{key} does nothing with a data.root")
            settings = {"data.root": NO_DATA} | settings
            train = self._job("train", settings | {"out": str(home)})
            if self.file.scale_updates:
                updates = max(1, train.config.train.updates * train.config.data.percent // 100)
                train = self._job("train", settings | {"out": "-", "train.updates": str(updates)})
            train.config.train.parts(self.launcher.ranks)
            benchmark = get_benchmark(asdict(train.config.benchmark))
            benchmark = configured(
                benchmark, self._job("eval", settings | {"run": "-"}).config.eval
            )
            evaluate = self._evaluation(benchmark, settings, collect)
            every, final = train.config.train.keep_every, train.config.train.updates
            kept = range(every, final, every) if every else ()
            chosen_updates(evaluate.config.eval.checkpoints, kept, final)
        return StudyCondition(
            name, choices, home / ",".join(named), benchmark, collect, train, evaluate, shown
        )

    def _evaluation(
        self, benchmark: Benchmark, settings: Settings, collect: Job[Any] | None
    ) -> Job[Any]:
        if not isinstance(benchmark, SimulatedBenchmark):
            return self._job("eval", settings | {"run": "-"})
        if self.file.splits:
            own = [split for split in self.file.splits if split in benchmark.splits]
            if not own:
                require_known("split", self.file.splits[0], benchmark.splits)
            settings = {"eval.splits": ",".join(own)} | settings
        job = self._job("eval", settings | {"run": "-"})
        require(
            self.launcher.nodes == 1 or job.config.eval.seeds_dir or not benchmark.searches_seeds,
            "nodes must have the same scenes; give them one eval.seeds_dir=FOLDER on a shared disk",
        )
        if collect or not isinstance(benchmark, CollectedBenchmark):
            plan_tasks(benchmark, job.config.eval, expected_data(benchmark, collect))
        return job

    def _job(self, command: str, settings: Settings) -> Job[Any]:
        options = self.options[command]
        own = [
            f"{key}={value}"
            for key, value in settings.items()
            if key in options.groups
            or key in options.types
            or (command == "train" and key.startswith(FREE_FORM))
        ]
        return options.jobs(own, hint="a study varies settings through its `ablations`")[0]

    def _check_conditions(self) -> None:
        splits = {s: None for c in self.conditions for s in getattr(c.benchmark, "splits", ())}
        for split in (*self.file.splits, *self.file.primary):
            require_known("split", split, splits)
        known = [choice.name for axis in self.axes for choice in axis if choice.name]
        for benchmark in (condition.benchmark for condition in self.conditions):
            known += [*getattr(benchmark, "splits", ["held_out"]), *getattr(benchmark, "tasks", ())]
        for name, text in self.file.names.items():
            require_known("name in `names`", name, dict.fromkeys(known))
            is_free = text not in known or text in self.file.names
            require(is_free, f"`names` would show both {name} and {text} as {text}")
        seen: dict[object, StudyCondition] = {}
        for condition in self.conditions:
            config = condition.train.config
            same = digest([result_settings(asdict(config)), config.data.root, config.train.init])
            # All that a record says of its run. A copied group file may have kept its `name`.
            said = (
                condition.benchmark.name,
                config.backbone.name,
                result_settings(condition.train.changes),
            )
            for key, what in (
                (same, "the same settings"),
                (condition.folder, "one folder"),
                (("shown", condition.shown), "one name in the report"),
                (
                    digest([*said, config.data.root, config.train.init]),
                    "one name in their records; change one",
                ),
            ):
                twin = seen.setdefault(key, condition)
                require(
                    twin is condition, f"'{twin.name}' and '{condition.name}' would have {what}"
                )

    def primary(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str, str]] | None:
        """Those of these pairs that the file names, each on a split."""
        conditions, found = {each.name: each for each in self.conditions}, []
        names = {n: {each.name, *(c.name for c in each.choices)} for n, each in conditions.items()}
        for split, wanted in self.file.primary.items():
            for name in wanted:
                require_known("name in `primary`", name, set().union(*names.values()))
            own = [
                (a, b, split)
                for a, b in pairs
                if split in conditions[a].tasks
                if not wanted or (names[a] ^ names[b]) & {*wanted}
            ]
            require(own, f"`primary` names no comparison that the study makes on {split}")
            found += own
        return found or None

    def _pairs(self) -> list[tuple[str, str]] | None:
        """Each condition, with the one that differs from it only in the reference's choices."""
        if not self.file.reference:
            return None
        wanted: dict[int, str] = {}
        names = {c.name: number for number, axis in enumerate(self.axes) for c in axis if c.name}
        for name in self.file.reference:
            name = f"{name}%" if f"{name}%" in names else name
            require_known("reference", name, names, ", with reference=NAME")
            require(names[name] not in wanted, "`reference` may name one of each list")
            wanted[names[name]] = name
        conditions = {
            tuple(choice.name for choice in condition.choices): condition
            for condition in self.conditions
        }
        pairs = [
            (condition, conditions[tuple(wanted.get(axis, name) for axis, name in enumerate(key))])
            for key, condition in conditions.items()
        ]
        for a, b in pairs:
            require(a.benchmark.name == b.benchmark.name, "a reference cannot cross benchmarks")
        return [(a.name, b.name) for a, b in pairs if a is not b]


def expected_data(benchmark: SimulatedBenchmark, collect: Job[Any] | None) -> Provenance:
    """What a run will have trained on, if its dataset is whole."""
    if collect is None:
        return benchmark.published()
    recipe = collect.config.collect
    return Provenance(
        recipe.tasks or list(getattr(benchmark, "default_tasks", ())), recipe.randomised
    )


def _axes(file: StudyFile) -> list[list[Choice]]:
    lists = (file.benchmarks, file.backbones, file.percents, file.ablations)
    return [choices or [Choice("", {})] for choices in lists]
