"""`octap plan`: a study's runs, what they will cost, and what they can detect."""

import gc
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from math import sqrt

import torch

from backbones import hub
from backbones.registry import outline
from envs.benchmark import SimulatedBenchmark
from experiments.analysis.statistics import detectable_gap
from experiments.config.commands import PlanCommand
from experiments.evaluation.checkpoints import chosen_updates
from experiments.runs.study import EVERY
from experiments.study.audit import Audit
from experiments.study.design import Design, StudyCondition, StudyRun
from experiments.study.manifest import describe
from experiments.study.memory import assumed, memory_columns
from experiments.study.progress import FAILED, RUNNING, Progress, Watcher
from experiments.study.trial import Cost, trial
from experiments.training.checkpoints import newest_position
from experiments.training.memory.footprint import GB
from octap.console import Row, counted, print_table, say
from octap.errors import OctapError, naming
from policy.heads.flow import FlowHead

USUAL_WIDTH = 32  # of a state and an action, which hardly change the head's size
# Weights and two moments, twice: the old checkpoint goes only once the new one is whole.
CHECKPOINTS = 6


def plan(design: Design) -> None:
    command: PlanCommand = design.command
    costs = {condition.name: _cost(design, condition, command) for condition in design.conditions}
    hardware = assumed(design, command)
    memory = {
        condition.name: memory_columns(condition, hardware) for condition in design.conditions
    }
    audit, seeds = Audit(), len(design.file.seeds)
    comparisons, study = Counter[str](), describe(design)
    named = {condition.name: condition for condition in design.conditions}
    for a, _, split in study.tested():  # those of a benchmark are corrected for together
        comparisons[named[a].benchmark.name] += len(named[a].tasks) if split == EVERY else 1
    gaps = {
        name: _gap(each, seeds, comparisons[each.benchmark.name], command.run_sd)
        for name, each in named.items()
    }
    watcher, planned = Watcher(), {condition.name: condition for condition in study.conditions}
    seen = [watcher.look(run.folder, planned[run.condition.name]) for run in design.runs]
    rows: list[Row] = [
        _row(design, audit, run, costs[run.condition.name], now)
        | memory[run.condition.name]
        | gaps[run.condition.name]
        for run, now in zip(design.runs, seen, strict=True)
    ]
    print_table(rows, command.format)
    say(f"\n{sum(row['status'] != 'finished' for row in rows)} of {len(rows)} runs are left.")
    say(
        f"GPU memory: estimated for each run on {counted(hardware.ranks, 'GPU')} of "
        f"{hardware.capacity / GB:.0f} GB (gpus=, gpu_gb=). A study takes as many with processes=."
    )
    _say_disk(rows, list(costs.values()))
    for column, what, option in (
        ("train_hours", "Training", "rate=SAMPLES_PER_SECOND"),
        ("eval_hours", "Evaluation", "eval_rate=EPISODES_PER_MINUTE"),
    ):
        hours = [row[column] for row in rows]
        if None in hours:
            say(f"{what}: add trial=true to time it here, or give {option}.")
        else:
            say(f"{what}: {sum(hours):,.1f} hours left, on one device.")
    for name, gap in {
        named[n].benchmark.name: g["detectable_gap"] for n, g in gaps.items()
    }.items():
        if gap is None:
            say(f"{name}: a verdict takes a simulator, two conditions and two seeds.")
        elif gap >= 100:
            say(f"{name}: {seeds} seeds can detect no gap among {comparisons[name]} comparisons.")
        else:
            say(
                f"{name}: with {seeds} seeds, at p < 0.05/{comparisons[name]}, a gap of {gap:.1f} "
                f"points is found 4 times in 5, if runs vary by {command.run_sd:g} (run_sd=) "
                "besides their episodes' noise."
            )


def _cost(design: Design, condition: StudyCondition, command: PlanCommand) -> Cost:
    config = condition.train.config
    with naming(condition.name):
        cost = trial(condition) if command.trial else _from_card(design, condition)
    if command.trial:
        gc.collect()  # a model holds cycles, and would otherwise stay on the GPU
    folders = filter(hub.is_local, deepcopy(config.backbone).sources().values())
    return replace(
        cost,
        copied=sum(file.stat().st_size for each in folders for file in hub.model_files(each)),
        update=config.train.batch_size / command.rate if command.rate else cost.update,
        episode=60 / command.eval_rate if command.eval_rate else cost.episode,
    )


