"""Requests as openpi's ALOHA, LIBERO and DROID examples make them."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

from experiments.config.options import Options
from experiments.deploy.clients import Client
from experiments.deploy.wire import pack
from octap import OctapError
from policy.embodiments.aloha import Aloha
from policy.embodiments.direct import Resized

OPTIONS = Options("serve")
JOINTS = [*(f"joint_{n}" for n in range(7)), "gripper"]


def robot(cameras, size, state=JOINTS):
    return Resized(cameras, [64, 64], state, JOINTS, [list(size)] * len(cameras))


def client(embodiment, *options):
    head = SimpleNamespace(config=SimpleNamespace(horizon=8))
    policy = SimpleNamespace(embodiment=embodiment, head=head)
    return Client(policy, OPTIONS.jobs(["run=r", *options])[0].config)


def scene(height, width, blue=40):
    """Smooth, and unlike any flip, shift or swap of itself."""
    down, across = np.meshgrid(*(np.linspace(9, 250, n) for n in (height, width)), indexing="ij")
    return np.stack([down, across, np.full_like(down, blue)], axis=-1).astype(np.uint8)


def padded(image):
    return np.asarray(ImageOps.pad(Image.fromarray(image), (224, 224), Image.Resampling.BILINEAR))


def aloha(image):
    return pack({"images": {"cam_high": image.transpose(2, 0, 1)}, "state": np.arange(8.0)})


def assert_alike(found, expected):
    np.testing.assert_allclose(found.astype(int), expected, atol=2)


def test_aloha_sends_padded_channels_first_pictures_and_no_prompt():
    options = ["client=aloha", "cameras=top:cam_high", "prompt=lift it, {now}"]
    reader, image = client(robot(["top"], (480, 640)), *options), scene(480, 640)
    observation, _ = reader.read(aloha(padded(image)))
    assert_alike(observation["images"]["top"], image)
    assert observation["instruction"] == "lift it, {now}"
    np.testing.assert_array_equal(reader.read(aloha(image))[0]["images"]["top"], image)
    assert not reader.read(aloha(padded(image * 0)))[0]["images"]["top"].any()


@pytest.mark.parametrize("state", [JOINTS, []])
def test_libero_sends_smaller_squares(state):
    images = {"image": scene(256, 256), "wrist_image": scene(256, 256, 200)}
    request = {f"observation/{name}": padded(image) for name, image in images.items()}
    request |= {"observation/state": np.arange(8.0), "prompt": "its own"}
    reader = client(robot(list(images), (256, 256), state), "client=libero", "prompt=unused")
    observation, _ = reader.read(pack(request))
    for name, image in images.items():
        assert_alike(observation["images"][name], image)
    assert (observation["instruction"], len(observation["state"])) == ("its own", len(state))


def test_droid_sends_its_state_in_two_parts_from_a_larger_camera():
    request = {
        "observation/wrist_image_left": padded(scene(720, 1280)),
        "observation/joint_position": np.arange(7.0),
        "prompt": "lift it",
    }
    reader = client(robot(["wrist_image_left"], (180, 320)), "client=droid")
    observation, _ = reader.read(pack(request | {"observation/gripper_position": np.array([7.0])}))
    assert_alike(observation["images"]["wrist_image_left"], scene(180, 320))
    assert observation["state"].tolist() == list(range(8))
    with pytest.raises(OctapError, match="gripper_position"):
        reader.read(pack(request))
    with pytest.raises(OctapError, match="joints and then the gripper"):
        client(robot(["wrist_image_left"], (180, 320), JOINTS[::-1]), "client=droid")


@pytest.mark.parametrize(
    ("options", "size", "message"),
    [
        ("client=aloha prompt=go", (480, 640), "cameras=top:NAME"),
        ("client=aloha cameras=top:cam_high", (480, 640), "prompt=TEXT"),
        ("prompt=go cameras=top:cam_high", (480, 640), "serve with client="),
        ("prompt=go cameras=top:cam_high client=libero", (480, 640), "height × width × 3"),
        ("prompt=go cameras=top:cam_high client=aloha", (224, 224), "black bars"),  # stretched
        ("prompt=go cameras=top:cam_high client=aloha", (360, 640), "black bars"),
        ("prompt=go cameras=top:cam_high client=aloha", (640, 480), "black bars"),
        ("cameras=top", (480, 640), "POLICY_NAME:CLIENT_NAME"),
        ("cameras=cam_high:top", (480, 640), "cam_high"),
        ("client=ur5", (480, 640), "aloha, libero or droid"),
    ],
)
def test_nothing_is_guessed(options, size, message):
    with pytest.raises(OctapError, match=message):
        client(robot(["top"], (480, 640)), *options.split()).read(aloha(padded(scene(*size))))


def test_a_robot_that_takes_any_size_is_not_shown_the_bars():
    def request(image):
        return pack(
            {f"{place}_camera": image for place in ("head", "left", "right")} | {"task": "go"}
        )

    client(Aloha("joints")).read(request(scene(224, 224)))
    with pytest.raises(OctapError, match="serve with client="):
        client(Aloha("joints")).read(request(padded(scene(240, 320))))
