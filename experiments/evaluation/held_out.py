"""Where there is no simulator: how far a policy's actions are from those of held-out episodes."""

from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from envs.benchmark import episode_stream
from experiments.config.commands import EvalCommand
from experiments.config.sections import EvalConfig
from experiments.data.dataset import Dataset, Part, Samples
from experiments.evaluation.rollouts import shown
from experiments.runs.records import HELD_OUT, Record
from experiments.runs.run import Run
from octap.console import progress, say
from octap.errors import require
from octap.formats import write_json
from policy.policy import Policy
from policy.scaling import SMALLEST_RANGE

BATCH = 16
UNUSED = ("episodes", "splits", "tasks", "step_limit", "execute", "shard")


def held_out_error(
    command: EvalCommand, run: Run, identity: Record, folder: Path
) -> dict[str, Any]:
    """The policy predicts a chunk from the recorded observation at the start of each."""
    config = command.eval
    for key in UNUSED:
        require(getattr(config, key) is None, f"eval.{key} does nothing without a simulator")
    benchmark, root = run.section("benchmark"), Path(command.data.root or run.data_root or "")
    require(benchmark["holdout"], "this run held no episodes out: it had benchmark.holdout=0")
    require(root.is_dir(), f"the dataset is not at {root}; name its place with data.root=FOLDER")
    dataset = Dataset(benchmark, root, command.cache.root, config.workers or 0)
    trained = Samples(dataset.parts(run.settings.get("data.percent", 100)), dataset.embodiment, 1)
    require(
        (dataset.digest_for(run), trained.choice)
        == (run.contents["data.root"], run.contents["episodes"]),
        f"{root} is not the dataset that the run trained on, or its folders were renamed",
    )
    policy = Policy.load(Path(command.run) / "policy", command.device, config.precision)
    require(
        policy.embodiment == dataset.embodiment,
        f"the info.json under {root} has changed: its features have other names, or another order",
    )
    parts = dataset.parts(held_out=True)
    episodes = [(part, int(episode)) for part in parts for episode in part.episodes]
    with progress("Evaluating", len(episodes)) as bar:
        errors = np.concatenate([_errors(policy, *each, config) for each in bar.track(episodes)])

    # Each moving dimension against its own error for the training mean, so that none dominates.
    usual, held = trained.moments("action"), Samples(parts, dataset.embodiment, 1).moments("action")
    naive = held.variance + (held.mean - usual.mean) ** 2
    counted = usual.moves & (naive > SMALLEST_RANGE**2)
    require(counted.any(), "no error can be given: the actions do not vary")

    def percent(differences: np.ndarray) -> float:
        shares = np.square(differences).mean(axis=0)[counted] / naive[counted]
        return 100 * float(np.sqrt(shares.mean()))

    row: dict[str, Any] = {"split": "held_out", "episodes": len(episodes), "steps": len(errors)}
    row |= {"error_percent": percent(errors)}
    if len(set(dataset.embodiment.widths)) == 1:
        still = [_still(*each, policy.head.config.horizon) for each in episodes]
        row |= {"holding_still_percent": percent(np.concatenate(still))}
    names = dataset.embodiment.describe()["action_names"]
    each = [list(pair) for pair in zip(names, np.abs(errors).mean(axis=0).tolist(), strict=True)]
    held_out = {part.name: part.episodes.tolist() for part in parts}
    details = {"mean_absolute_error": each, "held_out": held_out}
    write_json(folder / HELD_OUT, identity | row | details)
    say(f"Each dimension's error is in {folder / HELD_OUT}")
    return row


def _still(part: Part, episode: int, horizon: int) -> np.ndarray:
    """The errors of answering with the state, which need no learning where it is a target."""
    state, actions, _ = part.source.demonstrations.trajectory(episode)
    return np.asarray(state[np.arange(len(state)) // horizon * horizon] - actions, np.float64)


def _errors(policy: Policy, part: Part, episode: int, config: EvalConfig) -> np.ndarray:
    """Predicted less recorded actions, for every step of the episode."""
    source = part.source.demonstrations
    state, actions, instructions = source.trajectory(episode)
    chunks = []
    for frames in batched(range(0, len(actions), policy.head.config.horizon), BATCH):
        observations = []
        for frame in frames:
            images = shown(source.images(episode, frame), config.control)
            observations.append(
                {"images": images, "state": state[frame], "instruction": instructions[frame][0]}
            )
        rngs = [episode_stream(f"{part.name}/{episode}", frame, config.seed) for frame in frames]
        chunks += list(policy.act_batch(observations, rngs))
    return np.asarray(np.concatenate(chunks)[: len(actions)] - actions, np.float64)
