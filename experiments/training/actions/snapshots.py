"""Saves a run's policy: along the way, and at its end."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor

from experiments.config.sections import TrainConfig
from experiments.data.dataset import hash_episodes
from experiments.runs.lineage import Parent, write_lineage
from experiments.runs.run import SNAPSHOTS, Run, digest_policy
from experiments.runtime.distributed import Ranks
from experiments.training import checkpoints
from experiments.training.averaging import Average
from experiments.training.identity import DataGuard
from experiments.training.objective import Callback
from octap.errors import naming
from octap.formats import staged
from policy.policy import Policy


@dataclass
class Snapshots(Callback):
    policy: Policy
    average: Average
    guard: DataGuard
    parent: Parent | None
    config: TrainConfig
    ranks: Ranks
    out: Path

    @cached_property
    def episodes(self) -> list[str]:
        return hash_episodes(self.guard.samples.parts)

    def after_update(self, update: int) -> None:
        every = self.config.keep_every
        if every and update % every == 0 and update < self.config.updates:
            self.guard.before_checkpoint()
            self.save(update)

    def save(self, update: int | None = None) -> None:
        """Every rank calls this. Without an update, it is the final policy."""
        weights = self.ranks.gather(self.policy.own_weights() | self.average.state())
        self.ranks.on_main(lambda: self._write(weights, update))

    def _write(self, weights: dict[str, Tensor], update: int | None) -> None:
        checkpoints.require_finite(weights)
        out, run = self.out, Run.read(self.out)
        place = out / "policy" if update is None else out / SNAPSHOTS / str(update)
        if update is not None:
            shutil.rmtree(place, ignore_errors=True)  # from before a kill
        with (
            naming(f"cannot save the policy in {out}", (OSError, SafetensorError)),
            staged(place) as draft,
        ):
            self.policy.save(draft, weights)
            write_lineage(draft, run, self.episodes, self.parent, update)
            if update is None:
                replace(run, policy=digest_policy(draft)).write(out)
        if update is None:
            shutil.rmtree(out / checkpoints.FOLDER, ignore_errors=True)
