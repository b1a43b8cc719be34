"""Finds episodes that an evaluation of another length has already played."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from envs.benchmark import Episode, SimulatedBenchmark
from experiments.analysis.conditions import EPISODES
from experiments.evaluation.episodes import protocol
from experiments.evaluation.folder import Evaluation, Place, place, scenes_file, shard_folders
from experiments.runs.records import CHANGE_THE_TEST, RECORDS, Record, stream_records
from experiments.runs.upgrade import settings_of
from octap.errors import OctapError
from octap.fields import from_stored
from octap.formats import digest, read_lines

SAME = ("benchmark", "backbone", "seed", "training", "weights", "precision", "revision")


class Played(NamedTuple):
    record: Record
    folder: Path  # from which its video's path starts


def played_elsewhere(
    evaluation: Evaluation,
    benchmark: SimulatedBenchmark,
    plan: dict[str, list[Episode]],
    common: dict[str, Record],
) -> Iterator[Played]:
    """Finished records of these weights and settings, on exactly the episodes of this plan.

    A record's `protocol` is a digest of its whole list of episodes, so it proves which list
    that was: the start of this plan, or the scenes that are stored beside it.
    """

    def proven(record: Record, folder: Path) -> set[Place]:
        own, stored = plan[record["split"]], []
        with suppress(OctapError, TypeError):  # damaged scenes prove nothing
            lines = read_lines(scenes_file(folder, benchmark, record["split"]))
            stored = [from_stored(Episode, line) for line in lines]
        count = (record.get("planned") or 0) // len({episode.task for episode in own})
        named = str(record.get("protocol")).partition(" ")[0]
        for listed in ([episode for episode in own if episode.index < count], stored):
            if protocol(benchmark, evaluation.config, listed) == named:
                theirs = {digest(asdict(episode)) for episode in listed}
                return {(e.split, e.task, e.index) for e in own if digest(asdict(e)) in theirs}
        return set()

    for folder in (each for other in evaluation.others() for each in shard_folders(other)):
        known: dict[object, set[Place]] = {}
        with suppress(OctapError):  # another evaluation's damage must not stop this one
            for record in stream_records(folder / RECORDS):
                if record.get("error") or not _is_alike(record, common.get(record["split"])):
                    continue
                if (key := (record["split"], str(record.get("protocol")))) not in known:
                    known[key] = proven(record, folder)
                if place(record) in known[key]:
                    yield Played(record, folder)


def _is_alike(record: Record, wanted: Record | None) -> bool:
    return (
        wanted is not None
        and all(record.get(key) == wanted.get(key) for key in (*SAME, *CHANGE_THE_TEST))
        and settings_of(record) | {EPISODES: ""} == settings_of(wanted) | {EPISODES: ""}
    )
