"""The training loop."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import nn

from experiments.batches import Batches, Stream, seed_torch
from experiments.checkpoints import Position, restore_checkpoint, save_checkpoint
from experiments.config import TrainConfig
from experiments.loading import load_ahead
from experiments.runs import METRICS
from octap.console import progress, say
from octap.errors import require
from octap.formats import append_line, read_lines, write_lines
from policy.policy import Policy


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


class Meter:
    """Times the work since the last logged line, and how much of it was waiting for data."""

    def __init__(self) -> None:
        self.start, self.waited, self.samples = time.perf_counter(), 0.0, 0

    def waiting_for[T](self, items: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    def read(self) -> dict[str, float]:
        elapsed = time.perf_counter() - self.start
        rates = {"samples_per_s": self.samples / elapsed, "data_wait_share": self.waited / elapsed}
        self.start, self.waited, self.samples = time.perf_counter(), 0.0, 0
        return rates


def fit(policy: Policy, batches: Batches, accelerator: Accelerator, out: Path) -> None:
    """Trains to the last update, from the newest checkpoint in `out` if there is one."""
    config = batches.train
    optimiser = make_optimiser(policy, config)
    position = restore_checkpoint(out, policy, optimiser)
    if position.update:
        say(f"Resuming after update {position.update}.")
    kept = [row for row in read_lines(out / METRICS) if row["update"] <= position.update]
    write_lines(out / METRICS, kept)
    model, optimiser = accelerator.prepare(policy.train(), optimiser)
    trained = [parameter for group in optimiser.param_groups for parameter in group["params"]]

    meter, note = Meter(), ""
    numbers = range(position.update * batches.parts, config.updates * batches.parts)
    stream = meter.waiting_for(load_ahead(batches, numbers, config.workers))
    with progress("Training", config.updates, position.update) as bar:
        for done in range(position.update, config.updates):
            seed_torch(batches.seed, Stream.DROPOUT, done)
            loss, steps = torch.zeros((), device=policy.device), batches.valid_steps(done)
            for batch in islice(stream, batches.parts):
                share = model(send_to_device(batch, policy.device)) / steps
                accelerator.backward(share)
                loss += share.detach()
            norm = float(accelerator.clip_grad_norm_(trained, config.clip_norm))
            require(
                math.isfinite(norm),
                f"the gradient of update {done + 1} is not finite, so training stopped before "
                "applying it. A lower train.lr, in a new run, usually helps.",
            )
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(done + 1, group["peak"], config)
            optimiser.step()
            optimiser.zero_grad()

            meter.samples += config.batch_size
            position = Position(done + 1, [*position.losses, float(loss)])
            if position.update % config.log_every == 0 or position.update == config.updates:
                row = {"update": position.update, "loss": fmean(position.losses), "grad_norm": norm}
                rates = {group["name"]: group["lr"] for group in optimiser.param_groups}
                append_line(out / METRICS, row | rates | meter.read())
                position.losses, note = [], f"loss {row['loss']:.4f}"
            if position.update % config.checkpoint_every == 0 and position.update < config.updates:
                save_checkpoint(out, policy, optimiser, position)
            bar.advance(note=note)
