"""Where a run's evaluation is kept, and what it holds so far."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from envs.benchmark import STOCK_PLANNER, SimulatedBenchmark
from envs.registry import get_benchmark
from experiments.config.commands import EvalCommand
from experiments.config.sections import EvalConfig, configured, require_options
from experiments.config.settings import label, result_settings, spell
from experiments.evaluation.checkpoints import chosen_updates
from experiments.evaluation.episodes import plan_tasks
from experiments.runs.records import HELD_OUT, RECORDS, SNAPSHOT, Record, read_records
from experiments.runs.run import Run, snapshots
from experiments.runtime.files import exclusive, find_files, short_name
from octap.errors import chosen, require
from policy.playing import Player

type Place = tuple[str, str, int]  # an episode's split, task and number


def place(record: Record) -> Place:
    return record["split"], record["task"], record["episode"]


def shard_folders(folder: Path) -> list[Path]:
    """Where an evaluation's own records may be. Those of its snapshots lie apart."""
    found = (file.parent for file in find_files(folder, RECORDS))
    return [each for each in found if not str(each.relative_to(folder)).startswith(f"{SNAPSHOT}=")]


def stem(benchmark: SimulatedBenchmark, split: str) -> str:
    """A revised split's files leave those of its earlier revisions alone."""
    return f"{split}_v{benchmark.revisions[split]}" if split in benchmark.revisions else split


def scenes_file(folder: Path, benchmark: SimulatedBenchmark, split: str) -> Path:
    return folder / "scenes" / f"{stem(benchmark, split)}.jsonl"


class Evaluation:
    """Each choice of settings has its own folder and variant, so that two never pool."""

    def __init__(self, command: EvalCommand, changes: dict[str, Any]) -> None:
        self.home, self.run = Path(command.run), Run.read(Path(command.run))
        self.policy = self.home / "policy"
        self.update: int | None = None  # of a kept policy; None for the final one
        self.benchmark = configured(get_benchmark(self.run.section("benchmark")), command.eval)
        self.config, changes = command.eval, result_settings(changes)
        require_options(self.benchmark, command.eval)
        if isinstance(self.benchmark, SimulatedBenchmark):
            self.config = _plainest(command.eval, self.benchmark, self.run)
            for key in ("tasks", "episodes", "execute"):
                changes[f"eval.{key}"] = getattr(self.config, key)
        if command.eval.planner != STOCK_PLANNER:  # even where a group's file chose it
            changes["eval.planner"] = command.eval.planner
        for key in ("delay", "rtc", "env", "instruction"):
            changes[f"eval.{key}"] = getattr(command.eval, key) or None
        if command.eval.precision == "int8":
            changes["eval.precision"] = "int8"
        name = label(changes := {key: value for key, value in changes.items() if value is not None})
        self.folder = (
            self.home
            / "eval"
            / short_name(name.replace("eval.", "").replace("/", "%2F") or "default")
        )
        self.variant = ",".join(filter(None, [self.run.variant, name]))
        self.settings = self.run.changes | {key: spell(value) for key, value in changes.items()}

    def of_snapshots(self) -> list[Self]:
        """The same evaluation, of each kept policy that `eval.checkpoints` names."""
        kept, found = snapshots(self.home), []
        final = self.run.settings["train.updates"]
        for update in chosen_updates(self.config.checkpoints, kept, final):
            found.append(each := copy(self))
            each.update, each.policy = update, kept[update]
            each.folder = self.folder / f"{SNAPSHOT}={update}"
            each.config = replace(self.config, checkpoints=None, videos=0)
        return found

    def others(self) -> list[Path]:
        """The folders of this policy's evaluations with other settings."""
        pattern = "*" if self.update is None else f"*/{self.folder.name}"
        found = sorted((self.home / "eval").glob(pattern))
        return [folder for folder in found if folder.is_dir() and folder != self.folder]

    @contextmanager
    def claim(self, number: int, shards: int) -> Iterator[Path]:
        """The folder of this shard. No other process may be rolling out the same episodes."""
        own = self.folder / f"shard-{number}-of-{shards}" if shards > 1 else self.folder
        with exclusive(own / ".lock", own):
            for other in (self.folder, *self.folder.glob("shard-*")):
                if other != own and not other.match(f"shard-*-of-{shards}"):
                    with exclusive(other / ".lock", other, timeout=2):
                        pass
            yield own

    def records(self) -> list[Record]:
        """Those of every shard."""
        files = (folder / RECORDS for folder in shard_folders(self.folder))
        return [
            record for file in files for record in read_records(file) if self.is_current(record)
        ]

    def is_current(self, record: Record) -> bool:
        """Whether its split has not been revised since."""
        revisions: dict[str, int] = getattr(self.benchmark, "revisions", {})
        return bool(record.get("revision", 1) == revisions.get(record["split"], 1))

    def is_whole(self) -> bool:
        return all(each._is_scored() for each in (self, *self.of_snapshots()))

    def _is_scored(self) -> bool:
        if not isinstance(self.benchmark, SimulatedBenchmark):
            return (self.folder / HELD_OUT).exists()
        finished = {place(record): record for record in self.records() if not record.get("error")}
        counts = Counter(split for split, _, _ in finished)
        planned = {record["split"]: record["planned"] for record in finished.values()}
        splits = plan_tasks(self.benchmark, self.config, self.run.provenance)
        return all(counts[split] == planned.get(split) for split in splits)


def _plainest(config: EvalConfig, benchmark: SimulatedBenchmark, run: Run) -> EvalConfig:
    """Drops what only spells out a default, so that it names no variant of its own."""
    horizon = run.settings["policy.horizon"]
    require((config.execute or 1) <= horizon, f"eval.execute cannot exceed the horizon, {horizon}")
    head = run.section("policy")["head"]
    require(not config.rtc or head == "flow", "eval.rtc needs policy.head=flow")
    execute = Player(horizon, (), config.execute, config.delay, config.rtc).execute
    given, every = (
        plan_tasks(benchmark, each, run.provenance)
        for each in (config, replace(config, tasks=None))
    )
    return replace(
        config,
        tasks=None if given == every else chosen("task", config.tasks or (), benchmark.tasks),
        episodes=None if config.episodes == benchmark.episodes else config.episodes,
        execute=None if execute == horizon else execute,
    )
