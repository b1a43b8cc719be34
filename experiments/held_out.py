"""Where there is no simulator: how far a policy's actions are from those of held-out episodes."""

from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from envs.benchmark import episode_stream
from experiments.config import EvalCommand, EvalConfig
from experiments.dataset import Dataset, Part, Samples
from experiments.records import HELD_OUT, Record
from experiments.runs import Run
from octap.console import progress, say
from octap.errors import require
from octap.formats import write_json
from policy.policy import Policy

BATCH = 16
UNUSED = ("episodes", "splits", "tasks", "step_limit", "execute", "shard")


def held_out_error(
    command: EvalCommand, run: Run, identity: Record, folder: Path
) -> dict[str, Any]:
    """The policy predicts a chunk from the recorded observation at the start of each."""
    config = command.eval
    for key in UNUSED:
        require(getattr(config, key) is None, f"eval.{key} does nothing without a simulator")
    require(config.control != "wrong_instruction", "custom has no wrong_instruction control")
    benchmark, root = run.section("benchmark"), Path(command.data.root or run.data_root or "")
    require(benchmark["holdout"], "this run held no episodes out: it had benchmark.holdout=0")
    require(root.is_dir(), f"the dataset is not at {root}; name its place with data.root=FOLDER")
    dataset = Dataset(benchmark, root, command.cache.root, config.workers or 0)
    trained = Samples(dataset.parts(run.settings.get("data.percent", 100)), dataset.embodiment, 1)
    require(
        (dataset.digest, trained.choice) == (run.contents["data.root"], run.contents["episodes"]),
        f"{root} is not the dataset that the run trained on, or its folders were renamed",
    )
    policy = Policy.load(Path(command.run) / "policy", command.device, config.precision)
    parts = dataset.parts(held_out=True)
    episodes = [(part, int(episode)) for part in parts for episode in part.episodes]
    with progress("Evaluating", len(episodes)) as bar:
        errors = np.concatenate([_errors(policy, *each, config) for each in bar.track(episodes)])

    # Against the error of always answering with the training mean, in each moving dimension.
    usual, held = trained.moments("action"), Samples(parts, dataset.embodiment, 1).moments("action")
    squares = [np.square(errors).mean(axis=0), held.variance + (held.mean - usual.mean) ** 2]
    own, naive = (np.sum(each[usual.moves] / usual.variance[usual.moves]) for each in squares)
    require(naive, "no error can be given: the actions do not vary between or within episodes")
    row = {
        "split": "held_out",
        "episodes": len(episodes),
        "steps": len(errors),
        "error_percent": 100 * float(np.sqrt(own / naive)),
    }
    names = dataset.embodiment.describe()["action_names"]
    each = [list(pair) for pair in zip(names, np.abs(errors).mean(axis=0).tolist(), strict=True)]
    held_out = {part.name: part.episodes.tolist() for part in parts}
    details = {"mean_absolute_error": each, "held_out": held_out}
    write_json(folder / HELD_OUT, identity | row | details)
    say(f"Each dimension's error is in {folder / HELD_OUT}")
    return row


def _errors(policy: Policy, part: Part, episode: int, config: EvalConfig) -> np.ndarray:
    """Predicted less recorded actions, for every step of the episode."""
    source = part.source.demonstrations
    state, actions, instructions = source.trajectory(episode)
    chunks = []
    for frames in batched(range(0, len(actions), policy.head.config.horizon), BATCH):
        observations = []
        for frame in frames:
            images = source.images(episode, frame)
            if config.control == "blank_image":
                images = {camera: np.zeros_like(image) for camera, image in images.items()}
            observations.append(
                {"images": images, "state": state[frame], "instruction": instructions[frame][0]}
            )
        rngs = [episode_stream(f"{part.name}/{episode}", frame, config.seed) for frame in frames]
        chunks += list(policy.act_batch(observations, rngs))
    return np.asarray(np.concatenate(chunks)[: len(actions)] - actions, np.float64)
