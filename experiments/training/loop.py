"""The training loop."""

import math
import signal
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from experiments.config.sections import TrainConfig
from experiments.runs.run import METRICS
from experiments.runtime.distributed import whole
from experiments.runtime.prefetch import load_ahead
from experiments.runtime.signals import Stopped, holding, ignore_stops
from experiments.training import checkpoints
from experiments.training.batches import Batches, Stream, seed_torch
from experiments.training.monitor import Meter, entropies
from experiments.training.parallel import accumulating, parallelise
from experiments.training.tuning import repeatable, tune
from octap.console import progress, say
from octap.errors import require
from octap.formats import append_line, read_lines, write_lines
from policy.heads.dropout import draw_keys, give_keys
from policy.policy import Batch, Policy

# A run stops once a tenth of this many updates in a row, or of all it has, were not finite.
WINDOW = 100


def learning_rate(update: int, peak: float, config: TrainConfig) -> float:
    """For update 1, 2, …: a linear warm-up, then a cosine that ends exactly on `final_lr`."""
    warmup = min(round(config.warmup * config.updates), config.updates - 1)
    if update <= warmup:
        return peak * update / warmup
    final = min(config.final_lr, peak)
    share = (update - warmup) / (config.updates - warmup)
    return final + (peak - final) * (1 + math.cos(math.pi * share)) / 2


def make_optimiser(policy: Policy, config: TrainConfig) -> torch.optim.AdamW:
    """Norms and biases are not decayed."""
    parts: list[tuple[str, nn.Module, float]] = [
        ("lr", policy.head, config.lr),
        ("backbone_lr", policy.backbone, config.backbone_lr),
    ]
    groups = [
        {
            "params": chosen,
            "name": name,
            "peak": peak,
            "weight_decay": config.weight_decay * decayed,
        }
        for name, module, peak in parts
        for decayed in (True, False)
        if (
            chosen := [
                p for p in module.parameters() if p.requires_grad and (p.ndim > 1) == decayed
            ]
        )
    ]
    return torch.optim.AdamW(groups, betas=(config.betas[0], config.betas[1]), eps=1e-8, fused=True)


class Trainer:
    """One update: `backward`, and then `apply` if what it returned is finite."""

    def __init__(self, policy: Policy, batches: Batches) -> None:
        self.batches, self.device, self.head = batches, policy.device, policy.head
        tune(policy, batches.train.updates)
        self.model = parallelise(policy.train(), batches.ranks, batches.train.parallel)
        self.optimiser = make_optimiser(policy, batches.train)
        self.trained = [weight for g in self.optimiser.param_groups for weight in g["params"]]

    def backward(self, update: int, parts: Iterable[Batch]) -> tuple[float, float]:
        """This rank's share of the loss, and the whole gradient's norm before it is clipped."""
        batches = self.batches
        self.optimiser.zero_grad()
        loss, steps = torch.zeros((), device=self.device), batches.valid_steps(update - 1)
        with repeatable(self.device):
            for part, batch in enumerate(parts):
                seed_torch(batches.seed, Stream.DROPOUT, update - 1)
                keys = draw_keys(batches.train.batch_size)[batches.share(part)]
                give_keys(self.head, self._here(keys))
                with accumulating(self.model, more=part + 1 < batches.parts):
                    share = self.model(tree_map_only(torch.Tensor, self._here, batch)) / steps
                    (share * batches.ranks.count).backward()  # since ranks average their gradients
                loss += share.detach()
            give_keys(self.head, None)
            norm = nn.utils.clip_grad_norm_(self.trained, batches.train.clip_norm)
        return float(loss), float(whole(norm))

    def apply(self, update: int) -> dict[str, float]:
        """Returns the learning rates that it used."""
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(update, group["peak"], self.batches.train)
        self.optimiser.step()
        return {group["name"]: group["lr"] for group in self.optimiser.param_groups}

    def _here(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(self.device, non_blocking=True)


def fit(
    policy: Policy,
    batches: Batches,
    out: Path,
    track: Callable[[dict[str, Any]], None],
    before: Callable[[int], None],
) -> None:
    """Trains to the last update, from the newest checkpoint in `out` if there is one.

    `before` is given each update's number, when the device holds no gradients or activations.
    """
    config, ranks = batches.train, batches.ranks
    position = checkpoints.restore_weights(out, policy)
    ranks.wait()
    trainer = Trainer(policy, batches)
    checkpoints.restore_optimiser(out, policy, trainer.optimiser)
    if position.update:
        say(f"Resuming after update {position.update}.")
    ranks.on_main(lambda: _forget_after(position.update, out / METRICS))

    meter, note, pin = Meter(), "", policy.device.type == "cuda"
    numbers = range(position.update * batches.parts, config.updates * batches.parts)
    with (
        holding() as signals,
        closing(load_ahead(batches, numbers, config.workers, ignore_stops, pin)) as loaded,
        progress("Training", config.updates, position.update) as bar,
    ):
        stream = meter.waiting_for(loaded)
        for update in range(position.update + 1, config.updates + 1):
            trainer.optimiser.zero_grad()
            before(update)
            logs = ranks.is_main and (update % config.log_every == 0 or update == config.updates)
            with entropies(policy, wanted=logs) as attention:
                share, norm = trainer.backward(update, islice(stream, batches.parts))
            loss, stopping = ranks.sum(share, bool(signals))
            meter.samples += config.batch_size
            position.update = update
            if math.isfinite(loss + norm):
                rates = trainer.apply(update)
                position.losses.append(loss)
                if logs:
                    row = {"update": update, "loss": fmean(position.losses), "grad_norm": norm}
                    row |= rates | attention | {"skipped": len(position.skipped)} | meter.read()
                    append_line(out / METRICS, row)
                    track(row)
                    position.losses, note = [], f"loss {row['loss']:.4f}"
            else:
                _skip(position, "gradient" if math.isfinite(loss) else "loss", config)
            if update < config.updates and (stopping or update % config.checkpoint_every == 0):
                ranks.on_main(batches.samples.require_untouched)
                checkpoints.save(out, policy, trainer.optimiser, position, ranks)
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
