"""A robot's raw observations and actions, as the model takes them and back.

This is the only copy of that logic: training and evaluation both call it, and it is saved with
the policy. A raw observation is a mapping with `images` (camera name → RGB bytes, height × width
× 3), `state` and `instruction`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from octap.errors import OctapError, require


@dataclass(frozen=True)
class Embodiment(ABC):
    """State and action methods work on the last axis, so they take one row or a whole episode."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """Of the model's state and action."""

    @abstractmethod
    def images(self, cameras: Mapping[str, Any]) -> np.ndarray:
        """(view, height, width, 3) RGB bytes."""

    @abstractmethod
    def state(self, raw: Any) -> np.ndarray: ...

    @abstractmethod
    def to_model(self, raw_actions: Any) -> np.ndarray: ...

    @abstractmethod
    def to_robot(self, actions: np.ndarray) -> np.ndarray: ...

    def instruction(self, text: str) -> str:
        require(
            isinstance(text, str) and text.strip(), f"an instruction must be text, not {text!r}"
        )
        return text

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True)
class Direct(Embodiment):
    """Cameras, state and actions go to the model as they are."""

    kind = "direct"
    cameras: list[str]
    image_size: list[int]  # height, width
    state_names: list[str]
    action_names: list[str]

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    def images(self, cameras: Mapping[str, Any]) -> np.ndarray:
        views, shape = [], (*self.image_size, 3)
        for name in self.cameras:
            require(
                isinstance(cameras, Mapping) and name in cameras,
                f"'images' must map the camera name '{name}' to its picture",
            )
            views.append(image := np.asarray(cameras[name]))
            require(
                image.dtype == np.uint8 and image.shape == shape,
                f"camera '{name}' must give uint8 RGB of shape {shape}, "
                f"not {image.dtype} of shape {image.shape}",
            )
        return np.stack(views)

    def state(self, raw: Any) -> np.ndarray:
        return _vectors(raw, self.state_names, "a state")

    def to_model(self, raw_actions: Any) -> np.ndarray:
        return _vectors(raw_actions, self.action_names, "an action")

    def to_robot(self, actions: np.ndarray) -> np.ndarray:
        return actions


KINDS: dict[str, type[Embodiment]] = {Direct.kind: Direct}


def build_embodiment(description: Mapping[str, Any]) -> Embodiment:
    fields = dict(description)
    kind = fields.pop("kind")
    require(kind in KINDS, f"unknown embodiment '{kind}'; known: {', '.join(KINDS)}")
    return KINDS[kind](**fields)


def _vectors(raw: Any, names: list[str], what: str) -> np.ndarray:
    problem = f"{what} must be {len(names)} finite numbers ({', '.join(names)})"
    try:
        values = np.asarray(raw, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise OctapError(problem) from error
    require(values.shape[-1:] == (len(names),) and np.isfinite(values).all(), problem)
    return values
