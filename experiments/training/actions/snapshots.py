"""Keeps loadable policies along a run's way."""

import shutil
from pathlib import Path

from safetensors import SafetensorError

from experiments.config.sections import TrainConfig
from experiments.runs.run import SNAPSHOTS
from experiments.runtime.distributed import Ranks
from experiments.training.objective import Callback
from octap.errors import naming
from octap.formats import staged
from policy.policy import Policy


class Snapshots(Callback):
    def __init__(self, policy: Policy, config: TrainConfig, ranks: Ranks, out: Path) -> None:
        self.policy, self.config, self.ranks, self.out = policy, config, ranks, out

    def after_update(self, update: int) -> None:
        every, place = self.config.keep_every, self.out / SNAPSHOTS / str(update)
        if every and update % every == 0 and update < self.config.updates:
            weights = self.ranks.gather(self.policy.own_weights())
            if self.ranks.is_main:
                shutil.rmtree(place, ignore_errors=True)  # from before a kill
                with (
                    naming(f"cannot save {place}", (OSError, SafetensorError)),
                    staged(place) as draft,
                ):
                    self.policy.save(draft, weights)
