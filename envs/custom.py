"""A user's own LeRobot datasets. There is no simulator, so some episodes are held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from envs.benchmark import Benchmark, Provenance, TrainingData
from envs.demonstrations import Folder
from envs.readers.lerobot_reader import LeRobotDemonstrations, find_datasets
from octap.errors import require


@dataclass
class Custom(Benchmark):
    name = "custom"
    jitter: ClassVar = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2}
    cameras: list[str] | None = None
    image_size: int = 224
    holdout: float = 0.1
    state_columns: list[str] | None = None
    action_columns: list[str] | None = None
    instruction: str | None = None  # for rows that have none

    def __post_init__(self) -> None:
        require(0 <= self.holdout < 1, "benchmark.holdout is a share, from 0 to below 1")
        require(self.cameras != [], "benchmark.cameras must name at least one camera")
        require(16 <= self.image_size <= 4096, "benchmark.image_size must be from 16 to 4096")

    def training_data(self, root: Path) -> TrainingData:
        choices = self.cameras, self.state_columns, self.action_columns, self.instruction
        readers = [LeRobotDemonstrations(path, *choices) for path in find_datasets(root)]
        places: dict[Path, Path] = {}
        for reader in readers:  # or an episode held out of one would be trained on in the other
            twin = places.setdefault(reader.root.resolve(), reader.root)
            require(twin == reader.root, f"{twin} and {reader.root} are the same dataset")
            unused = ", ".join(key for key in reader.unused if "action" not in key)
            require(
                reader.columns["state"] or self.state_columns == [] or not unused,
                f"{reader.root} has no observation.state, but has {unused}. Choose with "
                "benchmark.state_columns=A,B, or train without a state: benchmark.state_columns=[]",
            )
        folders = [Folder(reader.root.relative_to(root).as_posix(), reader) for reader in readers]
        self.require_alike(folders)
        notes = list(dict.fromkeys(note for reader in readers for note in reader.doubts()))
        provenance = Provenance([folder.name for folder in folders], False)
        return TrainingData(folders, provenance, self._embodiment(readers[0]), notes)

    def require_alike(self, folders: Sequence[Folder]) -> None:
        readers: list[Any] = [folder.demonstrations for folder in folders]
        embodiment = self._embodiment(readers[0])
        for reader in readers[1:]:
            differing = [k for k, v in self._embodiment(reader).items() if embodiment[k] != v]
            layouts = [[r.groups("state"), r.groups("action")] for r in (readers[0], reader)]
            if all(map(any, layouts)) and layouts[0] != layouts[1]:
                differing.append("modality.json")
            for kind, keys in reader.columns.items():  # two arms' values may have the same names
                if keys != (first := readers[0].columns[kind]) and set(keys) == set(first):
                    differing.append(f"the order of their {kind} columns")
            require(
                not differing,
                f"{readers[0].root} and {reader.root} differ in {' and '.join(differing)}",
            )

    def _embodiment(self, reader: LeRobotDemonstrations) -> dict[str, Any]:
        return {
            "kind": "resized",
            "cameras": list(reader.cameras),
            "camera_sizes": [list(image.shape[:2]) for image in reader.images(0, 0).values()],
            "image_size": [self.image_size, self.image_size],
            "state_names": reader.names["state"],
            "action_names": reader.names["action"],
            "fps": reader.info.get("fps"),
        }
