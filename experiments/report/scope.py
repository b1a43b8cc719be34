"""Where a score is not the whole benchmark's. A row's name leaves out what all rows share."""

from collections import defaultdict
from collections.abc import Iterator

from envs.benchmark import SimulatedBenchmark
from envs.registry import BENCHMARKS
from experiments.report.conditions import listing
from experiments.report.sections import Row, Section

STAND_INS = "+stand-ins"  # ends the version of a simulator that lacks its real assets
CHANGE_THE_TEST = ("eval.control", "eval.step_limit")


def departures(row: Row, split: str) -> Iterator[str]:
    score, settings = row.scores[split], row.condition.settings
    yield from (f"played with {key}={settings[key]}" for key in CHANGE_THE_TEST if key in settings)
    if any(value.endswith(STAND_INS) for each in score.origin.facts.values() for value in each):
        yield "played among stand-in assets"
    kind = BENCHMARKS.get(row.condition.benchmark)
    if not (kind and issubclass(kind, SimulatedBenchmark) and split in kind.splits):
        return
    benchmark = kind()
    published, kinds = benchmark.published(), 1
    for run in row.runs[:1]:
        kinds = benchmark.scene_kinds(split, run.provenance)
        if len(run.tasks) < len(published.tasks):
            yield f"trained on {len(run.tasks)} of {len(published.tasks)} tasks"
    if len(score.parts) < kinds * len(benchmark.split_tasks(split, published)):
        yield "scored on only some of the tasks"


def caveat(section: Section) -> str:
    """A sentence that must go wherever the section's scores go, or nothing."""
    scored = [(row, split) for row in section.rows for split in row.scores if row.estimate(split)]
    everyone = {row for row, _ in scored}
    rows: dict[str, dict[Row, None]] = defaultdict(dict)
    for row, split in () if section.held_out else scored:
        for departure in departures(row, split):
            rows[departure][row] = None
    said = [
        text if some.keys() == everyone else f"{listing(row.name for row in some)} {text}"
        for text, some in rows.items()
    ]
    return f"Not the whole benchmark: {'; '.join(said)}." if said else ""
