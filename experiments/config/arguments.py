"""Reads one `key=value` of a command line."""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.errors import HydraException

from experiments.config.settings import flatten
from octap.errors import OctapError, require, require_text

MOST_RUNS = 10_000

# Paths and names skip Hydra's grammar, which rejects commas and accents and expands ${…}.
PATHS = {
    "out",
    "run",
    "study",
    "image",
    "data.root",
    "train.init",
    "cache.dir",
    "eval.python",
    "eval.env_splits",
    "eval.root",
    "eval.seeds_dir",
    "dump",
    "backbone.model.path",
    "backbone.text_model.path",
}

AS_TYPED = PATHS | {
    "backbone.name", "backbone.model.revision", "backbone.text_model.revision",
    "benchmark.instruction", "eval.env", "eval.instruction",
    "host", "query", "token", "train.project",
    "backbone.prompt", "prompt",
}  # fmt: skip

FREE_FORM = "backbone.processor."


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    require(equals, f"'{argument}' is not of the form key=value")
    require_text(argument, f"the value of {key!a}")
    return key.lstrip("+"), value


def to_arguments(options: Mapping[str, Any]) -> list[str]:
    """Python's values, as a command line spells them."""

    def text(value: Any, listed: bool = False) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and torch's
        if isinstance(value, list | tuple | set | range):
            return f"[{','.join(text(each, listed=True) for each in value)}]"
        if value is None or isinstance(value, bool):
            return json.dumps(value)
        if listed and isinstance(value, str):
            return QuotedString(value, Quote.double).with_quotes()
        return str(value)

    return [f"{key}={text(value)}" for key, value in flatten(options).items()]


def is_unset(key: str, value: str) -> bool:
    return key in AS_TYPED and value == "null"  # as `--help` and YAML spell nothing


def read_values(key: str, value: str, is_list: bool) -> list[str]:
    """The value, or those of its sweep. An empty list leaves the default."""
    if is_unset(key, value):
        return [value] if key.endswith(".revision") else []  # a file may have named a revision
    if key in AS_TYPED:
        return [str(Path(value).expanduser()) if value.startswith("~") and key in PATHS else value]
    whole = f"[{value}]" if is_list and not value.startswith(("[", "null")) else value
    try:
        override = OverridesParser.create().parse_override(f"{key}={whole}")
    except (HydraException, RecursionError) as error:
        raise OctapError(f"cannot read the value in '{key}={value}'") from error
    if not override.is_discrete_sweep():
        return [whole]
    swept = islice(override.sweep_iterator(Transformer.encode), MOST_RUNS + 1)
    values = list(dict.fromkeys(map(str, swept)))
    require(len(values) <= MOST_RUNS, f"{key} has over {MOST_RUNS:,} values")
    return values
