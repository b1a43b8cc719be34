"""`octap train`: one run, from a dataset to a policy folder."""

import shutil
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from backbones import hub
from backbones.config import BackboneConfig
from backbones.hardware import pick_device, pick_dtype
from backbones.registry import build_backbone
from envs.benchmark import Provenance
from experiments import checkpoints
from experiments.batches import Batches, Stream, seed_torch
from experiments.config import TrainCommand
from experiments.dataset import Dataset, Samples
from experiments.files import digest_files, exclusive
from experiments.runs import METRICS, RUN_FILE, Run, bearing, digest_policy, label, require_same
from experiments.tap_cache import cached_taps, read_instructions_ahead
from experiments.train_loop import fit
from octap.console import say
from octap.errors import OctapError, require
from octap.formats import staged
from policy.policy import Policy

LIBRARIES = (
    "octap",
    "torch",
    "transformers",
    "diffusers",
    "peft",
    "accelerate",
    "robosuite",
    "mujoco",
)


def train(command: TrainCommand, changes: dict[str, Any]) -> None:
    """`changes` are the settings that differ from the defaults, which name the run's variant."""
    out, device = Path(command.out), pick_device(command.device)
    dtype = pick_dtype(command.train.precision, device)
    accelerator = Accelerator(
        cpu=device.type == "cpu", device_placement=False, mixed_precision="no"
    )
    require(
        accelerator.num_processes == 1, "a run trains in one process; start it without a launcher"
    )
    earlier = earlier_run(command)
    data = Dataset(
        asdict(command.benchmark),
        Path(command.data.root),
        command.cache.root,
        command.train.workers,
    )
    samples = Samples(data.parts(command.data.percent), data.embodiment, command.data.stride)
    backbone = _pinned(command.backbone, earlier)
    contents = {
        "data.root": data.digest,
        "backbone": digest_files(
            f for s in backbone.sources().values() for f in hub.model_files(s)
        ),
    }
    if command.data.percent < 100 or data.benchmark.holdout:
        contents["episodes"] = samples.choice  # which follows from the folders' names
    run = _describe(command, changes, backbone, contents, data.provenance, dtype)
    if earlier:
        require_same(out, {"contents of": earlier.contents}, {"contents of": contents})
        if (out / "policy").exists():
            say(f"{out} has already finished training.")
            return
        require_same(
            out, {"train.precision": earlier.precision}, {"train.precision": run.precision}
        )

    seed_torch(command.seed, Stream.BACKBONE, 0)  # for LoRA and random weights
    built = build_backbone(backbone)
    torch.manual_seed(command.seed)
    policy = Policy(built, command.policy, data.embodiment).place(device, dtype)
    if data.embodiment.scales_state:
        policy.state_scaler.fit(samples.moments("state"), command.policy.normalisation)
    policy.action_scaler.fit(samples.moments("action"), command.policy.normalisation)
    read_instructions_ahead(policy, samples, contents, command)
    _try_one_sample(policy, samples)

    # Only now is the folder claimed, so a run that could not start leaves nothing in the way.
    with exclusive(out / ".lock", out):
        if earlier_run(command) is None:
            run.write(out)
            (out / METRICS).touch()
        cached = cached_taps(policy, samples, contents, command)
        jitter = data.benchmark.jitter if command.data.augment else None
        batches = Batches(
            samples,
            policy.backbone.prepare,
            cached,
            jitter,
            command.train,
            command.policy.horizon,
            command.seed,
        )
        try:
            fit(policy, batches, accelerator, out)
        except torch.OutOfMemoryError as error:
            raise OctapError(
                "the device ran out of memory. Repeat the command with a smaller "
                "train.micro_batch_size, or with backbone.gradient_checkpointing=true."
            ) from error
        with staged(out / "policy") as draft:
            policy.save(draft)
            replace(earlier or run, policy=digest_policy(draft)).write(out)
        shutil.rmtree(out / checkpoints.FOLDER, ignore_errors=True)
    say(f"Saved the policy to {out / 'policy'}")


def earlier_run(command: TrainCommand) -> Run | None:
    """The run already in the output folder, which must have the same settings."""
    out = Path(command.out)
    if not (out / RUN_FILE).exists():
        require(
            not any(out.glob("[!.]*")), f"{out} is not empty and is not a run; name a new folder"
        )
        return None
    run = Run.read(out)
    require_same(out, run.settings, bearing(asdict(command)))
    return run


@torch.no_grad()
def _try_one_sample(policy: Policy, samples: Samples) -> None:
    try:
        policy.encode(policy.backbone.prepare(*samples.observe([0])))
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise OctapError(f"the backbone cannot read the first sample: {reason}") from error


def _pinned(config: BackboneConfig, earlier: Run | None) -> BackboneConfig:
    """A resumed run keeps the commits that it began with, even if the hub has moved on."""
    config = deepcopy(config)
    for role, source in config.sources().items():
        source.revision = earlier.revisions[role] if earlier else source.revision
        hub.locate(source)
    return config


def _describe(
    command: TrainCommand,
    changes: dict[str, Any],
    backbone: BackboneConfig,
    contents: dict[str, str],
    provenance: Provenance,
    dtype: torch.dtype,
) -> Run:
    # Backbone and seed have columns of their own. A dataset has no default, so it is always named.
    named = {k: v for k, v in bearing(changes).items() if k not in ("seed", "backbone.name")}
    return Run(
        settings=bearing(asdict(command)),
        contents=contents,
        variant=label(named | {"data": contents["data.root"][:8]}),
        precision=str(dtype).removeprefix("torch."),
        revisions={role: source.revision for role, source in backbone.sources().items()},
        tasks=provenance.tasks,
        randomised=provenance.randomised,
        data_root=str(Path(command.data.root).resolve()),
        versions={name: version(name) for name in LIBRARIES},
    )
