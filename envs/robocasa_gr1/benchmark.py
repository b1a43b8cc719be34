"""RoboCasa-GR1's datasets, splits and episodes."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from envs.benchmark import (
    Episode,
    Installation,
    Provenance,
    SimulatedBenchmark,
    TrainingData,
    episode_stream,
)
from envs.demonstrations import Folder, Trajectory
from envs.readers.lerobot_reader import LeRobotDemonstrations, find_datasets
from envs.workers import SimulatorSpec
from octap.errors import require

HERE = Path(__file__).parent
SPLIT_OF = {
    row["task"]: row["split"] for row in csv.DictReader((HERE / "tasks.csv").read_text().split())
}
PREFIX, SUFFIX = "gr1_unified.", "_GR1ArmsAndWaistFourierHands_1000"  # of the datasets' folders
OTHER_DATASET = "X-Embodiment"  # NVIDIA's other demonstrations of the tasks, which have the suffix
STEP_LIMIT = 720
RATE = 20  # steps a second
WIDTH = 44  # of a stored row. Its legs and neck never move.
GROUPS = {
    "left_arm": [0, 7],
    "right_arm": [22, 29],
    "left_hand": [7, 13],
    "right_hand": [29, 35],
    "waist": [41, 44],
}
EMBODIMENT = {"kind": "gr1", "width": WIDTH, "groups": GROUPS}


class Gr1Demonstrations(LeRobotDemonstrations):
    """Gives rows in the usual 44 columns, wherever `modality.json` says that their parts are."""

    def trajectory(self, episode: int) -> Trajectory:
        state, actions, instructions = super().trajectory(episode)
        return Trajectory(self._usual(state, "state"), self._usual(actions, "action"), instructions)

    def _usual(self, rows: np.ndarray, kind: str) -> np.ndarray:
        if not (stored := self.groups(kind)):
            return rows
        usual = np.zeros((len(rows), WIDTH), rows.dtype)
        for name, (start, end) in GROUPS.items():
            columns = stored.get(name, range(0))
            require(
                len(columns) == end - start and columns.stop <= rows.shape[1],
                f"{self.described} must give the {kind} a '{name}' of {end - start} values",
            )
            usual[:, start:end] = rows[:, columns]
        return usual


@dataclass
class RobocasaGr1(SimulatedBenchmark):
    name = "robocasa_gr1"
    tasks = tuple(SPLIT_OF)
    splits = tuple(dict.fromkeys(SPLIT_OF.values()))
    episodes = 50
    version = 1
    fps = 4
    sources = ("robocasa", "robocasa_gr1")
    jitter: ClassVar = {"brightness": 0.3, "contrast": 0.4, "saturation": 0.5, "hue": 0.08}

    def training_data(self, root: Path) -> TrainingData:
        found = find_datasets(root)
        usual = self.published().tasks
        paths: dict[str, Path] = {}
        for path in (path for path in found if _task(path) in usual):
            twin = paths.setdefault(_task(path), path)
            require(twin == path, f"{twin} and {path} are the same task; name a root with one")
        if paths:
            tasks = [task for task in usual if task in paths]
            named = {PREFIX + task: paths[task] for task in tasks}
            others = len(found) - len(paths)
            notes = [f"Leaving out {others} datasets that are not of the 24 tasks."] * bool(others)
            if len(tasks) < len(usual):
                notes.append(f"{root} holds {len(tasks)} of the 24 tasks.")
            source = OTHER_DATASET if any(map(_is_other_dataset, paths.values())) else None
            if source:
                notes.append(f"{root} holds {source} data, not the paper's Teleop-Sim.")
        else:
            for path in found:
                held_out = [task for task in SPLIT_OF.keys() - usual if task in _task(path)]
                require(not held_out, f"{path} is a task of a held-out split")
            tasks, source = [], "unidentified"
            named = {path.relative_to(root).as_posix(): path for path in found}
            notes = [f"No folder of {root} is named after a task, so it counts as none of the 24."]
        readers = [(name, Gr1Demonstrations(p, ["ego_view"])) for name, p in named.items()]
        for _, reader in readers:
            rate = reader.info.get("fps")
            require(rate == RATE, f"{reader.root} has {rate} steps a second, and GR1 takes {RATE}")
        provenance = Provenance(tasks, False, source=source)
        return TrainingData([Folder(*each) for each in readers], provenance, EMBODIMENT, notes)

    def published(self) -> Provenance:
        return Provenance([t for t in self.tasks if SPLIT_OF[t] == "in_distribution"], False)

    def split_tasks(self, split: str, trained: Provenance) -> list[str]:
        if split == "in_distribution" and trained.tasks:
            return trained.tasks
        return [task for task in self.tasks if SPLIT_OF[task] == split]

    def test_episodes(
        self,
        tasks: Mapping[str, Sequence[str]],
        count: int,
        seed: int,
        trained: Provenance,
        installation: Installation,
    ) -> list[Episode]:
        return [
            _episode(t, i, seed) for names in tasks.values() for t in names for i in range(count)
        ]

    def simulator(self, embodiment: dict[str, Any], installation: Installation) -> SimulatorSpec:
        options = {"width": embodiment["width"], "groups": embodiment["groups"]}
        return SimulatorSpec(
            HERE / "sim",
            options,
            installation.python,
            timeout=installation.timeout,
            judges_chunks=True,
            egl=True,
        )

    def trial(self, installation: Installation, task: str) -> tuple[dict[str, Any], Episode]:
        return EMBODIMENT, _episode(task, 0, 0)


def _task(folder: Path) -> str:
    return folder.absolute().name.removeprefix(PREFIX).removesuffix(SUFFIX)


def _is_other_dataset(folder: Path) -> bool:
    paths = folder.absolute(), folder.resolve()
    return any(p.name.endswith(SUFFIX) or f"GR00T-{OTHER_DATASET}" in str(p) for p in paths)


def _episode(task: str, index: int, seed: int) -> Episode:
    noise, scene = episode_stream(f"test/{task}", index, seed).integers(2**32, size=2).tolist()
    return Episode(SPLIT_OF[task], task, index, noise, "", "", STEP_LIMIT, {"seed": scene})
