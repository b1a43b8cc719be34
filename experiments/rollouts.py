"""Plays episodes in closed loop: simulators side by side, and one batch of inference for all."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from envs.benchmark import Episode
from envs.workers import Worker
from policy.policy import Observation, Policy


@dataclass
class Rollout:
    episode: Episode
    worker: Worker
    instruction: str  # as the policy was given it
    rng: np.random.Generator  # its own, so that batch-mates and scheduling change nothing
    chunks: list[np.ndarray] = field(default_factory=list)
    status: dict[str, Any] = field(default_factory=dict)

    def film(self) -> np.ndarray | None:
        """Frames of a replay, or None if the simulator did not reach the same outcome again."""
        self.worker.send("film", asdict(self.episode), np.concatenate(self.chunks))
        replay = self.worker.receive()
        frames: np.ndarray = replay["frames"]
        return frames if replay["success"] == self.status["success"] else None


def play(
    policy: Policy, workers: list[Worker], episodes: Iterable[Episode], control: str
) -> Iterator[Rollout]:
    """Yields each episode as it ends. Its worker is free to film until the next is asked for."""
    waiting, idle, running = iter(episodes), list(workers), list[Rollout]()
    see: Callable[[np.ndarray], np.ndarray] = (
        np.zeros_like if control == "blank_image" else np.asarray
    )
    sent: list[Rollout] = []
    while True:
        while idle and (episode := next(waiting, None)):
            text = (
                episode.wrong_instruction if control == "wrong_instruction" else episode.instruction
            )
            rollout = Rollout(episode, idle.pop(), text, np.random.default_rng(episode.seed))
            rollout.worker.send("reset", asdict(episode))
            sent.append(rollout)
        if sent:
            for rollout in sent:
                rollout.status = rollout.worker.receive()
            for rollout in sent:
                if rollout.status["done"]:
                    yield rollout
                    idle.append(rollout.worker)
                else:
                    running.append(rollout)
            sent = []
        elif running:  # only once the freed workers have joined, to keep the batch full
            observations = [_observation(rollout, see) for rollout in running]
            chunks = policy.act_batch(observations, [rollout.rng for rollout in running])
            for rollout, chunk in zip(running, chunks, strict=True):
                rollout.chunks.append(chunk)
                rollout.worker.send("step", chunk)
            sent, running = running, []
        else:
            return


def _observation(rollout: Rollout, see: Callable[[np.ndarray], np.ndarray]) -> Observation:
    raw = rollout.status["observation"]
    images = {camera: see(image) for camera, image in raw["images"].items()}
    return {"images": images, "state": raw["state"], "instruction": rollout.instruction}
