"""A robot's raw observations and actions, as the model takes them and back.

This is the only copy of that logic: training, evaluation and serving all call it, and it is saved
with the policy. A raw observation is a mapping with `images` (camera name → RGB bytes, height ×
width × 3), `state` and `instruction`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import Image

from octap.errors import OctapError, require, require_text
from octap.fields import to_stored
from policy.embodiments.relative import Term, relate


@dataclass(frozen=True)
class Embodiment(ABC):
    """State and action methods take any leading axes, so one sample or a batch."""

    kind: ClassVar[str]
    scales_state: ClassVar[bool] = True  # false where it lies in [−1, 1] as it is

    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """Of the model's state and action."""

    @abstractmethod
    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """(view, height, width, 3) RGB bytes. With `rng`, a crop is random, for training."""

    @abstractmethod
    def state(self, raw: Any) -> np.ndarray: ...

    @abstractmethod
    def encode_chunk(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        """Actions (..., step, width) for the model, given the state (..., width) before them."""

    @abstractmethod
    def decode_chunk(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        """The inverse of `encode_chunk`."""

    def relative_terms(self) -> list[Term]:
        """What `policy.actions=relative` measures from the state. Grippers are in none."""
        raise OctapError(f"a robot of kind {self.kind} has no relative actions")

    def origin(self, raw_state: Any) -> np.ndarray:
        """The state, as `relative_terms` number it."""
        return self.state(raw_state)

    def instruction(self, text: str) -> str:
        require(
            isinstance(text, str) and text.strip(), f"an instruction must be text, not {text!r}"
        )
        require_text(text, "the instruction")
        return normalize("NFC", text)  # some tokenizers would split an accent from its letter

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **to_stored(self)}


class Encoding(NamedTuple):
    """A robot's chunks as one policy takes them."""

    robot: Embodiment
    relative: bool = False

    def encode(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        return self._related(raw_state, self.robot.encode_chunk(raw_state, raw_actions), False)

    def decode(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        return self.robot.decode_chunk(raw_state, self._related(raw_state, actions, True))

    def _related(self, raw_state: Any, actions: np.ndarray, back: bool) -> np.ndarray:
        if not self.relative:
            return actions
        return relate(self.robot.relative_terms(), self.robot.origin(raw_state), actions, back)


def camera_image(cameras: Mapping[str, Any], name: str, size: Sequence[int] | None) -> np.ndarray:
    """One camera's, checked. `size` is its height and width, or None for any."""
    require(
        isinstance(cameras, Mapping) and name in cameras,
        f"'images' must map the camera name '{name}' to its image",
    )
    image = cameras[name]
    try:
        image = np.asarray(image)
    except ValueError as error:
        raise OctapError(f"camera '{name}' must give an array") from error
    shape = (*(size or image.shape[:2]), 3)
    require(
        image.dtype == np.uint8 and image.shape == shape and image.ndim == 3 and image.size,
        f"camera '{name}' must give uint8 RGB of shape {shape if size else '(height, width, 3)'}, "
        f"not {image.dtype} of shape {image.shape}",
    )
    return np.asarray(image)


def stretch(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, and antialiased where it shrinks."""
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def vectors(raw: Any, width: int, what: str) -> np.ndarray:
    try:
        values = np.asarray(raw, dtype=np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise OctapError(f"{what} must be {width} finite numbers") from error
    found = values.shape[-1] if values.ndim else 1
    require(values.ndim and found == width, f"{what} must be {width} finite numbers, not {found}")
    if not np.isfinite(values).all():
        *row, column = np.argwhere(~np.isfinite(values))[0]
        place = f"value {column}" + "".join(f" of row {number}" for number in row)
        raise OctapError(f"{what} must be {width} finite numbers, and {place} is NaN or infinite")
    return values
