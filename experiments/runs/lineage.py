"""What a policy has learnt from, through all its parents, and the parent that a run starts from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from envs.benchmark import Provenance
from envs.registry import kind_of
from experiments.config.commands import TrainCommand
from experiments.runs.run import RUN_FILE, Run, digest_policy
from octap.errors import naming, require
from octap.formats import digest, read_versioned, write_json
from policy.location import DESCRIPTION, HUB, LINEAGE, locate

FORMAT_VERSION = 1
ANY_DATA = ("custom", "gym")  # benchmarks that do not know what their datasets hold


@dataclass
class Lesson:
    """One run's data. It names no path, since it goes wherever the policy is shared."""

    benchmark: str
    provenance: dict[str, Any]
    data: str  # its digest
    holdout: float
    episodes: list[str] | None = None  # a hash of each one's actions

    @classmethod
    def of(cls, run: Run, episodes: list[str] | None = None) -> Self:
        benchmark, named = run.section("benchmark"), run.changes.get
        seen = Provenance(run.tasks, run.randomised, named("data.planner"), named("data.source"))
        holdout = benchmark["holdout"] or 0
        return cls(benchmark["name"], asdict(seen), run.contents["data.root"], holdout, episodes)


@dataclass
class Parent:
    folder: Path
    weights: str  # their digest
    training: str  # equal for parents that differ in their seed alone, so that their children pool
    lessons: list[Lesson] | None  # None where nothing tells

    def seen(self, benchmark: str, own: Provenance) -> Provenance:
        """With `own`, but for its tasks, which are the ones to test. What is unknown was seen."""
        lessons = self.lessons or []
        if not lessons or any(each.benchmark in ANY_DATA for each in lessons):
            splits = getattr(kind_of(benchmark), "splits", ())
            own = replace(own, randomised=own.randomised or "clean2random" in splits)
        earlier = (each.provenance for each in lessons if each.benchmark == benchmark)
        return Provenance.merge([own, *(replace(Provenance(**each), tasks=[]) for each in earlier)])

    def require_unseen(self, data: str, holdout: float, held_out: list[str]) -> None:
        for lesson in self.lessons or ():
            leaked = lesson.data == data and lesson.holdout < holdout  # all that older runs tell
            require(
                {*held_out}.isdisjoint(lesson.episodes) if lesson.episodes else not leaked,
                f"{self.folder} was trained on episodes that this run would hold out. Name its "
                "datasets as it did, with its own holdout, or give benchmark.holdout=0.",
            )


def find_parent(command: TrainCommand) -> Parent | None:
    """`train.init` is a policy, a run or a hub id, in which {seed} stands for the run's."""
    if not (name := command.train.init.replace("{seed}", str(command.seed))):
        return None
    with naming("train.init"):
        folder = locate(name if name.startswith(HUB) else _within_run(name))
        require((folder / DESCRIPTION).is_file(), f"{folder} holds no finished policy")
    weights = digest_policy(folder)
    run = Run.read(folder.parent) if folder.with_name(RUN_FILE).is_file() else None
    if run and folder.name == "policy":
        require(run.policy == weights, f"{folder} was damaged or changed after training")
    if (file := folder / LINEAGE).exists():
        stored = read_versioned(file, FORMAT_VERSION)
        with naming(f"{file} is damaged", (KeyError, TypeError)):
            lessons = [Lesson(**each) for each in stored["lessons"]]
            return Parent(folder, weights, stored["training"], lessons)
    if run and run.policy == weights:  # up to 0.3.0, only its run knew
        return Parent(folder, weights, run.training, [Lesson.of(run)])
    return Parent(folder, weights, weights, None)


def require_same_parent(folder: Path, earlier: Run, parent: Parent | None) -> None:
    require(
        earlier.parent == (parent and parent.weights),
        f"{folder} was begun from {'another policy' if earlier.parent else 'no policy'}\n"
        "Repeat its train.init, or name another folder with out=.",
    )


def write_lineage(
    policy: Path, run: Run, episodes: list[str], parent: Parent | None, update: int | None = None
) -> None:
    """`update` is a snapshot's."""
    # A parent of which nothing is known counts as one that learnt from any data.
    earlier = (
        (parent.lessons or [Lesson("custom", asdict(Provenance([], False)), "", 0)])
        if parent
        else []
    )
    lessons = [asdict(each) for each in (*earlier, Lesson.of(run, episodes))]
    training = run.training if update is None else digest([run.training, update])[:16]
    content = {"format_version": FORMAT_VERSION, "training": training, "lessons": lessons}
    write_json(policy / LINEAGE, content)


def _within_run(name: str) -> str:
    return str(policy) if (policy := Path(name, "policy").expanduser()).is_dir() else name
