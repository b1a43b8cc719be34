"""The row that times a sweep over seeds on a frozen backbone."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from backbones.hardware import pick_device
from experiments.bench.contest import require_close
from experiments.bench.models import training
from experiments.bench.plain_head import norm
from experiments.bench.plain_policy import PlainPolicy, PlainTrainer
from experiments.bench.table import Measured
from experiments.config.commands import BenchCommand, TrainCommand
from experiments.data.tap_cache import cached_taps
from experiments.runs.run import Run
from experiments.runtime.timing import race, seconds
from experiments.training.train import make_objective, read_data, train
from octap.errors import OctapError
from policy.policy import Policy

SEEDS = 3


def frozen_sweep(command: BenchCommand) -> Measured:
    frames, passes, batch, part = (4, 1, 4, 2) if command.quick else (100, 20, 25, 2)
    if pick_device(command.device).type != "cpu":
        part = batch  # a GPU would idle on fewer
    updates = frames * passes // batch
    options = ("policy=small", f"train.batch_size={batch}", f"train.updates={updates}")
    with training(command, frames, "backbone=smolvlm_256m", *options) as job:
        runs = [replace(job.config, seed=n, out=f"{job.config.out}{n}") for n in range(SEEDS)]
        octap = sum(seconds(partial(train, replace(job, config=run))) for run in runs)
        backbone, head = _recomputing(runs[0], list(range(frames - part, frames)))
    baseline = SEEDS * updates * (backbone * batch / part + head)
    return Measured(baseline, octap, "s", f"baseline scaled from {part} frames and one update")


def _recomputing(run: TrainCommand, part: list[int]) -> tuple[float, float]:
    """The baseline's seconds for the taps of some frames, and for an update of the head."""
    policy = Policy.load(Path(run.out) / "policy", run.device, run.train.precision)
    plain = PlainPolicy(policy, policy.precision).to(policy.device)
    data, samples = read_data(run)
    cached = cached_taps(policy, samples, Run.read(Path(run.out)).contents, run)
    if cached is None:
        raise OctapError("frozen_sweep needs room for its taps in the temporary folder")

    @torch.no_grad()
    def recompute() -> tuple[list[torch.Tensor], torch.Tensor]:
        with plain.autocast():
            return plain.taps(plain.backbone.prepare(*samples.observe(part)))

    (taps, mask), stored = recompute(), cached(part)
    expected = norm(torch.stack(taps, dim=2)[mask].float())
    require_close(
        "their taps", stored.states.transpose(1, 2)[stored.mask], expected, policy.precision
    )

    batch = make_objective(run, policy, data, samples, cached).load(range(run.train.batch_size))
    states, mask = (x.to(policy.device) for x in cached(range(run.train.batch_size)))
    trainer, taps = PlainTrainer(plain, run.train), list(states.float().unbind(1))
    trainer.update(taps, mask, batch)
    return race(1, recompute)[0], race(3, lambda: trainer.update(taps, mask, batch))[0]
