"""Runs RoboTwin's expert on one seed after another, and passes on the scenes that it solves."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from envs.workers import ATTEMPTS, SimulatorFault, Worker
from octap.errors import OctapError, require

GIVE_UP_AFTER = 200  # refusals in a row


def solved(
    workers: list[Worker], method: str, scene: dict[str, Any], seeds: Iterable[int]
) -> Iterator[tuple[int, Any]]:
    """Each such seed with the simulator's answer, in order, however many workers there are."""
    scenes = (scene | {"seed": seed} for seed in seeds)
    idle, busy, refusals = deque(workers), deque[tuple[Worker, dict[str, Any]]](), 0
    while True:
        for each in islice(scenes, len(idle)):
            (worker := idle.popleft()).recycle()
            worker.send(method, each)
            busy.append((worker, each))
        if not busy:
            return
        worker, each = busy.popleft()
        answer = _answer(worker, method, each)
        idle.append(worker)
        refusals = refusals + 1 if "refused" in answer else 0
        require(
            refusals < GIVE_UP_AFTER,
            f"RoboTwin's expert failed {refusals} seeds of {scene['task']} in a row, the last "
            f"with: {answer.get('refused')}",
        )
        if not refusals:
            yield each["seed"], answer


def _answer(worker: Worker, method: str, scene: dict[str, Any]) -> Any:
    """A crash says nothing of the expert, so it never passes for a refusal."""
    for attempt in range(ATTEMPTS):
        if attempt:
            worker.restart()
            worker.send(method, scene)
        try:
            return worker.receive()
        except SimulatorFault as fault:
            # A missing file needs no traceback.
            reason = re.split("\n(?:FileNotFound|OS)Error: ", str(fault))[-1].strip()
    raise OctapError(f"seed {scene['seed']} of {scene['task']}, {scene['config']}: {reason}")
