"""RoboTwin's aloha-agilex: two arms, left then right, and three cameras in one mosaic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from octap.errors import require
from policy.embodiments.base import Embodiment, camera_image, stretch, vectors
from policy.embodiments.relative import Term

HEAD, WRIST = (256, 320), (128, 160)


@dataclass(frozen=True)
class Aloha(Embodiment):
    """`actions` is "joints", or "ee".

    An arm's raw "ee" values are xyz, a quaternion as w, x, y, z, and the gripper. The model gets
    the first two columns of the rotation matrix in the quaternion's place.
    """

    kind = "aloha"
    actions: str

    @property
    def widths(self) -> tuple[int, int]:
        return (20, 20) if self.actions == "ee" else (14, 14)

    def images(
        self, cameras: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        head = stretch(camera_image(cameras, "head_camera", None), *HEAD)
        wrists = [
            stretch(camera_image(cameras, f"{s}_camera", None), *WRIST) for s in ("left", "right")
        ]
        return np.vstack([head, np.hstack(wrists)])[None]

    def state(self, raw: Any) -> np.ndarray:
        return self._encode(raw, "a state")

    def encode_chunk(self, raw_state: Any, raw_actions: Any) -> np.ndarray:
        return self._encode(raw_actions, "an action")

    def decode_chunk(self, raw_state: Any, actions: np.ndarray) -> np.ndarray:
        if self.actions != "ee":
            return actions
        position, first, second, gripper = np.split(actions.reshape(-1, 10), [3, 6, 9], axis=1)
        x = _unit(first)
        z = _unit(np.cross(x, second))
        turn = Rotation.from_matrix(np.stack([x, np.cross(z, x), z], axis=-1))
        arms = np.hstack([position, turn.as_quat(canonical=True, scalar_first=True), gripper])
        return arms.reshape(*actions.shape[:-1], 16).astype(np.float32)

    def relative_terms(self) -> list[Term]:
        parts = (
            [("offset", 0, 3), ("columns", 3, 9)] if self.actions == "ee" else [("offset", 0, 6)]
        )
        arms = (0, self.widths[1] // 2)
        spans = [(kind, range(arm + a, arm + b)) for arm in arms for kind, a, b in parts]
        return [Term(kind, span, span) for kind, span in spans]

    def _encode(self, raw: Any, what: str) -> np.ndarray:
        if self.actions != "ee":
            return vectors(raw, 14, what)
        values = vectors(raw, 16, what)
        position, quaternion, gripper = np.split(values.reshape(-1, 8), [3, 7], axis=1)
        require(
            np.allclose(np.linalg.norm(quaternion, axis=1), 1, atol=0.01),
            f"{what} must hold each arm's xyz, unit quaternion (w, x, y, z) and gripper",
        )
        matrix = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
        arms = np.hstack([position, matrix[..., 0], matrix[..., 1], gripper])
        return arms.reshape(*values.shape[:-1], 20).astype(np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    require((lengths > 0).all(), "the policy gave a rotation with no direction")
    return np.asarray(rows / lengths)
