"""The GR1 humanoid of RoboCasa-GR1. Raw states and actions are whole rows, as stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from policy.embodiments.base import Embodiment, camera_image, stretch, vectors
from policy.embodiments.relative import Term

PREFIX = "unlocked_waist: "
SIDE = 256
ROWS = slice(43, 211)  # between the black bars
CROP = (159, 243)
SIZE = 224
# The model's order. That of a JSON object's keys would not survive a formatter.
PARTS = ("left_arm", "right_arm", "left_hand", "right_hand", "waist")


@dataclass(frozen=True)
class Gr1(Embodiment):
    kind = "gr1"
    scales_state = False
    width: int
    groups: dict[str, list[int]]  # each part's columns: start and end

    @property
    def spans(self) -> list[list[int]]:
        return [self.groups[part] for part in PARTS]

    @property
    def columns(self) -> list[int]:
        return [column for span in self.spans for column in range(*span)]

    @property
    def widths(self) -> tuple[int, int]:
        return 2 * len(self.columns), len(self.columns)

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        view = camera_image(cameras, "ego_view", (SIDE, SIDE))[ROWS]
        spare = np.subtract(view.shape[:2], CROP)
        top, left = spare // 2 if rng is None else rng.integers(spare + 1)
        return stretch(view[top : top + CROP[0], left : left + CROP[1]], SIZE, SIZE)[None].copy()

    def state(self, raw: Any) -> np.ndarray:
        """For each group, its sines and then its cosines."""
        angles = vectors(raw, self.width, "a state")
        parts = [f(angles[..., a:b]) for a, b in self.spans for f in (np.sin, np.cos)]
        return np.concatenate(parts, axis=-1)

    def encode_chunk(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        return vectors(raw_actions, self.width, "an action")[..., self.columns]

    def decode_chunk(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        rows = np.zeros((*actions.shape[:-1], self.width), actions.dtype)
        rows[..., self.columns] = actions
        return rows

    def relative_terms(self) -> list[Term]:
        joints = [c for part in PARTS if "hand" not in part for c in range(*self.groups[part])]
        return [Term("offset", [self.columns.index(joint) for joint in joints], joints)]

    def origin(self, raw_state: Any) -> np.ndarray:
        return vectors(raw_state, self.width, "a state")

    def instruction(self, text: str) -> str:
        # The simulator's has the prefix already, and a dataset's does not.
        return PREFIX + super().instruction(super().instruction(text).removeprefix(PREFIX))
