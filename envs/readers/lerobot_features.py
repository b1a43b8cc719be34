"""Which of a LeRobot dataset's features are its state, action, cameras and instruction."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from octap.errors import require, require_known

STATE, ACTION, CAMERA = "observation.state", "action", "observation.images."
DESCRIPTION = "annotation.human.action.task_description"
SPELLINGS = {
    "state": (STATE, "state", "observation.states", "states"),
    "action": (ACTION, "actions"),
}
# The names of annotations that are instructions, the surest first.
INSTRUCTIONS = ("task_description", "instruction|coarse_action", r"\.(task|language|prompt)$")
NOT_NUMBERS = re.compile("video|image|audio|string|language|binary")
NOT_THE_ROBOT = re.compile("time|index$|reward|discount|success|done|^next|^annotation|environment")


@dataclass
class Features:
    declared: dict[str, Any]  # by info.json
    modality: dict[str, Any]

    def width(self, key: str) -> int:
        return int(prod(_flat(self.declared[key]["shape"])))

    def numeric(self) -> list[str]:
        return [key for key in self.declared if not NOT_NUMBERS.search(self._dtype(key))]

    def columns(self, kind: str, wanted: Sequence[str] | None) -> list[str]:
        """Those that make a "state" or an "action", side by side."""
        if wanted is not None:
            for key in wanted:
                require_known("column", key, self.numeric())
            return list(wanted)
        if groups := self.modality.get(kind):
            keys = [group.get("original_key") or SPELLINGS[kind][0] for group in groups.values()]
            return list(dict.fromkeys(map(self._described, keys)))
        names = SPELLINGS[kind]
        whole = [[name] for name in names if name in self.declared]
        parts = [[key for key in self.numeric() if key.startswith(f"{name}.")] for name in names]
        return next(filter(None, whole + parts), [])

    def unused(self, used: Sequence[str]) -> list[str]:
        """The other columns that may be measurements of the robot."""
        real = (k for k in self.numeric() if not re.search("int|bool", self._dtype(k)))
        return [key for key in real if key not in used and not NOT_THE_ROBOT.search(key)]

    def names(self, key: str) -> list[str]:
        given, width = _flat(self.declared[key].get("names") or []), self.width(key)
        return [str(given[i]) if len(given) == width else f"{key}[{i}]" for i in range(width)]

    def groups(self, kind: str, keys: list[str]) -> dict[str, range]:
        starts = {key: sum(map(self.width, keys[:i])) for i, key in enumerate(keys)}
        return {
            name: range(starts[key] + group["start"], starts[key] + group["end"])
            for name, group in self.modality.get(kind, {}).items()
            if (key := group.get("original_key") or SPELLINGS[kind][0]) in starts
        }

    def cameras(self, wanted: Sequence[str] | None) -> dict[str, str]:
        """Each view's feature, by its name. One that has two names is one view."""
        found = {
            name: entry.get("original_key") or CAMERA + name
            for name, entry in self.modality.get("video", {}).items()
        } or {
            key.removeprefix(CAMERA).removeprefix("observation."): key
            for key, feature in self.declared.items()
            if feature["dtype"] in ("video", "image")
        }
        found = {n: key for n, key in found.items() if not _is_depth(self.declared.get(key, {}))}
        for name in wanted or ():
            require(name in found, f"it has no colour camera '{name}', only {', '.join(found)}")
        first_names = {key: name for name, key in reversed(found.items())}
        return {n: self._described(found[n]) for n in wanted or sorted(first_names.values())}

    def instruction_column(self, stored: Sequence[str]) -> str:
        """Of those that a table has. modality.json often names one that was never written."""
        if DESCRIPTION in self.declared:
            return DESCRIPTION
        found = {
            f"annotation.{name}": (entry or {}).get("original_key") or f"annotation.{name}"
            for name, entry in (self.modality.get("annotation") or {}).items()
        } or {k: k for k in self.declared if re.fullmatch(r"annotation\..*task_description", k)}
        keys = (found[name] for like in INSTRUCTIONS for name in found if re.search(like, name))
        return next((key for key in keys if key in stored), "task_index")

    def _dtype(self, key: str) -> str:
        return str(self.declared[key].get("dtype"))

    def _described(self, key: str) -> str:
        require(key in self.declared, f"modality.json refers to '{key}', which info.json lacks")
        return key


def _flat(value: Any) -> list[Any]:
    """Names come as a list, as lists of lists, by group, or with their positions."""
    if isinstance(value, Mapping):
        numbered = all(isinstance(place, int) for place in value.values())
        value = sorted(value, key=value.__getitem__) if numbered else list(value.values())
    return [leaf for part in value for leaf in _flat(part)] if isinstance(value, list) else [value]


def _is_depth(feature: dict[str, Any]) -> bool:
    details = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(details.get("is_depth_map") or details.get("video.is_depth_map"))
