"""What scores rest on, and where that is not the whole benchmark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from envs.benchmark import Provenance, SimulatedBenchmark
from envs.registry import kind_of
from envs.robotwin.benchmark import RANDOMISED_TASK
from experiments.analysis.conditions import listing
from experiments.analysis.sections import Row
from experiments.runs.records import CHANGE_THE_TEST
from octap.console import counted

EVALUATED = "evaluated with "
PLACEHOLDERS = "+stand-ins"  # ends the version of a simulator that lacks its real assets


def departures(row: Row, split: str) -> Iterator[str]:
    score, settings = row.scores[split], row.condition.settings
    for key, usual in CHANGE_THE_TEST.items():
        value = score.origin.changed.get(key) or settings.get(f"eval.{key}")
        if value and value != usual:
            yield f"{EVALUATED}eval.{key}={value}"
    if planner := settings.get("data.planner"):
        yield f"trained on demonstrations of the planner {planner}"
    if source := settings.get("data.source"):
        yield f"trained on {source} data"
    if any(value.endswith(PLACEHOLDERS) for each in score.origin.facts.values() for value in each):
        yield "evaluated among placeholder assets"
    kind = kind_of(row.condition.benchmark)
    split = split.removesuffix(f"_v{score.revision}")
    if not (kind and issubclass(kind, SimulatedBenchmark) and split in kind.splits):
        return
    if score.revision < kind.revisions.get(split, 1):
        yield f"scored on an earlier revision of {split}"
    benchmark = kind()
    published = benchmark.published()
    guess = Provenance(published.tasks, any(p.endswith(RANDOMISED_TASK) for p in score.parts))
    trained = row.runs[0].provenance if row.runs else guess
    if len(trained.tasks) < len(published.tasks):
        few = 0 < len(trained.tasks) <= 3 and {*trained.tasks} <= {*kind.tasks}
        named = f" ({', '.join(trained.tasks)})" if few else ""
        yield f"trained on {len(trained.tasks)} of {len(published.tasks)} tasks{named}"
    kinds = benchmark.scene_kinds(split, trained)
    if len(score.parts) < kinds * len(benchmark.split_tasks(split, published)):
        yield "scored on only some of the tasks"


def caveat(rows: Iterable[Row]) -> str:
    """A sentence that must go wherever these rows' scores go, or nothing."""
    scored = [(row, split) for row in rows for split in row.scores if row.estimate(split)]
    everyone = {row for row, _ in scored}
    found: dict[str, dict[Row, None]] = defaultdict(dict)
    for row, split in scored:
        for departure in departures(row, split):
            found[departure][row] = None
    said = []
    for text, some in found.items():
        if some.keys() == everyone:
            said.append(text)
        elif names := [row.name for row in some if text.removeprefix(EVALUATED) not in row.name]:
            said.append(f"{listing(names, between=' and ')} {text}")  # names may hold commas
    return f"Not the whole benchmark: {'; '.join(said)}." if said else ""


def sizes(rows: Iterable[Row]) -> str:
    """A sentence on how many seeds and episodes lie behind these rows' scores, or nothing."""

    def span(counts: list[int], what: str) -> str:
        return f"{min(counts):,} to " * (min(counts) < max(counts)) + counted(max(counts), what)

    if not (scores := [each for row in rows for each in row.scores.values() if each.estimate]):
        return ""
    seeds = span([len(each.seeds) for each in scores], "seed")
    episodes = span([each.episodes // len(each.seeds) for each in scores], "episode")
    return f"From {seeds}, with {episodes} of a split for each."
