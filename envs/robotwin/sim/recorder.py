"""Keeps the rows that RoboTwin's own collector would save, in memory."""

from __future__ import annotations

import io
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

QUALITY = 95  # OpenCV's default, which the published files have


class Recorder:
    """Takes the place of a task's `_take_picture`, and draws only every `stride`-th row."""

    def __init__(self, env: Any, stride: int) -> None:
        self.env, self.stride, self.rows = env, stride, 0
        self.columns: dict[str, list[Any]] = defaultdict(list)  # by their names in an HDF5 file

    def __call__(self) -> None:
        if self.rows % self.stride:
            with patch.multiple(self.env.cameras, update_picture=lambda: None, get_rgb=dict):
                seen = self.env.get_obs()
        else:
            seen = self.env.get_obs()
        for group in ("joint_action", "endpose"):
            for key, value in seen[group].items():
                self.columns[f"{group}/{key}"].append(np.asarray(value, float).tolist())
        for camera, parts in seen["observation"].items():
            image = parts.pop("rgb", None)
            self.columns[f"observation/{camera}/rgb"].append(b"" if image is None else _jpeg(image))
            for key, matrix in parts.items():
                self.columns[f"observation/{camera}/{key}"].append(np.array(matrix))
        self.rows += 1


def _jpeg(image: np.ndarray) -> bytes:
    """With red and blue swapped, as in the published files, so that any reader of those will do."""
    Image.fromarray(image[..., ::-1]).save(stream := io.BytesIO(), "JPEG", quality=QUALITY)
    return stream.getvalue()
