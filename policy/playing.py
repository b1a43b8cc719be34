"""When a robot asks for chunks, and which of their actions it takes."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from typing import Any, Self

import numpy as np

from octap.errors import require

type Observation = Mapping[str, Any]


class Player:
    """One episode. It asks every `execute` steps, and a chunk arrives `delay` steps later.

    Meanwhile the previous chunk plays on. Only the first is waited for. `ages` are those of the
    earlier observations that the policy reads, in steps.
    """

    def __init__(
        self,
        horizon: int,
        ages: Sequence[int] = (),
        execute: int | None = None,
        delay: int = 0,
        rtc: bool = False,
    ) -> None:
        self.execute = horizon - delay if execute is None else execute
        require(
            0 <= delay <= self.execute <= horizon - delay and self.execute > 0,
            f"execute={self.execute} and delay={delay} do not fit chunks of {horizon}: the delay "
            "cannot exceed the actions executed, nor the two together the chunk",
        )
        require(
            not rtc or self.execute < horizon,
            "real-time chunking needs chunks that overlap: give a delay, or execute fewer actions",
        )
        self.ages, self.delay, self.rtc = ages, delay, rtc
        # It must be shown an observation at each multiple of this.
        self.interval = int(np.gcd.reduce([self.execute, *ages]))
        self.seen: dict[int, Observation] = {}
        self.left: np.ndarray | None = None  # of the previous chunk, from this question's step on

    def see(self, observation: Observation, step: int) -> Observation | None:
        """The question to ask, if one is due."""
        question = dict(observation)
        if oldest := max(self.ages, default=0):
            if step % self.interval == 0:
                self.seen = {at: each for at, each in self.seen.items() if at >= step - oldest}
                self.seen[step] = deepcopy(observation)  # a camera may reuse its buffer
            if step % self.execute == 0:
                question["history"] = [self.seen[max(0, step - age)] for age in self.ages]
        if self.rtc and self.left is not None:
            question |= {"previous": self.left, "delay": self.delay}
        return None if step % self.execute else question

    def play(self, chunk: np.ndarray) -> np.ndarray:
        """The actions from the step of its question until the next."""
        bridge = chunk[:0] if self.left is None else self.left[: self.delay]
        self.left = chunk[self.execute :]
        return np.concatenate([bridge, chunk[len(bridge) : self.execute]])


class Stream:
    """An action for each step of an episode, while a thread computes the next chunk.

    `act` maps an observation to a chunk, here or on a server. If it takes longer than the delay,
    `step` waits for it, so the actions never depend on timing.
    """

    def __init__(self, act: Callable[[Observation], np.ndarray], player: Player) -> None:
        self.act, self.player, self.steps = act, player, 0
        self.thread, self.coming = ThreadPoolExecutor(1), list[Future[np.ndarray]]()
        self.actions = np.empty(0)

    def step(self, observation: Observation) -> np.ndarray:
        player, place = self.player, self.steps % self.player.execute
        if self.coming and place == 0:  # the delay is as long as the actions executed
            player.play(self.coming.pop().result())
        if question := player.see(observation, self.steps):
            self.coming = [self.thread.submit(self.act, deepcopy(question))]
        if self.coming and (player.left is None or place == player.delay):
            self.actions = player.play(self.coming.pop().result())
        self.steps += 1
        return np.array((player.left if self.coming else self.actions)[place])  # type: ignore[index]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.thread.shutdown()
