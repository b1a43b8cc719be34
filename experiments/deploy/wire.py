"""openpi's messages: msgpack, with NumPy arrays as maps."""

from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from octap.errors import OctapError, naming, require
from policy.policy import Observation

LONGEST_INSTRUCTION = 2000  # characters; attention's memory grows with their square
# A byte of msgpack may become a Python object. These leave arrays, which are bytes, as the only
# large things. A list or map is counted when it ends, and msgpack lets 1,024 of them be open.
MOST_VALUES, LONGEST_LIST, LONGEST_MAP = 20_000, 1024, 256
IMAGE_PREFIXES = ("observation/images/", "observation.images.", "observation/", "observation.")
STATE_KEYS = ("state", "observation/state", "observation.state")
INSTRUCTION_KEYS = ("instruction", "prompt", "task")


def pack(message: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(message, default=_pack_array))


def read_request(
    frame: bytes | str, prompt: str | None = None, state_parts: Sequence[str] = ()
) -> tuple[Observation, int | None]:
    """The observation, and the seed of the policy's noise if the client gave one.

    `prompt` stands in for a missing instruction. `state_parts` are keys to join into the state.
    """
    require(isinstance(frame, bytes), "a request must be a binary frame of msgpack, not text")
    message = _unpack(frame)
    require(isinstance(message, dict), "a request must be a map")
    observation = _observation(message, prompt, state_parts)
    if "history" in message:
        past = message["history"]
        require(
            isinstance(past, list) and all(isinstance(each, dict) for each in past),
            "'history' must be a list of earlier requests",
        )
        said = observation["instruction"]
        observation["history"] = [_observation(each, said, state_parts) for each in past]
    if "previous" in message:
        require(isinstance(message["previous"], np.ndarray), "'previous' must be an array")
    observation |= {key: message[key] for key in ("previous", "delay") if key in message}
    seed = message.get("seed")
    require(
        seed is None or (isinstance(seed, int) and seed >= 0),
        "'seed' must be a whole number from 0",
    )
    return observation, seed


def _observation(
    message: dict[Any, Any], prompt: str | None, state_parts: Sequence[str]
) -> dict[str, Any]:
    cameras = message.get("images", message)
    require(isinstance(cameras, dict), "'images' must map each camera's name to its image")
    images = {  # arrays alone: NumPy would pad each text of a list to the longest
        key.removeprefix(next((p for p in IMAGE_PREFIXES if key.startswith(p)), "")): (
            value if isinstance(value, np.ndarray) else None
        )
        for key, value in cameras.items()
        if isinstance(key, str)
    }
    state: Any = next((message[key] for key in STATE_KEYS if key in message), [])
    if state_parts:
        state = np.concatenate([_row(message, key) for key in state_parts])
    text = next((message[key] for key in INSTRUCTION_KEYS if key in message), prompt)
    require(
        isinstance(text, str),
        "a request needs its instruction, as text, under 'prompt'; or serve with prompt=TEXT",
    )
    require(
        len(str(text)) <= LONGEST_INSTRUCTION, f"a prompt may have {LONGEST_INSTRUCTION} characters"
    )
    return {"images": images, "state": state, "instruction": text}


def _row(message: dict[Any, Any], key: str) -> np.ndarray:
    row: Any = message.get(key)
    require(
        isinstance(row, np.ndarray) and row.ndim == 1, f"a request needs '{key}', as a 1-D array"
    )
    return np.asarray(row)


def _unpack(frame: bytes | str) -> Any:
    left, advice = MOST_VALUES, "send images and long rows as NumPy arrays"

    def count(values: list[Any]) -> list[Any]:
        nonlocal left
        left -= 1 + len(values)
        require(left >= 0, f"a request may hold {MOST_VALUES:,} values; {advice}")
        return values

    try:
        return msgpack.unpackb(
            frame,
            list_hook=count,
            object_pairs_hook=lambda pairs: _unpack_array(dict(count(pairs))),
            ext_hook=lambda *_: require(False, "a request may hold no extension types"),
            max_array_len=LONGEST_LIST,
            max_map_len=LONGEST_MAP,
            max_ext_len=0,  # timestamps pass by the hook
        )
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        reason = str(error) or type(error).__name__
        fault = f"too large in a part; {advice}" if "_len(" in reason else "not valid msgpack"
        raise OctapError(f"the request is {fault} ({reason})") from error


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
        name, shape = entry[b"dtype"], entry[b"shape"]
        require(isinstance(name, str | bytes) and len(name) <= 16, "its dtype must be a short name")
        require(isinstance(shape, list), "its shape must be a list")
        dtype = np.dtype(name)
        require(dtype.kind in "biuf", f"it must hold numbers, not {dtype}")
        return np.frombuffer(entry[b"data"], dtype).reshape(shape)
