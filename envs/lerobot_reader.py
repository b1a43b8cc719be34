"""Reads a LeRobot v3 dataset in place."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from envs.benchmark import Demonstrations, Trajectory
from envs.video import read_frame
from octap.errors import OctapError, require

STATE, ACTION, CAMERA = "observation.state", "action", "observation.images."


class LeRobotDemonstrations(Demonstrations):
    """Holds the tables in memory, and finds frames by number. Stored statistics are never read."""

    def __init__(self, root: Path) -> None:
        self.root = root
        try:
            self._read_metadata()
            self._read_tables()
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise OctapError(f"cannot read the dataset at {root}: {error!r}") from error

    def __len__(self) -> int:
        return len(self.episodes)

    def trajectory(self, episode: int) -> Trajectory:
        entry = self.episodes[episode]
        rows = slice(entry["dataset_from_index"], entry["dataset_to_index"])
        instructions = [self.tasks[index] for index in self.task_index[rows]]
        return Trajectory(self.state[rows], self.actions[rows], instructions)

    def images(self, episode: int, frame: int) -> dict[str, np.ndarray]:
        images = {}
        for key in self.video_keys:
            first = round(self.episodes[episode][f"videos/{key}/from_timestamp"] * self.info["fps"])
            path = self._video(episode, key)
            images[key.removeprefix(CAMERA)] = read_frame(path, first + frame, self.info["fps"])
        return images

    def files(self) -> list[Path]:
        videos = {self._video(i, key) for i in range(len(self)) for key in self.video_keys}
        return [*self.metadata_files, *self.table_files, *sorted(videos)]

    def _read_metadata(self) -> None:
        meta = self.root / "meta"
        self.info = json.loads((meta / "info.json").read_text(encoding="utf-8-sig"))
        version = self.info["codebase_version"]
        require(version == "v3.0", f"{self.root} is LeRobot {version}, and Octap reads v3.0")
        self.video_keys = [k for k, v in self.info["features"].items() if v["dtype"] == "video"]
        self.metadata_files = [meta / "tasks.parquet", *sorted(meta.glob("episodes/*/*.parquet"))]
        tasks = pq.read_table(self.metadata_files[0]).to_pydict()
        self.tasks = dict(zip(tasks["task_index"], tasks["task"], strict=True))
        self.episodes = []
        for file in self.metadata_files[1:]:
            columns = [name for name in pq.read_schema(file).names if not name.startswith("stats/")]
            self.episodes += pq.read_table(file, columns=columns).to_pylist()
        total = self.info["total_episodes"]
        require(len(self) == total > 0, f"{self.root} lists {len(self)} of its {total} episodes")

    def _read_tables(self) -> None:
        places = {(entry["data/chunk_index"], entry["data/file_index"]) for entry in self.episodes}
        self.table_files = [
            self.root / self.info["data_path"].format(chunk_index=chunk, file_index=file)
            for chunk, file in sorted(places)
        ]
        columns = [STATE, ACTION, "task_index", "episode_index"]
        table = pa.concat_tables(pq.read_table(file, columns=columns) for file in self.table_files)
        self.state, self.actions = (np.stack(table[name].to_numpy()) for name in (STATE, ACTION))
        self.task_index = table["task_index"].to_numpy()
        owners = [e["episode_index"] for e in self.episodes for _ in range(e["length"])]
        require(
            np.array_equal(table["episode_index"].to_numpy(), owners),
            f"the tables of {self.root} do not hold the rows that its episode list promises",
        )

    def _video(self, episode: int, key: str) -> Path:
        entry = self.episodes[episode]
        chunk, file = entry[f"videos/{key}/chunk_index"], entry[f"videos/{key}/file_index"]
        name: str = self.info["video_path"].format(
            video_key=key, chunk_index=chunk, file_index=file
        )
        return self.root / name
