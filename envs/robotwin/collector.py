"""Records the expert's episodes of a task, as a folder in the layout of RoboTwin's collector."""

import json
from collections.abc import Iterator
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from envs.robotwin.expert import solved
from envs.robotwin.reader import RECIPE
from envs.robotwin.seeds import FIRST_TEST_SEED
from envs.workers import Worker
from octap.errors import naming, require
from octap.formats import staged, write_json

BLOCK = 10_000  # scene seeds for each `collect.seed`


def scene_seeds(seed: int) -> range:
    blocks = FIRST_TEST_SEED // BLOCK
    require(seed < blocks, f"collect.seed must be below {blocks}: later scenes are the test's")
    return range(seed * BLOCK, (seed + 1) * BLOCK)


def recorded(folder: Path) -> list[dict[str, Any]]:
    """Of each episode so far: its `seed`, its scene's `info`, and the recipe that made it."""
    notes = []
    for path in takewhile(Path.exists, (_episode(folder, number) for number in count())):
        with h5py.File(path, "r", locking=False) as file:
            notes.append({key: json.loads(value) for key, value in file.attrs.items()})
    return notes


def record(
    workers: list[Worker], scene: dict[str, Any], recipe: dict[str, Any], wanted: int, folder: Path
) -> Iterator[None]:
    """Adds episodes until there are `wanted`, and yields after each."""
    notes, seeds = recorded(folder), scene_seeds(recipe["seed"])
    seeds = range(notes[-1]["seed"] + 1, seeds.stop) if notes else seeds
    answers = solved(workers, "demonstrate", scene | {"stride": recipe["stride"]}, seeds)
    for seed, demonstration in islice(answers, wanted - len(notes)):
        note = {"seed": seed, "info": json.loads(demonstration["info"]), RECIPE: recipe}
        with (
            naming(f"cannot write to {folder}", (OSError, RuntimeError)),
            staged(_episode(folder, len(notes))) as draft,
        ):
            write_json(
                folder / f"instructions/episode{len(notes)}.json", demonstration["instructions"]
            )
            _write(draft, demonstration["columns"], note)
        notes.append(note)
        yield
    require(
        len(notes) == wanted,
        f"the expert solves only {len(notes)} of the {BLOCK:,} scenes of {scene['task']} that a "
        "collect.seed has",
    )
    scenes = {f"episode_{number}": note["info"] for number, note in enumerate(notes)}
    write_json(folder / "scene_info.json", scenes)
    (folder / "seed.txt").write_text(" ".join(str(note["seed"]) for note in notes))


def _episode(folder: Path, number: int) -> Path:
    return folder / f"data/episode{number}.hdf5"


def _write(path: Path, columns: dict[str, list[Any]], note: dict[str, Any]) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update({key: json.dumps(value) for key, value in note.items()})
        for name, rows in columns.items():
            if name.endswith("/rgb"):
                # A chunk for each frame, so that one which was not drawn takes no room.
                frames = file.create_dataset(name, len(rows), np.array(rows).dtype, chunks=(1,))
                for number, jpeg in enumerate(rows):
                    if jpeg:
                        frames[number] = jpeg
            else:
                file[name] = np.array(rows)
