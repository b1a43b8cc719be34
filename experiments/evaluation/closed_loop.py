"""Rolls out the episodes that an evaluation still lacks, and records each as it ends."""

import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cache, partial
from itertools import batched
from pathlib import Path

from envs.benchmark import Episode, SimulatedBenchmark
from envs.readers.video import FAULTS, write_video
from envs.workers import Worker, start_workers
from experiments.analysis.score_table import summarise
from experiments.analysis.scores import as_row
from experiments.config.commands import EvalCommand
from experiments.config.sections import EvalConfig, installation
from experiments.evaluation.episodes import plan_episodes, protocol
from experiments.evaluation.folder import Evaluation, Place, place, scenes_file, stem
from experiments.evaluation.probing import OBSERVATIONS, keep_probe, probe_taps
from experiments.evaluation.reuse import Played, played_elsewhere
from experiments.evaluation.rollouts import Rollout, roll_out, simulators
from experiments.runs.probe import Probe
from experiments.runs.records import CHANGE_THE_TEST, RECORDS, Record, read_records
from octap.console import Row, counted, progress, say
from octap.errors import require
from octap.formats import append_line, staged, write_lines
from policy.policy import Policy
from policy.storage import read_description

HOPELESS = 5  # errors in a row, after which the machine is at fault


def closed_loop(
    command: EvalCommand,
    benchmark: SimulatedBenchmark,
    evaluation: Evaluation,
    identity: Record,
    share: tuple[int, int],
) -> tuple[list[Row], list[Record]]:
    """`share` is this shard's number and their count. Returns the scores, and any new errors."""
    config, run, folder = command.eval, evaluation.run, evaluation.folder
    if installed := benchmark.identify(installation(config)):
        _source(benchmark, installed, evaluation.records())  # before any search for seeds
    plan = plan_episodes(benchmark, config, run.provenance)
    if config.splits is None:
        for split in set(benchmark.splits) - benchmark.splits_for(run.provenance).keys():
            say(f"Leaving out {split}: this run trained on randomised scenes.")
    common = {
        split: identity
        | {"split": split, "planned": len(listed), "protocol": protocol(benchmark, config, listed)}
        | ({"revision": benchmark.revisions[split]} if split in benchmark.revisions else {})
        for split, listed in plan.items()
    }
    number, shards = share
    mine = [episode for listed in plan.values() for episode in listed][number - 1 :: shards]
    with evaluation.claim(number, shards) as own:
        records = _earlier_records(evaluation, common)
        done = {place(record) for record in records if not record.get("error")}
        todo = {key: e for e in mine if (key := (e.split, e.task, e.index)) not in done}
        new: list[Record] = []
        if todo:
            stored = read_records(own / RECORDS)
            kept = [r for r in stored if place(r) not in todo or not evaluation.is_current(r)]
            write_lines(own / RECORDS, kept)  # less errors, and a line that a kill cut off
            for split, listed in plan.items():
                write_lines(scenes_file(own, benchmark, split), map(asdict, listed))
            found = played_elsewhere(evaluation, benchmark, plan, common)
            if offered := [each for each in found if place(each.record) in todo]:
                source = _source(benchmark, installed or _versions(benchmark, evaluation), records)
                reused = _reuse(offered, source, common, own)
                records, done = records + reused, done | set(map(place, reused))
        # Episodes that failed before go last, so that they cannot hold up the others for good.
        failed = {place(record) for record in records}
        episodes = [todo[key] for key in sorted(todo, key=failed.__contains__) if key not in done]
        with ExitStack() as stack:

            @cache
            def start() -> tuple[Policy, list[Worker]]:
                """Only once something needs them."""
                policy = Policy.load(evaluation.policy, command.device, config.precision)
                workers = simulators(policy, benchmark, config, len(episodes) or 1)
                return policy, stack.enter_context(workers)

            if episodes:
                new = _roll_out(
                    *start(), config, benchmark, installed, episodes, common, records, own
                )
            # The first split in the folder, so that one which is added later changes no figure.
            present = {*plan, *(record["split"] for record in records)}
            split = next((each for each in benchmark.splits if each in present), "")
            if number == 1 and split in plan and not any("error" in record for record in new):
                first = sorted(plan[split], key=lambda episode: episode.index)[:OBSERVATIONS]
                probe = partial(_probe, start, first, config)
                keep_probe(evaluation, common[split], list(map(asdict, first)), probe)
    say(f"The records are in {own / RECORDS if todo else folder}")
    scores = summarise(r for r in _earlier_records(evaluation, common) if r["split"] in plan)
    return list(map(as_row, scores)), [record for record in new if record.get("error")]


