"""`octap train`: one run, from a dataset to a policy folder."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path

import torch

from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.hardware import pick_dtype
from backbones.placeholder.inputs import TOKENS
from backbones.registry import build_backbone
from backbones.taps import Taps
from experiments.config.commands import TrainCommand
from experiments.config.options import Job
from experiments.config.settings import require_same
from experiments.data.dataset import Dataset, Samples
from experiments.data.tap_cache import cached_taps
from experiments.data.text_cache import ReadAhead
from experiments.data.tokenizer_check import check_tokenizer
from experiments.runs.integrity import pinned
from experiments.runs.lineage import find_parent, require_same_parent
from experiments.runs.run import METRICS, RUN_FILE, Run, earlier_run
from experiments.runtime.distributed import Ranks
from experiments.runtime.files import exclusive
from experiments.training.actions.batches import Batches
from experiments.training.actions.compiling import keep_kernels_in
from experiments.training.actions.inheriting import inherit
from experiments.training.actions.objective import ActionObjective, EncodeAhead
from experiments.training.actions.snapshots import Snapshots
from experiments.training.averaging import Average
from experiments.training.identity import DataGuard, describe, digest_contents, reading_on
from experiments.training.loop import fit
from experiments.training.memory.choice import Hardware, find_hardware, fit_layout
from experiments.training.memory.footprint import GB, Layout, Shapes
from experiments.training.monitor import Tracker
from experiments.training.schedule import Stream, seed_torch
from octap.console import counted, say
from octap.errors import OctapError, first_line, require, require_extra
from policy.policy import Policy

BYTES_A_TOKEN = 3  # of an instruction: English takes over four, and Chinese three


def train(job: Job[TrainCommand]) -> None:
    command, changes = job.config, job.changes
    out, ranks = Path(command.out), Ranks.here()
    device = ranks.device(command.device)
    if device.index is not None and device.type == "cuda":
        torch.cuda.set_device(device)  # or pinning a batch would open the first GPU too
    dtype = pick_dtype(command.train.precision, device)
    command.train.parts(ranks.count)
    for name in command.train.trackers:
        require_extra(name, name, f"train.trackers={name}")
    with ranks.joined(device), ExitStack() as claim:
        earlier = ranks.on_main(lambda: earlier_run(command))
        parent = ranks.on_main(lambda: find_parent(command))
        if earlier:
            require_same_parent(out, earlier, parent)
        data, samples = read_data(command)
        ranks.wait()
        hardware = find_hardware(device, ranks)
        layout = ranks.on_main(lambda: plan_layout(command, earlier, samples, dtype, hardware))
        command = layout.applied(command)
        backbone = ranks.on_main(lambda: pinned(command.backbone, earlier))
        contents = digest_contents(command, data, samples, backbone, earlier)
        run = describe(command, changes, backbone, contents, data, dtype, parent)
        if ranks.on_main(lambda: _is_finished(command, run)):
            return
        policy = new_policy(command, backbone, samples)
        if parent:
            inherit(policy, parent.folder)
        policy.place(device, dtype)
        read = ReadAhead(policy, contents, command)
        read(samples.instructions([0]))
        _try_one_sample(policy, samples)
        ranks.on_main(lambda: check_tokenizer(policy.backbone, samples))
        ranks.wait()

        # Only now is the folder claimed, so a run that could not start leaves nothing in the way.
        ranks.on_main(lambda: claim.enter_context(exclusive(out / ".lock", out)))
        if ranks.on_main(lambda: _is_finished(command, run)):  # by another process, meanwhile
            return
        ranks.on_main(lambda: _begin(run, out))
        cached = cached_taps(policy, samples, contents, command)
        if device.type == "cuda":
            keep_kernels_in(command.cache.root)
        objective = make_objective(command, policy, data, samples, cached)
        ranks.wait()
        guard, average = DataGuard(samples, ranks), Average(policy, command.train.ema)
        snapshots = Snapshots(policy, average, guard, parent, command.train, ranks, out)
        callbacks = [EncodeAhead(read, objective.load, ranks), guard, average, snapshots]
        for name in command.train.trackers if ranks.is_main else ():
            tracker = Tracker(name, out, command.train.project, device.type == "cpu")
            callbacks.append(claim.enter_context(closing(tracker)))
        try:
            with reading_on(data.contents, command, ranks):
                fit(objective, command.train, command.seed, ranks, out, callbacks)
        except torch.OutOfMemoryError as error:
            raise OctapError(
                f"the device ran out of memory with {Layout.given(command).options()}\n"
                "If no other program is using it, repeat the command with a smaller "
                "train.micro_batch_size, or with backbone.gradient_checkpointing=true."
            ) from error
        snapshots.save()
    say(f"Saved the policy to {out / 'policy'}")


def read_data(command: TrainCommand) -> tuple[Dataset, Samples]:
    root, workers = command.data.root, command.train.workers
    data = Dataset(
        asdict(command.benchmark), root, command.cache.root, workers, command.cache.max_gb
    )
    for name, demonstrations in data.folders:
        drawn = demonstrations.stride
        require(
            command.data.stride % drawn == 0,
            f"{name} was collected with collect.stride={drawn}, so data.stride must be a multiple "
            "of that",
        )
    if data.benchmark.holdout:
        data.require_unseen()
    parts, relative = data.parts(command.data.percent), command.policy.actions == "relative"
    samples = Samples(parts, data.embodiment, command.data.stride, relative)
    data.shares(samples, command.data.weights)  # refused now, if they do not fit
    if relative:
        columns = sorted(c for term in data.embodiment.relative_terms() for c in term.action)
        names = getattr(data.embodiment, "action_names", range(data.embodiment.widths[1]))
        left = [str(name) for column, name in enumerate(names) if column not in columns]
        say(f"Actions are relative to the state. These stay absolute: {', '.join(left) or 'none'}.")
    return data, samples


def plan_layout(
    command: TrainCommand,
    earlier: Run | None,
    samples: Samples,
    dtype: torch.dtype,
    hardware: Hardware,
) -> Layout:
    if Path(command.out, "policy").exists():  # nothing is left to fit
        return Layout()
    if earlier:  # which has its files already, at the commits that it began with
        command = replace(command, backbone=pinned(command.backbone, earlier))
    _, views, height, width, _ = samples.observe([0])[0].shape
    tokens = max(TOKENS, len(samples.wordiest.encode()) // BYTES_A_TOKEN)
    shapes = Shapes((views, height, width), samples.embodiment.widths, tokens)
    layout, need = fit_layout(command, shapes, dtype, hardware)
    room = f": about {need / GB:.1f} of {hardware.capacity / GB:.1f} GB" if need else ""
    say(f"Training on {counted(hardware.ranks, 'rank')} with {layout.options()}{room}.")
    return layout


def new_policy(command: TrainCommand, backbone: BackboneConfig, samples: Samples) -> Policy:
    seed_torch(command.seed, Stream.BACKBONE, 0)  # for LoRA and random weights
    return policy_on(build_backbone(backbone), command, samples)


def policy_on(backbone: Backbone, command: TrainCommand, samples: Samples) -> Policy:
    """A fresh head, with the samples' scales."""
    torch.manual_seed(command.seed)
    policy = Policy(backbone, command.policy, samples.embodiment)
    horizon, method = command.policy.horizon, command.policy.normalisation
    if samples.embodiment.scales_state:
        policy.state_scaler.fit(samples.moments("state", horizon), method)
    policy.action_scaler.fit(samples.moments("action", horizon), method)
    return policy


