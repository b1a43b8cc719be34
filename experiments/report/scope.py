"""Where a score is not the whole benchmark's. A row's name leaves out what all rows share."""

from collections import defaultdict
from collections.abc import Iterator

from envs.benchmark import Provenance, SimulatedBenchmark
from envs.registry import BENCHMARKS
from envs.robotwin.benchmark import RANDOMISED_TASK
from experiments.records import CHANGE_THE_TEST
from experiments.report.conditions import listing
from experiments.report.sections import Row, Section

STAND_INS = "+stand-ins"  # ends the version of a simulator that lacks its real assets


def departures(row: Row, split: str) -> Iterator[str]:
    score, settings = row.scores[split], row.condition.settings
    for key, usual in CHANGE_THE_TEST.items():
        value = score.origin.changed.get(key) or settings.get(f"eval.{key}", usual)
        if value != usual:
            yield f"played with eval.{key}={value}"
    if any(value.endswith(STAND_INS) for each in score.origin.facts.values() for value in each):
        yield "played among stand-in assets"
    kind = BENCHMARKS.get(row.condition.benchmark)
    if not (kind and issubclass(kind, SimulatedBenchmark) and split in kind.splits):
        return
    benchmark = kind()
    published = benchmark.published()
    guess = Provenance(published.tasks, any(p.endswith(RANDOMISED_TASK) for p in score.parts))
    trained = row.runs[0].provenance if row.runs else guess
    if len(trained.tasks) < len(published.tasks):
        yield f"trained on {len(trained.tasks)} of {len(published.tasks)} tasks"
    kinds = benchmark.scene_kinds(split, trained)
    if len(score.parts) < kinds * len(benchmark.split_tasks(split, published)):
        yield "scored on only some of the tasks"


def caveat(section: Section) -> str:
    """A sentence that must go wherever the section's scores go, or nothing."""
    scored = [(row, split) for row in section.rows for split in row.scores if row.estimate(split)]
    everyone = {row for row, _ in scored}
    rows: dict[str, dict[Row, None]] = defaultdict(dict)
    for row, split in scored:
        for departure in departures(row, split):
            rows[departure][row] = None
    said = [
        text if some.keys() == everyone else f"{listing(row.name for row in some)} {text}"
        for text, some in rows.items()
    ]
    return f"Not the whole benchmark: {'; '.join(said)}." if said else ""
