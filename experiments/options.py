"""Turns a command line into checked settings, through Hydra."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import reduce
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any, get_args, get_origin
from urllib.parse import quote

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError, safe_load

import conf
from experiments.config import (
    BenchCommand,
    CollectCommand,
    DemoCommand,
    DoctorCommand,
    EvalCommand,
    GroundCommand,
    InspectCommand,
    PlanCommand,
    PrintsTable,
    ServeCommand,
    StudyCommand,
    TrainCommand,
    require_known,
)
from experiments.files import short_name
from octap.errors import OctapError, require

SCHEMAS = {
    "collect": CollectCommand,
    "train": TrainCommand,
    "eval": EvalCommand,
    "demo": DemoCommand,
    "backbones": PrintsTable,
    "doctor": DoctorCommand,
    "ground": GroundCommand,
    "inspect": InspectCommand,
    "serve": ServeCommand,
    "study": StudyCommand,
    "plan": PlanCommand,
    "bench": BenchCommand,
}
GROUPS = ("backbone", "benchmark", "policy", "train", "eval")
REQUIRED = {
    "collect": ["out"],
    "train": ["data.root", "out"],
    "eval": ["run"],
    "demo": ["out"],
    "ground": ["image", "out"],
    "inspect": ["data.root"],
    "serve": ["run"],
    "study": ["study"],
    "plan": ["study"],
}
MOST_RUNS = 10_000

# Paths and names skip Hydra's grammar, which rejects commas and accents and expands ${…}.
PATHS = {
    "out",
    "run",
    "study",
    "image",
    "data.root",
    "cache.dir",
    "eval.python",
    "eval.root",
    "eval.seeds_dir",
    "dump",
    "backbone.model.path",
    "backbone.text_model.path",
}
AS_TYPED = PATHS | {"backbone.name", "query", "token", "host", "train.project"}
FREE_FORM = "backbone.processor."

# A setting that did nothing would still name a variant, and pass for an ablation.
IDLE = {
    "policy.tokens_per_tap": ("policy.pathway", "projector"),
    "policy.resampler_init": ("policy.pathway", "projector"),
    "train.backbone_lr": ("backbone.mode", "frozen"),
}


@dataclass
class Job:
    config: Any  # one of SCHEMAS
    changes: dict[str, Any]  # the groups and settings that differ from the defaults
    line: list[str]  # the arguments of `octap` that make it again. The last of a key counts.


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    require(equals, f"'{argument}' is not of the form key=value")
    return key.lstrip("+"), value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat


def option_types(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key of a schema with its type, less any `| None`."""
    for entry in fields(schema):
        members: Any = get_args(entry.type)
        kind = members[0] if type(None) in members else entry.type
        if is_dataclass(kind):
            yield from option_types(kind, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, kind


class Options:
    """The options of one command. `config_dir` holds a user's own group files."""

    def __init__(self, command: str, config_dir: Path | None = None) -> None:
        self.command, self.config_dir = command, config_dir
        self.types = dict(option_types(SCHEMAS[command]))
        self.folders = [Path(conf.__file__).parent]
        if config_dir:
            require(config_dir.is_dir(), f"--config-dir {config_dir} is not a folder")
            self.folders.append(config_dir.resolve())
            for file in config_dir.glob("*/*.yaml"):  # Hydra would silently take ours
                taken = (self.folders[0] / file.relative_to(config_dir)).exists()
                require(not taken, f"{file} has the name of one of Octap's own files; rename it")
        sections = {entry.name for entry in fields(SCHEMAS[command])}
        self.groups = {
            group: sorted({file.stem for f in self.folders for file in f.glob(f"{group}/*.yaml")})
            for group in GROUPS
            if group in sections
        }
        self.composed: dict[object, tuple[Any, dict[str, str]]] = {}
        ConfigStore.instance().store(f"{command}_schema", SCHEMAS[command])

    def jobs(
        self,
        arguments: Sequence[str],
        multirun: bool = False,
        hint: str = "add -m to sweep over several values",
    ) -> list[Job]:
        """One job, or with `multirun` one for each combination, each in a folder of its own."""
        choices = dict(self._read(argument) for argument in arguments)
        swept = [key for key, values in choices.items() if len(values) > 1]
        require(multirun or not swept, f"{' and '.join(swept)}: {hint}")
        count = prod(map(len, choices.values()))
        require(count <= MOST_RUNS, f"that is {count:,} runs, and a sweep may have {MOST_RUNS:,}")
        jobs = []
        for values in product(*choices.values()):
            given = dict(zip(choices, values, strict=True))
            jobs.append(job := self._job(given))
            if multirun and self.command in ("collect", "train", "demo"):
                # A run always has its backbone and seed in its name, so that a later sweep can add
                # one. The demo keeps its seeds side by side itself, on one dataset.
                given = {"seed": "0"} | given
                named = (
                    {*swept, "backbone", "seed"} if self.command == "train" else {*swept} - {"seed"}
                )
                folder = ",".join(f"{key}={quote(given[key], safe='')}" for key in sorted(named))
                job.config.out = str(Path(job.config.out) / short_name(folder))
                job.line.append(f"out={job.config.out}")
        return jobs

    def card(self, backbone: str) -> dict[str, Any]:
        """What is known of a backbone without its weights: `card/NAME.yaml`, if there is one."""
        files = [
            f for folder in self.folders for f in folder.glob("card/*.yaml") if f.stem == backbone
        ]
        return dict(safe_load(files[0].read_bytes())) if files else {}

    def defaults(self) -> dict[str, Any]:
        """Every key's default, with the first backbone where one must be chosen."""
        given = (
            {"backbone": self.groups["backbone"][0]} if self.command in ("train", "doctor") else {}
        )
        given |= {"benchmark": "tabletop"} if "benchmark" in self.groups else {}
        return flatten(asdict(self._build(given)[0]))

    def _read(self, argument: str) -> tuple[str, list[str]]:
        """An argument's key, and its value or the values of its sweep."""
        key, value = split_argument(argument)
        if not key.startswith(FREE_FORM) or "backbone" not in self.groups:
            require_known("option", key, [*self.groups, *self.types])
        if key in AS_TYPED:
            return key, [
                str(Path(value).expanduser()) if value.startswith("~") and key in PATHS else value
            ]
        if get_origin(self.types.get(key)) is list and not value.startswith(("[", "null")):
            value = f"[{value}]"
        try:
            override = OverridesParser.create().parse_override(f"{key}={value}")
        except HydraException as error:
            raise OctapError(f"cannot read the value in '{argument}'") from error
        values = [value]
        if override.is_discrete_sweep():
            swept = islice(override.sweep_iterator(Transformer.encode), MOST_RUNS + 1)
            values = list(dict.fromkeys(map(str, swept)))
            require(len(values) <= MOST_RUNS, f"{key} has over {MOST_RUNS:,} values")
        for name in values if key in self.groups else ():
            require_known(key, name, self.groups[key])
        return key, values

    def _job(self, given: dict[str, str]) -> Job:
        if self.command == "train":
            names = ", ".join(self.groups["backbone"])
            require("backbone" in given, f"name a backbone: backbone=NAME, one of {names}")
        config, groups = self._build(given)
        settings = flatten(asdict(config))
        for key in REQUIRED.get(self.command, ()):
            require(settings[key], f"`octap {self.command}` needs {key}=PATH")
        plain = flatten(
            asdict(self._build({k: v for k, v in given.items() if k in self.groups})[0])
        )
        changes = {key: value for key, value in settings.items() if plain.get(key) != value}
        for group, usual in (
            ("policy", "paper"),
            ("train", groups.get("policy")),
            ("eval", "default"),
        ):
            if groups.get(group, usual) != usual:
                changes[group] = groups[group]
        for key, (other, value) in IDLE.items():
            idle = key in changes and settings.get(other) == value
            require(not idle, f"{key} does nothing with {other}={value}")
        own_files = [f"--config-dir={folder}" for folder in self.folders[1:]]
        line = [self.command, *own_files, *(f"{key}={value}" for key, value in given.items())]
        return Job(config, changes, line)

    def _build(self, given: dict[str, str]) -> tuple[Any, dict[str, str]]:
        """The command's dataclass, and the file chosen in each group."""
        # Composing is slow, and a study's arms repeat most of their settings.
        shape = tuple((key, "" if key in AS_TYPED else value) for key, value in given.items())
        if shape not in self.composed:
            self.composed[shape] = self._compose(given)
        config, groups = deepcopy(self.composed[shape])
        for key in AS_TYPED & given.keys():
            *path, name = key.split(".")
            setattr(reduce(getattr, path, config), name, given[key])
        return config, groups

    def _compose(self, given: dict[str, str]) -> tuple[Any, dict[str, str]]:
        overrides = [
            f"{'++' * key.startswith(FREE_FORM)}{key}={'_' if key in AS_TYPED else value}"
            for key, value in given.items()
            if key != "study"  # a name or a path, which Hydra would take for a group's file
        ]
        if (
            "policy" in given
            and "train" not in given
            and given["policy"] not in self.groups.get("train", self.groups["policy"])
        ):
            overrides.append("train=paper")  # a user's head that brings no recipe
        for folder in self.folders[1:]:
            address = QuotedString(f"file://{folder}", Quote.single).with_quotes()
            overrides.append(f"hydra.searchpath=[{address}]")
        try:
            GlobalHydra.instance().clear()
            with initialize_config_module("conf", version_base="1.3"):
                tree = compose(self.command, overrides, return_hydra_config=True)
            groups = dict(tree.hydra.runtime.choices)
            own = DictConfig({key: tree[key] for key in tree if key != "hydra"})
            config = OmegaConf.to_object(OmegaConf.merge(SCHEMAS[self.command], own))
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            lines = [str(e).splitlines()[0] for e in (error, error.__cause__) if e and str(e)]
            raise OctapError(": ".join(dict.fromkeys(lines))) from error
        return config, groups
