"""Scene seeds that RoboTwin's expert can solve: found once, and kept for every later run.

The expert's planner is not deterministic, so a second search may accept other seeds.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from envs.workers import ATTEMPTS, SimulatorFault, SimulatorSpec, Worker
from octap.console import progress
from octap.errors import OctapError, naming, require
from octap.formats import append_line, read_lines, write_lines

GIVE_UP_AFTER = 200  # refusals in a row

type Part = tuple[str, str]  # a task, and a kind of scene
type Scene = dict[str, Any]  # its seed and instruction


def accepted_scenes(
    spec: SimulatorSpec, parts: Sequence[Part], count: int, seed: int, folder: Path
) -> dict[Part, list[Scene]]:
    files = {(task, kind): folder / f"seed={seed}/{kind}/{task}.jsonl" for task, kind in parts}
    lacking = [part for part in parts if len(_read(files[part])) < count]
    if lacking:
        with closing(Worker(spec)) as worker, progress("Expert", len(lacking)) as bar:
            worker.wait_until_started()
            # Shards share the search: each takes what no other holds, then waits for the rest.
            for blocking in (False, True):
                for part in list(lacking):
                    lock = FileLock(files[part].with_suffix(".lock"))
                    with suppress(Timeout), lock.acquire(blocking=blocking):
                        _search(worker, part, count, 100_000 * (1 + seed), files[part])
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
    while len(scenes) < count:
        start = scenes[-1]["seed"] + 1 if scenes else first
        for candidate in range(start, start + GIVE_UP_AFTER):
            verdict = _judge(
                worker, {"task": part[0], "config": part[1], "seed": candidate}, scenes
            )
            if "instruction" in verdict:
                scenes.append({"seed": candidate, "instruction": verdict["instruction"]})
                append_line(file, scenes[-1])
                break
        else:
            raise OctapError(
                f"RoboTwin's expert failed {GIVE_UP_AFTER} seeds of {part[0]} in a row, the last "
                f"with: {verdict['refused']}"
            )


def _judge(worker: Worker, scene: dict[str, Any], accepted: list[Scene]) -> dict[str, str]:
    """A crash is the seed's fault only if it recurs, on a machine that can play another."""
    worker.recycle()
    for _ in range(ATTEMPTS):
        try:
            return dict(worker.call("judge", scene, len(accepted)))
        except SimulatorFault as fault:
            reason = f"checking seed {scene['seed']} of {scene['task']}: {fault}"
            worker.restart()
    require(accepted, reason)
    with naming(reason):
        worker.call("judge", scene | {"seed": accepted[-1]["seed"]}, len(accepted))
    return {"refused": reason}
