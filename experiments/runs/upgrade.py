"""Gives what earlier releases and other programs wrote the form that Octap writes today."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from octap.errors import naming
from octap.formats import digest, read_versioned

HELD_OUT_VERSION = 1


@cache
def parse_variant(variant: str) -> dict[str, str]:
    """For what has no `settings`. A variant that is not `key=value,…` is one setting."""
    settings: dict[str, str] = {}
    key = ""
    for part in filter(None, re.split(r",(?=[\w.]+=)", variant)):
        name, equals, value = part.partition("=")
        # Whole groups come first in a variant, so one that follows a path is a part of it.
        if (
            key.endswith(".path")
            and ("/" in value if "." in name else name != "eval")
            and not name.endswith(".path")
        ):
            settings[key] += f",{part}"
        else:
            key = name if equals else "variant"
            settings[key] = value if equals else part
    return settings


def settings_of(record: dict[str, Any]) -> dict[str, str]:
    if (stored := record.get("settings")) is None:
        return parse_variant(record["variant"])
    return {key: str(value) for key, value in stored.items()}


def held_out_record(path: Path) -> dict[str, Any]:
    """A `held_out.json`, as one record that stands for all of its episodes."""
    stored = read_versioned(path, HELD_OUT_VERSION)
    with naming(f"{path} is damaged", (AttributeError, KeyError, TypeError, ValueError)):
        settings = settings_of(stored)
        control = stored.get("control") or settings.get("eval.control")
        asked = [settings.get("data"), control, settings.get("eval.seed")]
        names = [str(name) for name, _ in stored["mean_absolute_error"]]
        return stored | {
            "task": "held_out",
            "episode": 0,
            "episodes": int(stored["episodes"]),
            "metrics": {"error_percent": float(stored["error_percent"])},
            "protocol": digest([stored.get("held_out"), stored["steps"], asked])[:16],
            "parts": {
                name if names.count(name) == 1 else f"{name} ({place})": float(pair[1])
                for place, (name, pair) in enumerate(
                    zip(names, stored["mean_absolute_error"], strict=True)
                )
            },
        }


def with_names(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """An embodiment's description. Values that it only numbered take the names read since."""
    named = dict(stored)
    for key in {"state_names", "action_names"} & stored.keys() & now.keys():
        column = "".join(stored[key][:1]).removesuffix("[0]")
        if stored[key] == [f"{column}[{number}]" for number in range(len(now[key]))]:
            named[key] = now[key]
    return named
