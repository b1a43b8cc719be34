"""How far a run's evaluation has got. It counts a large study's records without parsing them."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from envs.benchmark import SimulatedBenchmark
from envs.registry import get_benchmark
from experiments.config.arguments import to_arguments
from experiments.config.commands import EvalCommand
from experiments.config.options import Job, Options
from experiments.config.settings import result_settings
from experiments.evaluation.episodes import plan_tasks
from experiments.evaluation.folder import Evaluation, place
from experiments.runs.records import HELD_OUT, RECORDS, stream_records
from experiments.runs.run import Run
from experiments.runs.study import PlannedCondition
from experiments.runtime.files import is_locked, modified
from octap.formats import read_json, read_lines, stream_lines

HELD_OUT_SO_FAR = "held_out_episodes.jsonl"


@dataclass(frozen=True)
class Tally:
    folder: Path
    done: int = 0
    planned: int | None = None
    error: str | None = None  # of an episode that could not be played

    @property
    def whole(self) -> bool:
        return self.done == self.planned

    @property
    def latest(self) -> float:
        return _latest(self.folder)

    @property
    def seconds(self) -> float:
        """Since it last began or carried on, which is when it lists its scenes."""
        began = modified(*_in_shards(self.folder, "scenes/*.jsonl"))
        return max(0, self.latest - began) if began else 0


def planned_job(options: Options, planned: PlannedCondition) -> Job[EvalCommand]:
    """The evaluation that a study gives a condition's runs."""
    settings = result_settings(planned.evaluation) | {"eval.splits": planned.splits, "run": "."}
    # A group's file may not be at hand. Only its name is needed, for the folder's.
    named = {key: settings.pop(key) for key in {"eval"} & settings.keys()}
    if named and named["eval"] in options.groups["eval"]:
        settings |= named
    [job] = options.jobs(to_arguments(settings))
    return replace(job, changes=job.changes | named)


def tally_planned(folder: Path, job: Job[EvalCommand]) -> Tally:
    own = Evaluation(replace(job.config, run=str(folder)), job.changes)
    if not isinstance(benchmark := own.benchmark, SimulatedBenchmark):
        return _held_out(own.folder)
    if "eval" in job.changes and (listed := _listed(own.folder)):  # by a file that we may lack
        return _count(own.folder, listed, benchmark)
    each, trained = own.config.episodes or benchmark.episodes, own.run.provenance
    planned = {
        split: each * len(tasks) * benchmark.scene_kinds(split, trained)
        for split, tasks in plan_tasks(benchmark, own.config, trained).items()
    }
    return _count(own.folder, planned, benchmark)


def tally_begun(folder: Path, run: Run) -> Tally:
    """`folder` is an evaluation's, whose settings only it knows."""
    benchmark = get_benchmark(run.section("benchmark"))
    if isinstance(benchmark, SimulatedBenchmark):
        return _count(folder, _listed(folder), benchmark)
    return _held_out(folder)


def evaluations(run: Path) -> list[Path]:
    """The folders of those that were begun, the latest first."""
    return sorted(run.glob("eval/[!.]*/"), key=_latest, reverse=True)


def is_playing(folder: Path) -> bool:
    return any(map(is_locked, _in_shards(folder, ".lock")))


def _latest(folder: Path) -> float:
    return modified(*_in_shards(folder, RECORDS), folder / HELD_OUT, folder / HELD_OUT_SO_FAR)


def _in_shards(folder: Path, pattern: str) -> list[Path]:
    return [*folder.glob(pattern), *folder.glob(f"shard-*/{pattern}")]


def _listed(folder: Path) -> dict[str, int]:
    """Each split's episodes. Every shard lists them all."""
    files = {file.name: file for file in sorted(_in_shards(folder, "scenes/*.jsonl"), key=modified)}
    return {
        first["split"]: file.read_bytes().count(b"\n")
        for file in sorted(files.values(), key=modified)
        if (first := next(stream_lines(file), None))
    }


def _count(folder: Path, planned: dict[str, int], benchmark: SimulatedBenchmark) -> Tally:
    counts, error = Counter[str](), None
    for file in _in_shards(folder, RECORDS):
        text = file.read_bytes()
        if not benchmark.revisions and b'"error": ' not in text:
            end = text.rfind(b"\n") + 1  # a kill may have cut the last line off
            counts.update({s: text.count(f'"split": "{s}"'.encode(), 0, end) for s in planned})
            continue
        for record in stream_records(file):
            split, task, episode = place(record)
            if split in planned and record.get("revision", 1) == benchmark.revisions.get(split, 1):
                if record.get("error"):
                    error = f"in episode {episode} of {task}, {record['error']}"
                else:
                    counts[split] += 1
    done = sum(min(counts[split], count) for split, count in planned.items())
    return Tally(folder, done, sum(planned.values()) or None, error)


def _held_out(folder: Path) -> Tally:
    if (folder / HELD_OUT).exists():
        count = read_json(folder / HELD_OUT).get("episodes", 0)
        return Tally(folder, count, count)
    return Tally(folder, len(read_lines(folder / HELD_OUT_SO_FAR)))
