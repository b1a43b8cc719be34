"""Robots whose state and actions go to the model as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octap.errors import require
from policy.embodiments.base import Embodiment, camera_image, stretch, vectors


@dataclass(frozen=True)
class Direct(Embodiment):
    kind = "direct"
    cameras: list[str]
    image_size: list[int]  # height, width
    state_names: list[str]
    action_names: list[str]

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        return np.stack([camera_image(cameras, name, self.image_size) for name in self.cameras])

    def state(self, raw: Any) -> np.ndarray:
        return vectors(raw, len(self.state_names), "a state")

    def encode_chunk(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        return vectors(raw_actions, len(self.action_names), "an action")

    def decode_chunk(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        return actions


@dataclass(frozen=True)
class Resized(Direct):
    """Each camera has a size of its own, and is stretched to `image_size`."""

    kind = "resized"
    camera_sizes: list[list[int]]  # any other is refused: it would be another crop or another lens
    fps: float | None = None  # the rate at which a chunk's actions are to be executed

    def __post_init__(self) -> None:
        require(len(self.cameras) == len(self.camera_sizes), "each camera needs one size")

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        sizes = zip(self.cameras, self.camera_sizes, strict=True)
        return np.stack(
            [stretch(camera_image(cameras, *camera), *self.image_size) for camera in sizes]
        )
