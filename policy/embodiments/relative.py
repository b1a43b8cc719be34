"""Chunks relative to the state that they start from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation


class Term(NamedTuple):
    """Some columns of the model's action, and those of the origin that they are measured from."""

    kind: str  # "offset", or a rotation's form: "quaternion" (x, y, z, w), "rotvec" or "columns"
    action: Sequence[int]
    origin: Sequence[int]


def relate(
    terms: Sequence[Term], origin: np.ndarray, actions: np.ndarray, back: bool
) -> np.ndarray:
    """Actions (..., step, width) from an origin (..., width), or `back`. Other columns stay."""
    related = actions.copy()
    for kind, own, theirs in terms:
        values, start = actions[..., own], origin[..., None, theirs]
        if kind == "offset":
            related[..., own] = values + start if back else values - start
        else:
            start = np.broadcast_to(start, values.shape).reshape(-1, len(own))
            turned = _turn(kind, start, values.reshape(-1, len(own)), back)
            related[..., own] = turned.reshape(values.shape)
    return related


def nearest(terms: Sequence[Term], actions: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The same actions, with each rotation in whichever of its two forms is nearer to `like`."""
    chosen = actions.copy()
    for kind, own, _ in terms:
        if kind in ("quaternion", "rotvec"):
            values = actions[..., own]
            angle = np.linalg.norm(values, axis=-1, keepdims=True).clip(1e-9)
            other = -values if kind == "quaternion" else values * (1 - 2 * np.pi / angle)
            gaps = [
                np.linalg.norm(x - like[..., own], axis=-1, keepdims=True) for x in (values, other)
            ]
            chosen[..., own] = np.where(gaps[0] <= gaps[1], values, other)
    return chosen


def _turn(kind: str, start: np.ndarray, values: np.ndarray, back: bool) -> Any:
    """A relative rotation is in the frame of the start: start⁻¹ ∘ target."""
    if kind == "columns":  # a matrix's first two, which turn as any vectors do
        x, y = np.split(start, 2, axis=1)
        frame = Rotation.from_matrix(np.stack([x, y, np.cross(x, y)], axis=-1))
        return np.hstack([frame.apply(v, inverse=not back) for v in np.split(values, 2, axis=1)])
    read = Rotation.from_quat if kind == "quaternion" else Rotation.from_rotvec
    turn = (read(start) if back else read(start).inv()) * read(values)
    if kind == "rotvec":
        return turn.as_rotvec()
    return turn.as_quat(canonical=not back)  # on the way back, on the state's side of the sphere
