"""openpi's messages: msgpack, with NumPy arrays as maps."""

from typing import Any

import msgpack
import numpy as np

from octap.errors import OctapError, naming, require
from policy.policy import Observation

LONGEST_INSTRUCTION = 2000  # characters; attention's memory grows with their square
IMAGE_PREFIXES = ("observation/images/", "observation.images.", "observation/", "observation.")
STATE_KEYS = ("state", "observation/state", "observation.state")
INSTRUCTION_KEYS = ("instruction", "prompt", "task")


def pack(message: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(message, default=_pack_array))


def read_request(frame: bytes | str) -> tuple[Observation, int | None]:
    """The observation, and the seed of the policy's noise if the client gave one."""
    require(isinstance(frame, bytes), "a request must be a binary frame of msgpack, not text")
    try:
        message = msgpack.unpackb(frame, object_hook=_unpack_array)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        reason = str(error) or type(error).__name__
        raise OctapError(f"the request is not valid msgpack ({reason})") from error
    require(isinstance(message, dict), "a request must be a map")
    cameras = message.get("images", message)
    require(isinstance(cameras, dict), "'images' must map each camera's name to its image")
    images = {
        key.removeprefix(next((p for p in IMAGE_PREFIXES if key.startswith(p)), "")): value
        for key, value in cameras.items()
        if isinstance(key, str)
    }
    state: Any = next((message[key] for key in STATE_KEYS if key in message), [])
    text = next((message[key] for key in INSTRUCTION_KEYS if key in message), None)
    require(isinstance(text, str), "a request needs its instruction, as text, under 'prompt'")
    require(
        len(str(text)) <= LONGEST_INSTRUCTION, f"a prompt may have {LONGEST_INSTRUCTION} characters"
    )
    seed = message.get("seed")
    require(
        seed is None or (isinstance(seed, int) and seed >= 0),
        "'seed' must be a whole number from 0",
    )
    return {"images": images, "state": state, "instruction": text}, seed


def _pack_array(array: np.ndarray) -> dict[bytes, Any]:
    return {
        b"__ndarray__": True,
        b"data": array.tobytes(),
        b"dtype": array.dtype.str,
        b"shape": array.shape,
    }


def _unpack_array(entry: dict[Any, Any]) -> Any:
    # NumPy parses a dtype's text, and has many ways to refuse it.
    with naming("cannot read an array", (Exception,)):
        if b"__npgeneric__" in entry:
            return entry[b"data"]
        if b"__ndarray__" not in entry:
            return entry
        dtype = np.dtype(entry[b"dtype"])
        require(dtype.kind in "biuf", f"it must hold numbers, not {dtype}")
        return np.frombuffer(entry[b"data"], dtype).reshape(entry[b"shape"])
