"""Tabletop episodes a minute, with the policy, against robosuite's usual loop."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers as hf

from backbones.registry import build_backbone
from envs.benchmark import Episode, Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import Worker, start_workers
from experiments.bench.table import Measured
from experiments.config.commands import BenchCommand
from experiments.config.options import Options
from experiments.config.sections import CollectConfig, EvalConfig
from experiments.evaluation.rollouts import Rollout, roll_out, simulators
from experiments.runtime.timing import race
from octap.errors import require
from policy.embodiments import build_embodiment
from policy.policy import Policy
from policy.scaling import Moments

ACTIONS = np.array([[-0.15, -0.15, 0.02, 0], [0.1, 0.15, 0.15, 1]])  # about the expert's range


def eval_tabletop(command: BenchCommand) -> Measured:
    benchmark, config = Tabletop(), replace(command.eval, python=None)  # that names GR1's
    with TemporaryDirectory() as folder:
        _save_untrained(Path(folder), benchmark, command.quick)
        policy = Policy.load(Path(folder, "policy"), command.device, config.precision)
    spec = benchmark.simulator(policy.embodiment.describe(), Installation())
    with (
        simulators(policy, benchmark, config, 1 if command.quick else sys.maxsize) as workers,
        start_workers(replace(spec, options=spec.options | {"stock": True}), 1) as stock,
    ):
        count = len(workers) * (1 if command.quick else 2)
        episodes = [benchmark.test_episode("in_distribution", "lift", i, 0) for i in range(count)]
        if command.quick:
            episodes = [replace(episode, step_limit=12) for episode in episodes]

        # One at a time, since a larger batch rounds the policy's actions differently.
        [expected], [found] = (_roll_out(policy, w[:1], episodes[:1]) for w in (stock, workers))
        require(
            np.array_equal(expected.frames, found.frames)
            and np.array_equal(expected.chunks, found.chunks)
            and expected.status == found.status,
            "robosuite's loop gave another episode",
        )
        _roll_out(policy, workers, episodes[: len(workers)])
        theirs, own = race(
            1 if command.quick else 3,
            lambda: _roll_out(policy, stock, episodes),
            lambda: _roll_out(policy, workers, episodes),
        )
    note = f"dinov2_small's shape, policy=small; simulators: {len(workers)}"
    return Measured(60 * count / theirs, 60 * count / own, "episodes/min", note)


def _roll_out(policy: Policy, workers: list[Worker], episodes: Sequence[Episode]) -> list[Rollout]:
    rollouts = list(roll_out(policy, workers, episodes, EvalConfig(0, "none", 0)))
    for rollout in rollouts:
        require(not rollout.error, str(rollout.error))
    return rollouts


def _save_untrained(folder: Path, benchmark: Tabletop, tiny: bool) -> None:
    """The demo's policy with random weights, so nothing is downloaded. It runs to the limit."""
    vision, text, width = folder / "vision", folder / "text", 12 if tiny else 384
    size: dict[str, Any] = {"hidden_size": width, "num_attention_heads": 6}
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] red blue".split()
    torch.manual_seed(0)
    hf.logging.disable_progress_bar()
    hf.Dinov2Model(hf.Dinov2Config(image_size=518, patch_size=14, **size)).save_pretrained(vision)
    hf.BitImageProcessor().save_pretrained(vision)
    size |= {"vocab_size": len(words), "num_hidden_layers": 6, "intermediate_size": 4 * width}
    hf.BertModel(hf.BertConfig(**size)).save_pretrained(text)
    hf.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(text)
    [job] = Options("train").jobs(
        ["backbone=dinov2_small", "policy=small", f"data.root={folder}", f"out={folder}"]
        + [f"backbone.model.path={vision}", f"backbone.text_model.path={text}"]
    )
    embodiment = build_embodiment(benchmark.embodiment(CollectConfig.image_size))
    policy = Policy(build_backbone(job.config.backbone), job.config.policy, embodiment)
    policy.action_scaler.fit(Moments.of(ACTIONS), job.config.policy.normalisation)
    policy.save(folder / "policy")
