"""`octap study`: trains, evaluates and reports whatever a study still lacks."""

from experiments.data.roots import find_roots
from experiments.launch.task import Task
from experiments.runs.records import find_records
from experiments.study.audit import Audit
from experiments.study.design import Design
from experiments.study.manifest import write_manifest
from octap.console import say
from octap.errors import require, require_no_failures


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
    failures = design.launcher.run(tasks, design.out / "logs")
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
