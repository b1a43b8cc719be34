"""Dataclass fields that say how they are stored, so that adding one changes no stored digest."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, asdict, field, fields
from typing import Any


def option(default: Any = MISSING, *, absent: Any = MISSING, affects_result: bool = True) -> Any:
    """`absent` is what Octap did before it had this option. That value is never stored.

    An option that does not affect the result changes only where or how fast the work is done.
    """
    metadata = {"absent": absent, "affects_result": affects_result}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def absent_values(declared: Mapping[str, Field[Any]]) -> dict[str, Any]:
    values = {key: entry.metadata.get("absent", MISSING) for key, entry in declared.items()}
    return {key: value for key, value in values.items() if value is not MISSING}


def to_stored(instance: Any) -> dict[str, Any]:
    absent = absent_values({entry.name: entry for entry in fields(instance)})
    return {
        key: value for key, value in asdict(instance).items() if absent.get(key, MISSING) != value
    }


def from_stored(kind: Any, stored: Mapping[str, Any]) -> Any:
    return kind(**absent_values({entry.name: entry for entry in fields(kind)}) | dict(stored))
