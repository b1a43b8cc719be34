"""What openpi's robots send, as the observation that a policy was trained on.

The user names the client and any camera that it calls otherwise, so nothing is guessed.
"""

from typing import Any

import numpy as np

from experiments.config.commands import ServeCommand
from experiments.deploy.wire import read_request
from octap.errors import naming, require, require_known
from policy.embodiments.aloha import Aloha
from policy.embodiments.base import stretch
from policy.lerobot_settings import lerobot_settings
from policy.policy import Observation, Policy

DROID_STATE = ("observation/joint_position", "observation/gripper_position")
OPENPI_SHAPES = ((3, 224, 224), (224, 224, 3))


class Client:
    def __init__(self, policy: Policy, command: ServeCommand) -> None:
        self.name, embodiment = command.client, policy.embodiment
        self.prompt = command.prompt or None
        if self.prompt:
            embodiment.instruction(self.prompt)  # fails now, not at the first request
        features = lerobot_settings(policy.head.config, embodiment).get("input_features", {})
        self.sizes: dict[str, tuple[int, int]] = {
            key.removeprefix("observation.images."): tuple(feature["shape"][1:])
            for key, feature in features.items()
            if feature["type"] == "VISUAL"
        }
        require(
            self.sizes or not self.name,
            f"client={self.name} needs the cameras' sizes, which this policy's robot does not give",
        )
        self.sources = _sources(list(self.sizes), command.cameras)
        self.stateless, self.any_size = not embodiment.widths[0], isinstance(embodiment, Aloha)
        if self.name == "droid":
            names = embodiment.describe().get("state_names", [])
            require(
                not any("gripper" in name.lower() for name in names[:-1]),
                "client=droid gives the joints and then the gripper, and this policy's state is "
                + ", ".join(names),
            )

    def read(self, frame: bytes | str) -> tuple[Observation, int | None]:
        parts = DROID_STATE if self.name == "droid" else ()
        observation, seed = read_request(frame, self.prompt, parts)
        if "history" in observation:
            observation = {**observation, "history": [*map(self._own, observation["history"])]}
        return self._own(observation), seed

    def _own(self, observation: Observation) -> Observation:
        sent = observation["images"]
        images = sent | {camera: self._image(camera, sent) for camera in self.sources}
        # These clients send a state whether or not it is wanted.
        state = [] if self.name and self.stateless else observation["state"]
        return {**observation, "images": images, "state": state}

    def _image(self, camera: str, sent: dict[str, Any]) -> Any:
        source, size = self.sources[camera], self.sizes[camera]
        others = [name for name, value in sent.items() if np.ndim(value) == 3]
        require(
            source in sent,
            f"the request has no camera '{source}'"
            + bool(others) * f", only {others!r:.200}; serve with cameras={camera}:NAME to use one",
        )
        image = sent[source]
        if not self.name:
            shape = np.shape(image)
            # A robot that takes any size would take the bars for part of the scene.
            fits = self.any_size and shape == (224, 224, 3) and not _has_bars(image)
            require(
                shape == (*size, 3) or shape not in OPENPI_SHAPES or fits,
                f"camera '{camera}' must give uint8 RGB of shape {(*size, 3)}, not {shape}; for "
                "one of openpi's robots, serve with client=aloha, libero or droid",
            )
            return image
        axis, order = (
            (0, "3 × height × width") if self.name == "aloha" else (2, "height × width × 3")
        )
        with naming(f"camera '{source}'"):
            require(image is not None, "it must give an array")
            require(
                image.dtype == np.uint8
                and image.ndim == 3
                and image.shape[axis] == 3
                and image.size,
                f"client={self.name} sends uint8 RGB as {order}, not {image.dtype} of shape "
                f"{image.shape}",
            )
            return without_bars(np.moveaxis(image, axis, 2), *size)


def without_bars(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Undoes openpi's `resize_with_pad` of a camera of this shape, if that is what was done."""
    rows, columns = image.shape[:2]
    if (rows, columns) == (height, width):
        return image
    tall, wide = min(rows, columns * height // width), min(columns, rows * width // height)
    top, left = (rows - tall) // 2, (columns - wide) // 2
    picture = image[top : top + tall, left : left + wide]
    require(
        picture.size
        and np.count_nonzero(picture) == np.count_nonzero(image)
        and not _has_bars(picture),
        f"its black bars are not those of a {height} × {width} picture padded to {rows} × "
        f"{columns}, so it was cropped, stretched or taken by another camera; send it at "
        f"{height} × {width}",
    )
    return stretch(picture, height, width)


def _has_bars(image: np.ndarray) -> bool:
    """Two opposite edges that are pure black, in a picture that is not."""
    return bool(image.any() and not (image[[0, -1]].any() and image[:, [0, -1]].any()))


def _sources(cameras: list[str], pairs: list[str]) -> dict[str, str]:
    """The client's name for each of the policy's cameras."""
    given: dict[str, str] = {}
    for pair in pairs:
        camera, _, source = pair.partition(":")
        require(source, f"each of cameras must be POLICY_NAME:CLIENT_NAME, not '{pair}'")
        require_known("camera", camera, cameras)
        require(camera not in given, f"cameras names '{camera}' twice")
        given[camera] = source
    sources = {camera: given.get(camera, camera) for camera in cameras}
    require(
        len(set(sources.values())) == len(sources),
        "cameras gives two of the policy's cameras the same picture",
    )
    return sources
