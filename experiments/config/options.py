"""Turns a command line into checked settings, through Hydra."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from functools import reduce
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, get_origin
from urllib.parse import quote

from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experiments.config import reference
from experiments.config.arguments import (
    AS_TYPED,
    FREE_FORM,
    MOST_RUNS,
    is_unset,
    read_values,
    split_argument,
)
from experiments.config.commands import COMMANDS
from experiments.config.groups import GroupFiles
from experiments.config.settings import declared, flatten, option_type
from experiments.runtime.files import short_name
from octap.errors import OctapError, require, require_known

GROUPS = ("backbone", "benchmark", "policy", "train", "eval")

# A setting that did nothing would still name a variant, and pass for an ablation.
IDLE = {
    "policy.tokens_per_tap": ("policy.pathway", "projector"),
    "policy.resampler_init": ("policy.pathway", "projector"),
    "train.backbone_lr": ("backbone.mode", "frozen"),
}
# What Hydra composes in place of a value that is taken as typed, where `_` would be refused.
STAND_INS = {"backbone.prompt": "'{instruction}'"}


@dataclass
class Job[Config]:
    config: Config  # the command's dataclass
    changes: dict[str, Any] = field(default_factory=dict)  # from the default groups and settings
    line: list[str] = field(default_factory=list)  # makes it again; the last of a key counts
    config_dir: Path | None = None


class Options:
    """The options of one command. `config_dir` holds a user's own group files."""

    def __init__(self, command: str, config_dir: Path | None = None) -> None:
        self.command, self.files = command, GroupFiles(config_dir)
        self.config_dir = next(iter(self.files.theirs), None)
        self.schema, self.needs, reads = COMMANDS[command]
        narrowed = tuple(f"{key.partition('.')[0]}." for key in reads)
        self.types = {
            key: option_type(entry)
            for key, entry in declared(self.schema)
            if key in reads or not key.startswith(narrowed)
        }
        sections = {entry.name for entry in fields(self.schema)}
        self.groups = {
            group: list(self.files.named(group)) for group in GROUPS if group in sections
        }
        self.composed: dict[object, tuple[Any, dict[str, str]]] = {}
        ConfigStore.instance().store(f"octap_{command}_schema", self.schema)

    def jobs(
        self,
        arguments: Sequence[str],
        multirun: bool = False,
        hint: str = "add -m to sweep over them",
    ) -> list[Job[Any]]:
        """One job, or with `multirun` one for each combination, each in a folder of its own."""
        read = dict(map(self._read, arguments))
        choices = {key: values for key, values in read.items() if values}
        swept = [key for key, values in choices.items() if len(values) > 1]
        require(multirun or not swept, f"several values for {' and '.join(swept)}: {hint}")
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

    def defaults(self) -> dict[str, Any]:
        """Every key's default, with the paper's backbone where one must be chosen."""
        given = {"backbone": "groundingpi"} if self.command in ("train", "doctor") else {}
        given |= {"benchmark": "tabletop"} if "benchmark" in self.groups else {}
        every = flatten(asdict(self._build(given)[0]))
        free = {key: value for key, value in every.items() if key.startswith(FREE_FORM)}
        return {
            key: every.get(key) for key in self.types if key != FREE_FORM[:-1] or not free
        } | free

    def _read(self, argument: str) -> tuple[str, list[str]]:
        """An argument's key, and its value or the values of its sweep."""
        key, value = split_argument(argument)
        if not key.startswith(FREE_FORM) or "backbone" not in self.groups:
            require_known("option", key, [*self.groups, *self.types])
        values = read_values(key, value, get_origin(self.types.get(key)) is list)
        for name in values if key in self.groups else ():
            self.files.find(key, name)
        return key, values

    def _job(self, given: dict[str, str]) -> Job[Any]:
        if self.command == "train":
            names = ", ".join(self.groups["backbone"])
            require("backbone" in given, f"name a backbone: backbone=NAME, one of {names}")
        config, groups = self._build(given)
        settings = flatten(asdict(config))
        for key in self.needs:
            if not settings[key]:
                raise OctapError(
                    f"it needs {key}=, as in `{reference.commands()[self.command][0]}`"
                )
        if self.command in ("train", "demo") and "backbone.name" not in given:
            chosen, name = groups["backbone"], config.backbone.name
            require(
                name == chosen or name not in self.groups["backbone"],
                f"{self.files.find('backbone', chosen)} has `name: {name}`, so its results would "
                "pass for that backbone's; give it a name of its own",
            )
        # A user's benchmark file has no name in a record, so what it changes is spelled out.
        whole = {key: name for key, name in given.items() if key in self.groups}
        if "benchmark" in whole and config.benchmark.name in self.groups["benchmark"]:
            whole["benchmark"] = config.benchmark.name
        plain = flatten(asdict(self._build(whole)[0]))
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
        own_files = [f"--config-dir={folder}" for folder in self.files.theirs]
        line = [self.command, *own_files, *(f"{key}={value}" for key, value in given.items())]
        return Job(config, changes, line, self.config_dir)

    def _build(self, given: dict[str, str]) -> tuple[Any, dict[str, str]]:
        """The command's dataclass, and the file chosen in each group."""
        # Composing is slow, and a study's conditions repeat most of their settings.
        shape = tuple((key, "" if key in AS_TYPED else value) for key, value in given.items())
        if shape not in self.composed:
            self.composed[shape] = self._compose(given)
        config, groups = deepcopy(self.composed[shape])
        for key in AS_TYPED & given.keys():
            *path, name = key.split(".")
            value = None if is_unset(key, given[key]) else given[key]
            setattr(reduce(getattr, path, config), name, value)
        if "backbone.prompt" in given:
            config.backbone.__post_init__()  # it has checked only the stand-in
        return config, groups

    def _compose(self, given: dict[str, str]) -> tuple[Any, dict[str, str]]:
        overrides = [
            f"{'++' * key.startswith(FREE_FORM)}{key}="
            + (STAND_INS.get(key, "_") if key in AS_TYPED else value)
            for key, value in given.items()
            if key != "study"  # a name or a path, which Hydra would take for a group's file
        ]
        if (
            "policy" in given
            and "train" not in given
            and given["policy"] not in self.groups.get("train", self.groups["policy"])
        ):
            overrides.append("train=paper")  # a user's head that brings no recipe
        try:
            with self.files.composed(self.command, overrides) as tree:
                groups = dict(tree.hydra.runtime.choices)
            own = DictConfig({key: tree[key] for key in tree if key != "hydra"})
            config = OmegaConf.to_object(OmegaConf.merge(self.schema, own))
        except (HydraException, OmegaConfBaseException, RecursionError, ValueError) as error:
            raise OctapError(_reason(error)) from error
        return config, groups


def _reason(error: BaseException) -> str:
    """Hydra's account in one line, less its search path and the names of our classes."""
    told = (
        str(each).partition("Config search path")[0] for each in (error, error.__cause__) if each
    )
    lines = (line.strip(" :") for text in told for line in text.splitlines())
    return ": ".join(dict.fromkeys(line for line in lines if line and "_type=" not in line))
