"""Where there is no simulator: how far a policy's actions are from those of held-out episodes."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from envs.benchmark import episode_stream
from experiments.config.commands import EvalCommand
from experiments.config.sections import EvalConfig
from experiments.data.dataset import Dataset, Part, Samples
from experiments.data.roots import is_at_hand
from experiments.evaluation.folder import Evaluation
from experiments.evaluation.probing import OBSERVATIONS, keep_probe, probe_taps
from experiments.evaluation.rollouts import shown
from experiments.runs.records import HELD_OUT, Record
from experiments.runs.upgrade import with_names
from experiments.runtime.files import exclusive
from octap.console import progress, say
from octap.errors import require
from octap.formats import append_line, digest, read_lines, write_json, write_lines
from policy.embodiments.relative import nearest
from policy.policy import Observation, Policy
from policy.scaling import SMALLEST_RANGE

BATCH = 16
PROGRESS = "held_out_episodes.jsonl"
SUMS = ("steps", "absolute", "squared")  # over an episode's steps
UNUSED = ("episodes", "splits", "tasks", "step_limit", "execute", "shard")


def held_out_error(
    command: EvalCommand, evaluation: Evaluation, identity: Record
) -> dict[str, Any]:
    """The policy predicts a chunk from the recorded observation at the start of each."""
    config, run, folder = command.eval, evaluation.run, evaluation.folder
    for key in UNUSED:
        require(getattr(config, key) is None, f"eval.{key} does nothing without a simulator")
    require(not (config.delay or config.rtc), "eval.delay and eval.rtc need a simulator")
    benchmark, root = run.section("benchmark"), command.data.root or run.data_root or ""
    require(benchmark["holdout"], "this run held no episodes out: it had benchmark.holdout=0")
    require(
        root and is_at_hand(root),
        f"the dataset is not at {root}; name its place with data.root=FOLDER",
    )
    dataset = Dataset(benchmark, root, command.cache.root, config.workers or 0)
    trained = Samples(dataset.parts(run.settings.get("data.percent", 100)), dataset.embodiment, 1)
    require(
        (dataset.digest_for(run), trained.choice)
        == (run.contents["data.root"], run.contents["episodes"]),
        f"{root} is not the dataset that the run trained on, or its folders were renamed",
    )
    dataset.require_unseen()
    policy = Policy.load(evaluation.policy, command.device, config.precision)
    described = dataset.embodiment.describe()
    require(
        with_names(policy.embodiment.describe(), described) == described,
        f"the info.json under {root} has changed: its features have other names, or another order",
    )
    parts = dataset.parts(held_out=True)
    episodes = [(part, int(episode)) for part in parts for episode in part.episodes]
    sums = _summed_errors(policy, episodes, config, folder / PROGRESS, digest(identity))
    steps, absolute, squared = (np.sum([each[key] for each in sums], axis=0) for key in SUMS)

    # Each moving dimension against its own error for the training mean, so that none dominates.
    horizon = policy.head.config.horizon
    usual, held = (
        s.moments("action", horizon) for s in (trained, Samples(parts, trained.embodiment, 1))
    )
    naive = held.variance + (held.mean - usual.mean) ** 2
    counted = usual.moves & (naive > SMALLEST_RANGE**2)
    require(counted.any(), "no error can be given: the actions do not vary")

    def percent(squared: np.ndarray) -> float:
        shares = squared[counted] / steps / naive[counted]
        return 100 * float(np.sqrt(shares.mean()))

    row: dict[str, Any] = {"split": "held_out", "episodes": len(episodes), "steps": int(steps)}
    row |= {"error_percent": percent(squared)}
    if len(set(dataset.embodiment.widths)) == 1:
        still = np.concatenate([_still(*each, horizon) for each in episodes])
        row |= {"holding_still_percent": percent(np.square(still).sum(axis=0))}
    names = described["action_names"]
    each = [list(pair) for pair in zip(names, (absolute / steps).tolist(), strict=True)]
    held_out = {part.name: part.episodes.tolist() for part in parts}
    details = {"mean_absolute_error": each, "held_out": held_out}
    write_json(folder / HELD_OUT, identity | row | details)
    (folder / PROGRESS).unlink(missing_ok=True)
    first = episodes[:OBSERVATIONS]
    keep_probe(
        evaluation,
        identity | {"split": "held_out"},
        [(part.name, episode) for part, episode in first],
        lambda: probe_taps(policy, [_observations(*each, [0], config)[0] for each in first]),
    )
    say(f"Each dimension's error is in {folder / HELD_OUT}")
    return row


def _summed_errors(
    policy: Policy, episodes: list[tuple[Part, int]], config: EvalConfig, file: Path, key: str
) -> list[dict[str, Any]]:
    """Each episode's is kept as it is found, so that a stopped evaluation carries on."""
    with exclusive(file.with_name(".lock"), file.parent):
        write_lines(file, sums := [each for each in read_lines(file) if each.get("of") == key])
        with progress("Evaluating", len(episodes), len(sums)) as bar:
            for part, episode in bar.track(episodes[len(sums) :]):
                errors = _errors(policy, part, episode, config)
                values = len(errors), abs(errors).sum(0).tolist(), np.square(errors).sum(0).tolist()
                sums.append({"of": key, **dict(zip(SUMS, values, strict=True))})
                append_line(file, sums[-1])
    return sums


def _still(part: Part, episode: int, horizon: int) -> np.ndarray:
    """The errors of answering with the state, which need no learning where it is a target."""
    state, actions, _ = part.source.demonstrations.trajectory(episode)
    return np.asarray(state[np.arange(len(state)) // horizon * horizon] - actions, np.float64)


def _observations(
    part: Part, episode: int, frames: Sequence[int], config: EvalConfig
) -> list[Observation]:
    source = part.source.demonstrations
    state, _, instructions = source.trajectory(episode)
    return [
        {
            "images": shown(source.images(episode, frame), config.control),
            "state": state[frame],
            "instruction": instructions[frame][0],
        }
        for frame in frames
    ]


def _errors(policy: Policy, part: Part, episode: int, config: EvalConfig) -> np.ndarray:
    """Predicted less recorded actions, for every step of the episode."""
    actions = part.source.demonstrations.trajectory(episode)[1]
    chunks, ages = [], policy.head.config.ages
    for frames in batched(range(0, len(actions), policy.head.config.horizon), BATCH):
        steps = [max(0, frame - age) for frame in frames for age in ages]
        moments = batched(_observations(part, episode, steps, config), len(ages))
        observations = [{**now, "history": past} for *past, now in moments]
        rngs = [episode_stream(f"{part.name}/{episode}", frame, config.seed) for frame in frames]
        chunks += list(policy.sample_chunks(observations, rngs))
    predicted = np.concatenate(chunks)[: len(actions)]
    if policy.encoding.relative:  # a composed rotation comes back in either form
        predicted = nearest(policy.embodiment.relative_terms(), predicted, actions)
    return np.asarray(predicted - actions, np.float64)
