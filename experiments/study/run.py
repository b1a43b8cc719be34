"""`octap study`: trains, evaluates and reports whatever a study still lacks."""

import psutil

from experiments.data.roots import find_roots
from experiments.launch.task import Task
from experiments.runs.records import find_records
from experiments.runtime.cores import usable_cores
from experiments.study.audit import Audit
from experiments.study.design import Design
from experiments.study.manifest import write_manifest
from octap.console import say
from octap.errors import OctapError, require, require_no_failures

SMALL_HEAD, SMALL_BACKBONE = 10e6, 600e6  # parameters
RUN_BYTES = 3e9  # besides the backbone: libraries, simulators and activations


def run_study(design: Design) -> None:
    for condition in design.conditions:
        require(
            condition.has_data, f"name the {condition.benchmark.name} dataset with data.root=FOLDER"
        )
        if not condition.collect:
            find_roots(condition.root)
    _collect(design)
    audit = Audit()
    tasks = [
        Task(run.name, steps, str(run.folder.resolve()))
        for run in design.runs
        if (steps := audit.steps(run))
    ]
    say(f"{len(design.runs) - len(tasks)} of {len(design.runs)} runs are finished.")
    design.launcher.require_not_queued(tasks)
    write_manifest(design)
    failures = design.launcher.run(tasks, design.out / "logs", _at_once(design) if tasks else 0)
    try:
        if find_records(design.out):
            from experiments.report.page import report

            report(design.out)
    finally:
        require_no_failures(failures, len(design.runs))


def _collect(design: Design) -> None:
    """Once, before the runs that share the dataset."""
    for job in {
        condition.root: condition.collect for condition in design.conditions if condition.collect
    }.values():
        from experiments.data.collect import collect

        collect(job)


def _at_once(design: Design) -> int:
    """How many runs share the cores: 0, unless all are small and no launcher was asked for."""
    configs, cores = [condition.train.config for condition in design.conditions], usable_cores()
    if not design.launcher.is_default or min(cores, len(design.runs)) < 2:
        return 0
    if any(
        c.backbone.mode != "frozen" or c.data.augment or c.policy.rough_size > SMALL_HEAD
        for c in configs
    ):
        return 0
    from backbones.hardware import pick_device
    from experiments.training.memory.estimate import count_parameters

    if any(pick_device(config.device).type != "cpu" for config in configs):
        return 0
    try:
        sizes = [count_parameters(config.backbone) for config in configs]
    except OctapError:  # its own runs will say what is wrong, and the others go on
        return 0
    if not all(0 < size <= SMALL_BACKBONE for size in sizes):
        return 0
    room = psutil.virtual_memory().available // (RUN_BYTES + 4 * max(sizes))
    return min(cores, len(design.runs), int(room)) if room >= 2 else 0
