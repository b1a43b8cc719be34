"""What each of a study's runs still needs, once its folder is known to hold that very run."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envs.benchmark import SimulatedBenchmark
from experiments.data.roots import is_at_hand
from experiments.evaluation.episodes import plan_tasks
from experiments.evaluation.folder import Evaluation
from experiments.runs.run import Run, earlier_run
from experiments.study.design import StudyCondition, StudyRun
from octap.formats import digest

if TYPE_CHECKING:  # it imports torch, which a new study does not need
    from experiments.data.dataset import Dataset


class Audit:
    def __init__(self) -> None:
        # Many runs share a dataset or a backbone.
        self.datasets: dict[str, Dataset] = {}
        self.digests: dict[str, str] = {}

    def steps(self, run: StudyRun) -> list[list[str]]:
        """The commands left to run. Other settings, data or weights are refused."""
        condition, folder = run.condition, str(run.folder)
        train = [*condition.train.line, f"seed={run.seed}", f"out={folder}"]
        evaluate = [*condition.evaluate.line, f"run={folder}"]
        earlier = earlier_run(replace(condition.train.config, seed=run.seed, out=folder))
        if condition.train.config.train.init or (earlier and earlier.parent):
            _check_parent(run, earlier)
        if earlier:
            self._require_unchanged(condition, earlier, run.folder)
        if not earlier or not Path(folder, "policy").exists():
            return [train, evaluate]
        from experiments.runs.integrity import require_unchanged

        require_unchanged(run.folder / "policy", earlier)
        scored = Evaluation(
            replace(condition.evaluate.config, run=folder), condition.evaluate.changes
        )
        return [] if scored.is_whole() else [evaluate]

    def _require_unchanged(self, condition: StudyCondition, earlier: Run, folder: Path) -> None:
        """The files that can change. A hub commit cannot, and a plan may have no dataset."""
        from experiments.runs.integrity import digest_backbone, pinned
        from experiments.training.train import read_data

        config = condition.train.config
        if is_at_hand(config.data.root):
            if (key := digest([asdict(config.benchmark), config.data.root])) not in self.datasets:
                self.datasets[key] = read_data(config)[0]
            data = self.datasets[key]
            earlier.require_contents(folder, {"data.root": data.digest_for(earlier)})
            earlier.require_embodiment(folder, data.embodiment.describe())
        if earlier.has_own_files:
            backbone = pinned(config.backbone, earlier)
            if (key := repr(backbone.sources())) not in self.digests:
                self.digests[key] = digest_backbone(backbone)
            earlier.require_contents(folder, {"backbone": self.digests[key]})


def _check_parent(run: StudyRun, earlier: Run | None) -> None:
    """Before any training: that it is there, is the same, and leaves the study's splits unseen."""
    from experiments.runs.lineage import find_parent, require_same_parent

    condition = run.condition
    parent = find_parent(replace(condition.train.config, seed=run.seed))
    if earlier:
        require_same_parent(run.folder, earlier, parent)
    if parent and isinstance(benchmark := condition.benchmark, SimulatedBenchmark):
        seen = parent.seen(benchmark.name, condition.trained_on)
        plan_tasks(benchmark, condition.evaluate.config.eval, seen)
