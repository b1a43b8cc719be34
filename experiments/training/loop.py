"""The training loop: resuming, logging, checkpoints and signals, for any objective."""

import math
import signal
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from experiments.config.sections import TrainConfig
from experiments.runs.run import METRICS
from experiments.runtime.distributed import Ranks
from experiments.runtime.signals import Stopped, holding
from experiments.training import checkpoints
from experiments.training.objective import Callback, Objective
from experiments.training.trainer import Trainer
from octap.console import progress, say
from octap.errors import require
from octap.formats import append_line, read_lines, write_lines

# A run stops once a tenth of this many updates in a row, or of all it has, were not finite.
WINDOW = 100


def fit(
    objective: Objective,
    config: TrainConfig,
    seed: int,
    ranks: Ranks,
    out: Path,
    callbacks: Sequence[Callback] = (),
) -> None:
    """Trains to the last update, from the newest checkpoint in `out` if there is one."""
    position = checkpoints.restore_weights(out, objective)
    ranks.wait()
    trainer, note = Trainer(objective, config, seed, ranks), ""
    checkpoints.restore_state(out, trainer, callbacks)
    if position.update:
        say(f"Resuming after update {position.update}.")
    ranks.on_main(lambda: _forget_after(position.update, out / METRICS))
    with (
        holding() as signals,
        closing(trainer.steps(position.update, config.updates)) as steps,
        progress("Training", config.updates, position.update) as bar,
    ):
        for callback in callbacks:
            callback.on_start(position.update)
        for update, loss, norm, details in steps:
            position.update = update
            if details is None:
                _skip(position, "gradient" if math.isfinite(loss) else "loss", config)
            else:
                position.losses.append(loss)
            if details and trainer.logs(update):
                row = {"update": update, "loss": fmean(position.losses), "grad_norm": norm}
                row |= details | {"skipped": len(position.skipped)} | trainer.meter.read()
                append_line(out / METRICS, row)
                position.losses, note = [], f"loss {row['loss']:.4f}"
                for callback in callbacks:
                    callback.on_log(row)
            for callback in callbacks:
                callback.after_update(update)
            [stopping] = ranks.sum(bool(signals))
            if update < config.updates and (stopping or update % config.checkpoint_every == 0):
                for callback in callbacks:
                    callback.before_checkpoint()
                checkpoints.save(out, trainer, position, callbacks)
                if stopping:
                    say(f"Saved a checkpoint after update {update}.")
                    raise Stopped(signals[0] if signals else signal.SIGTERM)
            bar.advance(note=note)


def _forget_after(update: int, metrics: Path) -> None:
    write_lines(metrics, [row for row in read_lines(metrics) if row["update"] <= update])


def _skip(position: checkpoints.Position, what: str, config: TrainConfig) -> None:
    position.skipped.append(position.update)
    recent = [update for update in position.skipped if update > position.update - WINDOW]
    require(
        len(recent) < min(WINDOW, config.updates) / 10,
        f"the {what} of update {position.update} is not finite, as in {len(recent)} of the updates "
        f"from {recent[0]} on, so training stopped. None of them was applied. A lower train.lr "
        "or train.backbone_lr, in a new run, usually helps.",
    )
    say(f"Skipping update {position.update}: its {what} is not finite.")
