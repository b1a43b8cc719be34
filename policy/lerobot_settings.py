"""What LeRobot must know of a policy before it loads it, as plain data for `config.json`."""

from collections.abc import Sequence
from typing import Any

from policy.config import HeadConfig
from policy.embodiments import Embodiment
from policy.embodiments.aloha import Aloha
from policy.embodiments.direct import Direct, Resized
from policy.embodiments.gr1 import SIDE, Gr1

TYPE = "octap"


def lerobot_settings(head: HeadConfig, embodiment: Embodiment) -> dict[str, Any]:
    settings: dict[str, Any] = {"chunk_size": head.horizon}
    cameras: dict[str, Sequence[int]]
    match embodiment:
        case Direct():
            cameras = dict.fromkeys(embodiment.cameras, embodiment.image_size)
            if isinstance(embodiment, Resized):
                cameras = dict(zip(cameras, embodiment.camera_sizes, strict=True))
            state, action = embodiment.widths
            # LeRobot puts a robot's state, as well as its actions, in the order of these names.
            if embodiment.state_names == embodiment.action_names:
                settings["action_feature_names"] = embodiment.action_names
        case Aloha():
            cameras = {f"{place}_camera": (240, 320) for place in ("head", "left", "right")}
            state = action = 16 if embodiment.actions == "ee" else 14
        case Gr1():
            cameras, state, action = {"ego_view": (SIDE, SIDE)}, embodiment.width, embodiment.width
        case _:
            return settings  # LeRobot takes the features from the environment
    inputs = {f"observation.images.{c}": _feature("VISUAL", 3, *s) for c, s in cameras.items()}
    if state:
        inputs["observation.state"] = _feature("STATE", state)
    outputs = {"action": _feature("ACTION", action)}
    return settings | {"input_features": inputs, "output_features": outputs}


def _feature(kind: str, *shape: int) -> dict[str, Any]:
    return {"type": kind, "shape": list(shape)}
