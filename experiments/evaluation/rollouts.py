"""Closed-loop rollouts: simulators side by side, and one batch of inference for all."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import numpy as np

from envs.benchmark import Episode, SimulatedBenchmark
from envs.workers import ATTEMPTS, SimulatorFault, Worker, start_workers, wait_for_any
from experiments.config.sections import EvalConfig, installation
from experiments.runtime.cores import usable_cores
from policy.policy import Observation, Policy


def shown(images: dict[str, np.ndarray], control: str) -> dict[str, np.ndarray]:
    blank = control == "blank_image"
    return {camera: np.zeros_like(image) if blank else image for camera, image in images.items()}


class Rollout:
    """One attempt at an episode, which begins as it is made."""

    def __init__(
        self, episode: Episode, worker: Worker, policy: Policy, config: EvalConfig, attempt: int = 1
    ) -> None:
        self.episode, self.worker, self.attempt = episode, worker, attempt
        self.control, self.player = (
            config.control,
            policy.player(config.execute, config.delay, config.rtc),
        )
        wrong = config.control == "wrong_instruction"
        self.instruction = episode.wrong_instruction if wrong else episode.instruction
        # Its own, so that batch-mates, scheduling and earlier attempts change nothing.
        self.rng = np.random.default_rng(episode.seed)
        self.chunks: list[np.ndarray] = []  # as they were sent
        self.unsent = np.empty(0)
        self.frames: list[np.ndarray] = []
        self.status: dict[str, Any] = {}
        self.error: str | None = None
        worker.send("reset", asdict(episode))

    def hear(self) -> None:
        self.status = self.worker.receive()
        if seen := self.status.get("observation"):
            if not np.isfinite(seen["state"]).all():
                raise SimulatorFault("the simulator gave a state that is not finite")
            self.instruction = self.instruction or seen["instruction"]
            self.frames.append(next(iter(seen["images"].values())))

    def observation(self) -> Observation:
        seen = self.status["observation"]
        images = shown(seen["images"], self.control)
        return {"images": images, "state": seen["state"], "instruction": self.instruction}

    def question(self) -> Observation | None:
        """None where the simulator stopped only to show what a later one will look back on."""
        return self.player.see(self.observation(), sum(map(len, self.chunks)))

    def advance(self, chunk: np.ndarray | None = None) -> None:
        actions = self.unsent if chunk is None else self.player.play(chunk)
        now, self.unsent = np.split(actions, [self.player.interval])
        self.chunks.append(now)
        within = len(self.unsent) > 0 and self.worker.spec.judges_chunks
        self.worker.send("step", now, *[False] * within)

    def record_video(self) -> np.ndarray | None:
        """A replay where that is quick, and otherwise the images that the policy was asked on."""
        if not self.worker.spec.deterministic:
            return np.stack(self.frames)
        try:
            replay = self.worker.call(
                "record_video", asdict(self.episode), np.concatenate(self.chunks)
            )
        except SimulatorFault:
            self.worker.restart()
            return None
        return np.asarray(replay["frames"]) if replay["success"] == self.status["success"] else None


def simulators(
    policy: Policy, benchmark: SimulatedBenchmark, config: EvalConfig, most: int = sys.maxsize
) -> AbstractContextManager[list[Worker]]:
    spec = benchmark.simulator(policy.embodiment.describe(), installation(config))
    count = config.workers or min((1 + spec.deterministic) * usable_cores(), spec.workers)
    return start_workers(spec, min(count, most))


def roll_out(
    policy: Policy,
    workers: list[Worker],
    episodes: Iterable[Episode],
    config: EvalConfig,
) -> Iterator[Rollout]:
    """Yields each episode as it ends. Its worker can record a video until the next is asked for.

    Deterministic simulators keep in step, so that the same command forms the same batches. Others
    are answered as they become ready, so that one long reset holds up no other episode.
    """
    waiting, idle, in_step = iter(episodes), list(workers), workers[0].spec.deterministic
    busy: dict[Worker, Rollout] = {}
    asking: dict[Rollout, Observation] = {}
    while True:
        while idle and (episode := next(waiting, None)):
            worker = idle.pop()
            worker.recycle()
            busy[worker] = Rollout(episode, worker, policy, config)
        if busy and (in_step or not asking):
            for worker in list(busy) if in_step else wait_for_any(list(busy)):
                rollout = busy.pop(worker)
                try:
                    rollout.hear()
                except SimulatorFault as fault:
                    worker.restart()
                    if rollout.attempt < ATTEMPTS:
                        busy[worker] = Rollout(
                            rollout.episode, worker, policy, config, rollout.attempt + 1
                        )
                        continue
                    rollout.error = str(fault)
                if rollout.error or rollout.status["done"]:
                    yield rollout
                    idle.append(worker)
                elif question := rollout.question():
                    asking[rollout] = question
                else:
                    rollout.advance()
                    busy[worker] = rollout
        elif asking:
            chunks = policy.sample_chunks([*asking.values()], [rollout.rng for rollout in asking])
            for rollout, chunk in zip(asking, chunks, strict=True):
                rollout.advance(chunk)
                busy[rollout.worker] = rollout
            asking = {}
        else:
            return
