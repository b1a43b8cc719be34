"""Settings by dotted key: which affect a result, and how they are named and compared."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

from experiments.config.commands import EvalCommand, TrainCommand
from octap.errors import require
from octap.fields import absent_values


def declared(schema: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    """Each dotted key of a schema, with its field."""
    for entry in fields(schema):
        if is_dataclass(kind := option_type(entry)):
            yield from declared(kind, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, entry


def option_type(entry: Field[Any]) -> Any:
    """Less any `| None`."""
    members = get_args(entry.type)
    return members[0] if type(None) in members else entry.type


DECLARED = dict(declared(TrainCommand)) | dict(declared(EvalCommand))


def result_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What identifies a result. An option that does as Octap did without it is left out."""
    absent = absent_values(DECLARED)
    unseen = {key for key, own in DECLARED.items() if not own.metadata.get("affects_result", True)}
    return {
        key: value
        for key, value in flatten(settings).items()
        if key not in unseen and value != absent.get(key, MISSING)
    }


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """With the options that `result_settings` left out, or that its writer did not have."""
    return absent_values(DECLARED) | flatten(stored)


def spell(value: Any) -> str:
    """As a variant has it."""
    return "+".join(map(str, value)) if isinstance(value, list) else str(value)


def label(changes: Mapping[str, Any]) -> str:
    """`key=value,…`: whole groups first, then single settings, each in alphabetical order."""
    keys = sorted(changes, key=lambda key: ("." in key, key))
    return ",".join(f"{key}={spell(changes[key])}" for key in keys)


def require_same(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    stored, wanted = completed(stored), completed(wanted)
    differences = [
        f"{key} (was {stored.get(key)}, now {wanted.get(key)})"
        for key in sorted(stored.keys() | wanted.keys())
        if stored.get(key) != wanted.get(key)
    ]
    require(
        not differences,
        f"{folder} was made with other settings: {'; '.join(differences)}\n"
        "Repeat its settings, or name another folder with out=.",
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat
