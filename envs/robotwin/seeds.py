"""Scene seeds that RoboTwin's expert can solve: found once, and kept for every later run.

cuRobo is not deterministic, so a second search may accept other seeds. Each simulator has a folder
of its own, since another planner, other code or other assets give other scenes.
"""

import itertools
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from envs.robotwin import checkout
from envs.robotwin.expert import solved
from envs.workers import SimulatorSpec, Worker
from octap.console import progress
from octap.errors import require
from octap.formats import append_line, read_lines, write_json, write_lines

FIRST_TEST_SEED = 100_000

type Part = tuple[str, str]  # a task, and a kind of scene
type Scene = dict[str, Any]  # its seed and instruction


def accepted_scenes(
    spec: SimulatorSpec,
    identity: dict[str, str],
    parts: Sequence[Part],
    count: int,
    seed: int,
    home: Path,
) -> dict[Part, list[Scene]]:
    folder = home / checkout.name(identity)
    files = {(task, kind): folder / f"seed={seed}/{kind}/{task}.jsonl" for task, kind in parts}
    lacking = [part for part in parts if len(_read(files[part])) < count]
    if lacking:
        with closing(Worker(spec)) as worker, progress("Expert", len(lacking)) as bar:
            worker.wait_until_started()
            with FileLock(folder / ".lock"):
                if not (folder / "simulator.json").exists():
                    write_json(folder / "simulator.json", identity)
            # Shards share the search: each takes what no other holds, then waits for the rest.
            for blocking in (False, True):
                for part in list(lacking):
                    lock = FileLock(files[part].with_suffix(".lock"))
                    with suppress(Timeout), lock.acquire(blocking=blocking):
                        _search(worker, part, count, FIRST_TEST_SEED * (1 + seed), files[part])
                        lacking.remove(part)
                        bar.advance(note=part[0])
    return {part: _read(file)[:count] for part, file in files.items()}


def _read(file: Path) -> list[Scene]:
    scenes, last = read_lines(file), -1
    for number, scene in enumerate(scenes, 1):
        require(
            isinstance(scene, dict)
            and isinstance(scene.get("instruction"), str)
            and isinstance(scene.get("seed"), int)
            and scene["seed"] > last,  # or one scene could be scored twice
            f"{file}, record {number} needs an instruction, and a seed above the one before",
        )
        last = scene["seed"]
    return scenes


def _search(worker: Worker, part: Part, count: int, first: int, file: Path) -> None:
    scenes = _read(file)
    write_lines(file, scenes)  # less a line that a kill cut off
    seeds = itertools.count(scenes[-1]["seed"] + 1 if scenes else first)
    verdicts = solved([worker], "judge", {"task": part[0], "config": part[1]}, seeds)
    for seed, verdict in itertools.islice(verdicts, max(0, count - len(scenes))):
        append_line(file, {"seed": seed, "instruction": verdict["instruction"]})
