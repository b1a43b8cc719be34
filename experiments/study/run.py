"""`octap study`: trains, evaluates and reports whatever a study still lacks."""

from experiments.files import find_files
from experiments.launch.task import Task
from experiments.records import HELD_OUT, RECORDS
from experiments.report.study import STUDY_FILE
from experiments.study.design import Design
from octap.console import say
from octap.errors import OctapError, require, require_no_failures
from octap.formats import write_json


def run_study(design: Design) -> None:
    for arm in design.arms:
        require(arm.has_data, f"name the {arm.benchmark.name} dataset with data.root=FOLDER")
        require(arm.collect or arm.root.is_dir(), f"data.root {arm.root} is not a folder")
    tasks, failures = [], {}
    for run in design.runs:
        try:
            tasks += [Task(run.name, steps)] if (steps := run.steps()) else []
        except OctapError as error:
            failures[run.name] = str(error).partition("\n")[0]
    finished = len(design.runs) - len(tasks) - len(failures)
    say(f"{finished} of {len(design.runs)} runs are finished.")
    _collect(design)
    write_json(design.out / STUDY_FILE, design.describe())
    failures |= design.launcher.run(tasks, design.out / "logs")
    try:
        if any(find_files(design.out, name) for name in (RECORDS, HELD_OUT)):
            from experiments.report.page import report

            report(design.out)
    finally:
        require_no_failures(failures, len(design.runs))


def _collect(design: Design) -> None:
    """Once, before the runs that share the dataset."""
    for job in {arm.root: arm.collect for arm in design.arms if arm.collect}.values():
        from experiments.collect import collect

        collect(job.config)