def _earlier_records(evaluation: Evaluation, common: dict[str, Record]) -> list[Record]:
    records, folder = evaluation.records(), evaluation.folder
    for record in records:
        own = record | {"protocol": str(record.get("protocol")).partition(" ")[0]}
        differing = [
            key
            for key, value in common.get(record["split"], {}).items()
            if own.get(key) != value
            and key not in (*CHANGE_THE_TEST, "settings")  # others cover those
        ]
        require(
            not differing,
            f"{folder} holds results with another {' and '.join(differing)}; move it away",
        )
    return records


def _versions(benchmark: SimulatedBenchmark, evaluation: Evaluation) -> dict[str, str]:
    """Only a running simulator can name its sources."""
    if not benchmark.sources:
        return {}
    embodiment = read_description(evaluation.policy)[2].describe()
    with start_workers(benchmark.simulator(embodiment, installation(evaluation.config)), 1) as one:
        return one[0].versions or {}


def _reuse(
    offered: list[Played], source: str, common: dict[str, Record], folder: Path
) -> list[Record]:
    """Copies them in, so that an evaluation's folder is whole by itself."""
    records: dict[Place, Record] = {}
    for theirs, home in offered:
        if place(theirs) in records or theirs["protocol"].partition(" ")[2] != source.strip():
            continue
        record = records[place(theirs)] = theirs | common[theirs["split"]] | {"video": None}
        record["protocol"] += source
        if video := theirs.get("video"):
            name = f"videos/{Path(video).name}"
            with suppress(OSError), staged(folder / name) as draft:
                shutil.copyfile(home / name, draft)
                record["video"] = name
        append_line(folder / RECORDS, record)
    if records:
        say(f"Reusing {counted(len(records), 'episode')}, played with another eval.episodes.")
    return list(records.values())


def _roll_out(
    policy: Policy,
    workers: list[Worker],
    config: EvalConfig,
    benchmark: SimulatedBenchmark,
    installed: dict[str, str],
    episodes: list[Episode],
    common: dict[str, Record],
    earlier: list[Record],
    folder: Path,
) -> list[Record]:
    """Adds each episode's record to the file as it ends."""
    records = []
    recorded = Counter((r["split"], r["task"], r["success"]) for r in earlier if r.get("video"))
    with progress("Evaluating", len(episodes)) as bar:
        simulator = (workers[0].versions or {}) | installed
        source = _source(benchmark, simulator, earlier)
        for rollout in roll_out(policy, workers, episodes, config):
            episode = rollout.episode
            record: Record = common[episode.split] | {
                "task": episode.task,
                "episode": episode.index,
            }
            record["protocol"] += source
            if rollout.error:
                record |= {"success": None, "error": rollout.error}
            else:
                success = bool(rollout.status["success"])
                record |= {
                    "success": success,
                    "steps": rollout.status["steps"],
                    "instruction": rollout.instruction,
                    "simulator": simulator,
                    "video": None,
                }
                details = {
                    "failure": rollout.status.get("failure"),
                    "baselines": benchmark.baselines(episode),
                }
                record |= {key: value for key, value in details.items() if value}
                if recorded[kind := (episode.split, episode.task, success)] < config.videos:
                    record["video"] = _save_video(rollout, folder, benchmark)
                    recorded[kind] += record["video"] is not None
            append_line(folder / RECORDS, record)
            records.append(record)
            bar.advance(note=episode.split)
            if sum("error" in record for record in records[-HOPELESS:]) == HOPELESS:
                break
    return records


def _probe(
    start: Callable[[], tuple[Policy, list[Worker]]], episodes: list[Episode], config: EvalConfig
) -> Probe:
    """On each episode's first observation, which is the same for every policy."""
    (policy, workers), observations = start(), []
    for some in batched(episodes, len(workers)):
        for rollout in [
            Rollout(e, worker, policy, config) for e, worker in zip(some, workers, strict=False)
        ]:
            rollout.hear()
            observations.append(rollout.observation())
    return probe_taps(policy, observations)


def _source(benchmark: SimulatedBenchmark, versions: dict[str, str], earlier: list[Record]) -> str:
    """Ends the protocol's name, so that results from two sources are never pooled or compared."""
    source = "".join(f" {name} {versions[name]}" for name in benchmark.sources if name in versions)
    for record in earlier:
        before = record["protocol"].partition(" ")[2]
        require(
            before == source.strip(),
            f"this evaluation began on {before or 'a simulator that it does not name'}, and"
            f"{source} has other scenes; name the same simulator with eval.python and eval.root, "
            "or move the evaluation's folder away",
        )
    return source


def _save_video(rollout: Rollout, folder: Path, benchmark: SimulatedBenchmark) -> str | None:
    if (frames := rollout.record_video()) is None:
        return None
    episode = rollout.episode
    name = f"videos/{stem(benchmark, episode.split)}-{episode.task}-{episode.index}.mp4"
    try:
        with staged(folder / name) as draft:
            write_video(draft, frames, benchmark.fps, lossless=False)
    except FAULTS as error:  # the episode's result matters more
        say(f"Could not save {name}: {error}")
        return None
    return name