def _from_card(design: Design, condition: StudyCondition) -> Cost:
    """Sizes alone. A fine-tuned backbone counts whole, which is a little too much."""
    backbone, head = condition.train.config.backbone, condition.train.config.policy
    if (found := outline(backbone, design.files.card(backbone.name))) is None:
        return Cost()
    with torch.device("meta"):
        built = FlowHead(head, backbone.taps, found.width, USUAL_WIDTH, USUAL_WIDTH)
    own, whole = (sum(weight.numel() for weight in m.parameters()) for m in (built, found.model))
    stored = backbone.mode == "finetune" or backbone.train_vision or backbone.init == "random"
    return Cost(policy=4 * (own + whole * stored))


def _row(design: Design, audit: Audit, run: StudyRun, cost: Cost, now: Progress) -> Row:
    config, episodes = run.condition.train.config, sum(count_episodes(run.condition))
    every, last = config.train.keep_every, config.train.updates
    wanted = run.condition.evaluate.config.eval.checkpoints
    episodes *= 1 + len(chosen_updates(wanted, range(every or last, last, every or 1), last))
    try:
        steps = len(audit.steps(run))
        done = newest_position(run.folder).update if steps == 2 else config.train.updates
        status = ("finished", "trained", f"at update {done}" if done else "new")[steps]
        if steps and now.state == RUNNING:
            done, status = now.update, f"running: {now.doing}"
        elif steps and now.state == FAILED:
            status = f"failed: {now.reason}"
    except OctapError as error:
        steps, done, status = 2, 0, f"refused: {str(error).splitlines()[0]}"
    builds = steps == 2 and (run.seed == design.file.seeds[0] or config.backbone.init == "random")
    updates = config.train.updates - done
    training = cost.update and (updates * cost.update + builds * cost.caching) / 3600
    evaluation = cost.episode and max(episodes - now.episode, 0) * cost.episode / 3600
    return {
        "arm": run.condition.name,
        "seed": run.seed,
        "status": status,
        "updates": config.train.updates,
        "episodes": episodes,
        "disk_gb": cost.policy and (cost.policy + cost.copied + builds * cost.cache) / 1e9,
        "train_hours": training if updates else 0.0,
        "eval_hours": evaluation if steps and episodes else 0.0,
    }


def count_episodes(condition: StudyCondition) -> list[int]:
    """Of each split."""
    if not isinstance(benchmark := condition.benchmark, SimulatedBenchmark):
        return []
    each = condition.evaluate.config.eval.episodes or benchmark.episodes
    return [
        each * len(tasks) * benchmark.scene_kinds(split, condition.trained_on)
        for split, tasks in condition.tasks.items()
    ]


def _gap(condition: StudyCondition, seeds: int, comparisons: int, run_sd: float) -> Row:
    """On the split with the fewest episodes: in points, and in SDs of a run's score."""
    if not (seeds > 1 and comparisons and (episodes := min(count_episodes(condition), default=0))):
        return {"detectable_gap": None, "detectable_gap_sds": None}
    gap = detectable_gap(seeds, comparisons, run_sd, episodes)
    return {"detectable_gap": gap, "detectable_gap_sds": gap / sqrt(run_sd**2 + 50**2 / episodes)}


def _say_disk(rows: list[Row], costs: list[Cost]) -> None:
    if any(cost.policy is None for cost in costs):
        say("Disk: a backbone has no card that gives its size; add trial=true to measure it.")
        return
    largest = CHECKPOINTS * max(cost.policy or 0 for cost in costs) / 1e9
    timed = all(cost.trial for cost in costs)
    say(
        f"Disk: {sum(row['disk_gb'] for row in rows):,.1f} GB of policies"
        f"{' and cached taps' if timed else ''}, and up to {largest:,.1f} GB of checkpoints for "
        "each run in progress."
    )
