"""The peak of whole updates on fake tensors, by torch's own trackers: a check on the estimate.

`python tests/support/tracked_memory.py BACKBONE...` prints both, in GiB, at full size.
"""

import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
from torch import distributed
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed._tools.mod_tracker import ModTracker
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from backbones.placeholder.files import write_placeholder
from experiments.config.options import Options
from experiments.runtime.distributed import Ranks
from experiments.study.memory import IMAGES
from experiments.training.actions.objective import ActionObjective
from experiments.training.memory.footprint import Layout, Shapes
from experiments.training.memory.trace import as_on_cuda, fake_policy, made_up_batch, measure
from experiments.training.parallel import parallelise


class NoModules(ModTracker):
    """Leaves the total alone. Accounts for each module are slow, and fail on frozen weights."""

    __enter__ = __exit__ = lambda *_: None


@contextmanager
def fake_ranks(count):
    distributed.init_process_group("fake", rank=0, world_size=count, store=FakeStore())
    try:
        yield Ranks(0, count)
    finally:
        distributed.destroy_process_group()


def tracked_peak(backbone, command, shapes, layout, ranks):
    """Of a second micro-batch, when the first's gradients and AdamW's moments are there."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    policy = fake_policy(backbone, command.policy, shapes, torch.bfloat16, mode)
    for block in policy.backbone.blocks() if layout.gradient_checkpointing else ():
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    batch = made_up_batch(policy, layout.micro_batch_size, shapes, command.train.repeats)
    model = ActionObjective(policy, SimpleNamespace(train=command.train, jitter=None))
    with fake_ranks(ranks) as group:
        if layout.parallel == "fsdp":
            parallelise(model, group, "fsdp")
        trained = [weight for weight in policy.parameters() if weight.requires_grad]
        moments = [torch.empty_like(weight) for weight in trained for _ in range(2)]
        for weight in trained:
            weight.grad = torch.empty_like(weight)
        tracker = MemTracker()
        tracker._mod_tracker = NoModules()
        tracker.track_external(policy, *moments, *batch.inputs.values())
        with tracker:
            with as_on_cuda():
                loss = model(batch, range(layout.micro_batch_size)).total
            loss.backward()
    return sum(device["Total"] for device in tracker.get_tracker_snapshot("peak").values())


if __name__ == "__main__":
    options = Options("train")
    for name in sys.argv[1:]:
        command = options.jobs([f"backbone={name}", "data.root=-", "out=-"])[0].config
        with TemporaryDirectory() as folder:
            card = options.files.card(name)
            backbone = write_placeholder(command.backbone, card, Path(folder), hollow=True)
            for benchmark, images in IMAGES.items():
                shapes = Shapes(images)
                footprint = measure(backbone, command.policy, shapes, 2, torch.bfloat16)
                for layout, ranks in (Layout("ddp", 32, False), 1), (Layout("fsdp", 16, False), 8):
                    tracked = tracked_peak(backbone, command, shapes, layout, ranks)
                    sizes = (f"{x / 2**30:.1f}" for x in (tracked, footprint.peak(layout, ranks)))
                    print(name, benchmark, ranks, layout.options(), *sizes, flush=True)
