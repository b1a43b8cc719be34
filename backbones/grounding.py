"""GroundingPI's protocol: its prompts, its 1,000 coordinate tokens and the form of its answers."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple

from octap.errors import OctapError

__all__ = [
    "TASKS",
    "Entry",
    "ProtocolError",
    "parse",
    "prompt",
    "serialise",
    "to_pixels",
    "to_tokens",
]


class ProtocolError(OctapError, ValueError):
    """An answer, label or coordinate that the protocol does not allow."""


class Task(NamedTuple):
    template: str
    takes: str  # "categories", "description" or "nothing"
    values: int  # in a shape: 4 for a box, 2 for a point


class Entry(NamedTuple):
    label: str
    shapes: tuple[tuple[int, ...], ...]  # (x1, y1, x2, y2) or (x, y), from 0 to 999; none if absent


TASKS = {
    "boxes": Task(
        "Locate all the instances that match the following categories: {}.", "categories", 4
    ),
    "points": Task("Point to: {}.", "categories", 2),
    "referring_box": Task(
        "Locate the target referred to by the following description: {}.", "description", 4
    ),
    "referring_point": Task(
        "Point to the target referred to by the following description: {}.", "description", 2
    ),
    "ocr": Task("OCR task detect all the text in box format.", "nothing", 4),
    "layout": Task(
        "Detect all document layout elements that match the following categories: {}.",
        "categories",
        4,
    ),
    "gui": Task(
        "Point to the UI element to click for the following instruction: {}.", "description", 2
    ),
}

_ENTRY = "<|object_ref_start|>{}<|object_ref_end|><|box_start|>{}<|box_end|>"
_ENTRY_PATTERN = re.compile("(.*?)".join(map(re.escape, _ENTRY.split("{}"))), re.DOTALL)
_COORDINATE = re.compile(r"<(0|[1-9][0-9]{0,2})>")
_MARKUP = re.compile(
    r"<\d+>|<\|.*?\|>|</c>|</?(p|bbox|point|ref|box|image)(\s[^<>]*)?/?>", re.IGNORECASE
)


def prompt(task: str, query: str | Sequence[str] = ()) -> str:
    """The question for a task. `query` is one description, or a list of categories."""
    template, takes, _ = _task(task)
    labels = [query] if isinstance(query, str) else list(query)
    fits = {"nothing": not labels, "description": len(labels) == 1, "categories": bool(labels)}
    _require(
        fits[takes], f"the task {task} takes {takes.replace('description', 'one description')}"
    )
    _check_labels(labels)
    return template.format("</c>".join(labels))


def to_tokens(shape: Sequence[float], width: int, height: int) -> tuple[int, ...]:
    """Pixels x, y, … → 0 to 999, through a grid of 0 to 1000 as in the training data."""
    tokens = []
    for value, side in zip(shape, cycle((width, height))):
        _require(side > 0 and 0 <= value <= side, f"{value} is outside a side of {side} pixels")
        tokens.append((999 * math.floor(1000 * value / side + 0.5) + 500) // 1000)
    return tuple(tokens)


def to_pixels(shape: Sequence[int], width: int, height: int) -> tuple[float, ...]:
    return tuple(value / 999 * side for value, side in zip(shape, cycle((width, height))))


def serialise(entries: Iterable[Entry], task: str, trajectory: bool = False) -> str:
    """The answer that holds these entries. Shapes are sorted, unless they are a trajectory."""
    parts = []
    for label, shapes in entries:
        _check_labels([label])
        ordered = shapes if trajectory else sorted(shapes, key=lambda shape: shape[:1])
        payload = ",".join("".join(f"<{value}>" for value in shape) for shape in ordered)
        parts.append(_ENTRY.format(label, payload if ordered else "None"))
    answer = ", ".join(parts)
    parse(answer, task, trajectory)  # the rules live there
    return answer


def parse(answer: str, task: str, trajectory: bool = False) -> list[Entry]:
    """A whole answer, less its end token. Anything out of form raises `ProtocolError`."""
    values, found = _task(task).values, list(_ENTRY_PATTERN.finditer(answer))
    _require(found, "the answer has no entry")
    _require(
        ", ".join(each[0] for each in found) == answer, "the answer has text outside its entries"
    )
    _check_labels([each[1] for each in found])
    return [Entry(each[1], _shapes(each[2], values, trajectory)) for each in found]


def _shapes(payload: str, values: int, trajectory: bool) -> tuple[tuple[int, ...], ...]:
    if payload == "None":
        return ()
    shapes = []
    for text in payload.split(","):
        shape = tuple(map(int, _COORDINATE.findall(text)))
        _require(
            len(shape) == values and not _COORDINATE.sub("", text),
            f"{text!r} is not {values} coordinates from <0> to <999>",
        )
        _require(
            values == 2 or (shape[0] < shape[2] and shape[1] < shape[3]), f"the box {text} is empty"
        )
        shapes.append(shape)
    if not trajectory:
        _require(len(set(shapes)) == len(shapes), f"{payload} repeats a shape")
        _require(all(a[0] <= b[0] for a, b in pairwise(shapes)), f"{payload} is not sorted by x")
    return tuple(shapes)


def _check_labels(labels: list[str]) -> None:
    _require(len(set(labels)) == len(labels), f"a label is repeated in {labels}")
    for label in labels:
        _require(label and label == label.strip(), f"the label {label!r} is empty or untrimmed")
        _require(unicodedata.is_normalized("NFC", label), f"the label {label!r} is not in NFC form")
        controls = any(unicodedata.category(character) == "Cc" for character in label)
        _require(
            not controls and not _MARKUP.search(label),
            f"the label {label!r} holds markup or a control character",
        )


def _task(name: str) -> Task:
    _require(name in TASKS, f"the task must be one of {', '.join(TASKS)}, not '{name}'")
    return TASKS[name]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ProtocolError(message)