def make_objective(
    command: TrainCommand,
    policy: Policy,
    data: Dataset,
    samples: Samples,
    cached: Callable[[Sequence[int]], Taps] | None = None,
) -> ActionObjective:
    jitter = data.benchmark.jitter if command.data.augment else None
    prepare, horizon = policy.backbone.prepare, command.policy.horizon
    draws = command.seed, command.policy.ages, data.shares(samples, command.data.weights)
    batches = Batches(samples, prepare, cached, jitter, command.train, horizon, *draws)
    return ActionObjective(policy, batches)


def _is_finished(command: TrainCommand, run: Run) -> bool:
    """Also refuses a folder that holds another run."""
    out = Path(command.out)
    if earlier := earlier_run(command):
        earlier.require_contents(out, run.contents)
        if (out / "policy").exists():
            say(f"{out} has already finished training.")
            return True
        was, now = ({"train.precision": each.precision} for each in (earlier, run))
        require_same(out, was, now)
        earlier.require_embodiment(out, run.embodiment)
    return False


def _begin(run: Run, out: Path) -> None:
    if not (out / RUN_FILE).exists():
        run.write(out)
    (out / METRICS).touch()


@torch.no_grad()
def _try_one_sample(policy: Policy, samples: Samples) -> None:
    try:
        policy.encode(policy.backbone.prepare(*samples.observe([0])))
    except (RuntimeError, ValueError) as error:
        raise OctapError(
            f"the backbone cannot read the first sample: {first_line(error)}"
        ) from error
