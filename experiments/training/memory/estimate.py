"""A run's footprint before any weights are downloaded, kept in the cache for the next time."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml
from filelock import FileLock

from backbones import hub
from backbones.config import BackboneConfig
from backbones.registry import family
from experiments.config.commands import TrainCommand
from experiments.config.groups import GroupFiles
from experiments.runtime.digests import CACHE_VERSION, digest_files, versions
from experiments.training.memory.footprint import Footprint, Shapes
from octap import __version__
from octap.console import say
from octap.errors import OctapError, first_line
from octap.fields import to_stored
from octap.formats import digest, read_json, write_json

LIBRARIES = ("torch", "transformers", "diffusers", "peft")
NO_EFFECT = ("name", "model", "text_model", "init", "gradient_checkpointing")


def estimate(command: TrainCommand, shapes: Shapes, dtype: torch.dtype) -> Footprint | None:
    """None for a model that needs its weights to run, as one that routes tokens to experts does."""
    backbone = deepcopy(command.backbone)
    described: Any = (card := _shipped_card(backbone)) or _fetch_configs(backbone)
    recipe = (command.policy, shapes, command.train.repeats, dtype)
    settings = to_stored(backbone)
    key = digest({
        "backbone": [described, {k: v for k, v in settings.items() if k not in NO_EFFECT}],
        "recipe": repr(recipe),
        "versions": [CACHE_VERSION, __version__, versions(*LIBRARIES)],
    })  # fmt: skip
    path = command.cache.root / "memory" / f"{key}.json"
    with suppress(OctapError):
        return replace(Footprint(**read_json(path)), averaged=bool(command.train.ema))
    from backbones.placeholder.files import write_placeholder
    from experiments.training.memory.trace import measure

    with TemporaryDirectory() as scratch:
        if card:
            backbone = write_placeholder(backbone, card, Path(scratch), hollow=True)
        try:
            footprint = measure(backbone, *recipe)
        except (OctapError, RuntimeError, ValueError, TypeError, AssertionError) as error:
            if card and isinstance(error, OctapError):  # a wrong setting
                raise
            say(
                f"Cannot estimate the memory of {backbone.name} without its weights: "
                f"{first_line(error)}"
            )
            return None
    with suppress(OSError), FileLock(path.with_suffix(".lock")):  # a plan needs no cache
        write_json(path, asdict(footprint))
    return replace(footprint, averaged=bool(command.train.ema))


def count_parameters(config: BackboneConfig) -> int:
    """Of its main model, far sooner than an estimate. 0 where its family cannot say."""
    if not (card := _shipped_card(config)):
        folder = hub.locate(deepcopy(config.model), weights=False)
        found = [*folder.glob("transformer/config.json"), folder / "config.json"]
    with suppress(Exception), torch.device("meta"):  # loading it will say what is wrong
        model = family(config.family).outline(card.get("architecture") or read_json(found[0])).model
        return sum(weight.numel() for weight in model.parameters())
    return 0


def _shipped_card(config: BackboneConfig) -> dict[str, Any]:
    """By the files that it loads: under a shipped name, `model.path` may lead to any model."""
    files, sources = GroupFiles(), config.sources()
    paths = {role: source.path for role, source in sources.items()}
    for name, file in files.named("backbone").items():
        entry = yaml.safe_load(file.read_bytes())
        theirs = {role: entry[role]["path"] for role in ("model", "text_model") if role in entry}
        if (entry["family"], theirs) == (config.family, paths):
            return {} if any(map(hub.is_local, sources.values())) else files.card(name)
    return {}


def _fetch_configs(config: BackboneConfig) -> str:
    """Points `config` at folders that hold its config files, and returns their digest."""
    files = []
    for source in config.sources().values():
        source.path, source.revision = str(hub.locate(source, weights=False)), None
        files += [file for file in hub.model_files(source) if file.suffix != ".safetensors"]
    return digest_files(files)
