"""Reads a study file. Values stay text, and mean what they would on the command line."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from experiments.config.arguments import FREE_FORM
from experiments.config.groups import GroupFiles, read_yaml
from octap.errors import naming, require, require_known

KEYS = (
    "backbones", "seeds", "benchmarks", "splits", "percents", "scale_updates", "ablations",
    "reference", "primary", "settings", "names",
)  # fmt: skip

type Settings = dict[str, str]


class Choice(NamedTuple):
    """One of the values of something that a study varies."""

    name: str
    settings: Settings


@dataclass
class StudyFile:
    name: str
    benchmarks: list[Choice]
    backbones: list[Choice]
    percents: list[Choice]
    ablations: list[Choice]
    seeds: list[int]
    splits: list[str]
    reference: list[str]
    primary: dict[str, list[str]]  # by split, the names whose gaps are tested there; none for all
    scale_updates: bool
    settings: Settings
    names: dict[str, str]  # how the report shows a choice, a split or a task


class _Loader(yaml.BaseLoader):  # type: ignore[misc]
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            require(count == 1, f"'{key}' is given twice")  # YAML would keep the last
        return super().construct_mapping(node, deep)


def find_study(name: str, files: GroupFiles) -> Path:
    """A file, or the name of one in a `study` group."""
    if Path(name).is_file():
        return Path(name)
    require(Path(name).stem == name, f"there is no study file at {name}")
    return files.find("study", name)


def read_study(path: Path, overrides: dict[str, list[str]]) -> StudyFile:
    """`overrides` replace the file's lists. A backbone that the file defines keeps its meaning."""
    content = read_yaml(path, _Loader)
    with naming(str(path)):
        require(isinstance(content, dict), f"a study is a mapping with some of {', '.join(KEYS)}")
        for key in content:
            require_known("key", key, KEYS)
        defined = {choice.name: choice for choice in _choices(content, "backbones", "backbone")}
        content |= overrides
        backbones = [defined.get(c.name, c) for c in _choices(content, "backbones", "backbone")]
        require(backbones, "it names no backbones")
        benchmarks = _choices(content, "benchmarks", "benchmark")
        require(benchmarks, "it names no benchmarks")
        scaled = str(content.get("scale_updates", "false")).lower()
        require_known("scale_updates", scaled, ("true", "false"))
        percents, seeds = (
            _numbers(content, "percents"),
            _numbers({"seeds": "0,1,2"} | content, "seeds"),
        )
        require(seeds, "it names no seeds")
        return StudyFile(
            name=path.stem,
            benchmarks=benchmarks,
            backbones=backbones,
            percents=[Choice(f"{n}%", {"data.percent": str(n)}) for n in percents],
            ablations=_choices(content, "ablations", None),
            seeds=seeds,
            splits=_names(content, "splits"),
            reference=_names(content, "reference"),
            primary=_primary(content),
            scale_updates=scaled == "true",
            settings=_settings(content.get("settings") or {}),
            names=_shown(content, unused=defined.keys() - {choice.name for choice in backbones}),
        )


def _shown(content: dict[str, Any], unused: set[str]) -> dict[str, str]:
    names = content.get("names") or {}
    require(
        isinstance(names, dict) and all(isinstance(n, str) and n.strip() for n in names.values()),
        "'names' must map each name to the text that is shown for it",
    )
    _distinct([text.strip() for text in names.values()], "names")
    return {name: text.strip() for name, text in names.items() if name not in unused}


def _listed(content: dict[str, Any], key: str) -> list[Any]:
    value = content.get(key) or []
    if isinstance(value, dict):
        return [{name: settings} for name, settings in value.items()]
    if isinstance(value, str):
        return [] if value in ("null", "~") else [part.strip() for part in value.split(",")]
    return list(value)


def _names(content: dict[str, Any], key: str) -> list[str]:
    names = _listed(content, key)
    require(all(isinstance(name, str) for name in names), f"'{key}' must be a plain list")
    return _distinct(names, key)


def _primary(content: dict[str, Any]) -> dict[str, list[str]]:
    entries = [e if isinstance(e, dict) else {str(e): []} for e in _listed(content, "primary")]
    return {split: _names(entry, split) for entry in entries for split in entry}


def _numbers(content: dict[str, Any], key: str) -> list[int]:
    names = [name.removesuffix("%") for name in _names(content, key)]
    require(all(map(str.isdecimal, names)), f"'{key}' must list whole numbers")
    return _distinct(list(map(int, names)), key)


def _distinct[T](values: list[T], key: str) -> list[T]:
    require(len(set(values)) == len(values), f"'{key}' lists the same one twice")
    return values


def _choices(content: dict[str, Any], key: str, group: str | None) -> list[Choice]:
    """Each is NAME, or NAME with settings. NAME chooses in `group` unless the settings do."""
    choices = []
    for entry in _listed(content, key):
        entry = {entry: {}} if isinstance(entry, str) else entry
        require(
            isinstance(entry, dict) and len(entry) == 1,
            f"each of '{key}' must be NAME, or NAME: {{key: value, …}}",
        )
        [(name, settings)] = entry.items()
        require(name.strip(". "), f"one of '{key}' has no name")
        choices.append(Choice(name, ({group: name} if group else {}) | _settings(settings or {})))
    _distinct([choice.name for choice in choices], key)
    return choices


def _settings(tree: Any, prefix: str = "") -> Settings:
    require(isinstance(tree, dict), f"settings must be a mapping of key: value, not '{tree}'")
    flat: Settings = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            found = _settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            # A processor's settings have no schema to turn text back into numbers.
            spell = str if (prefix + key).startswith(FREE_FORM) else repr
            found = {prefix + key: f"[{','.join(map(spell, value))}]"}
        else:
            found = {prefix + key: "null" if value == "~" else value}
        _distinct([*flat, *found], "settings")
        flat |= found
    return flat
