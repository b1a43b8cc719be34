"""Hydra's group files: Octap's own in `conf/`, and a user's under `--config-dir`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig
from omegaconf._utils import get_yaml_loader

import conf
from octap.errors import OctapError, naming, require, require_known
from octap.formats import NOT_UTF_8

OURS = Path(conf.__file__).parent


class GroupFiles:
    def __init__(self, config_dir: Path | None = None) -> None:
        self.theirs = [config_dir.resolve()] if config_dir else []
        if config_dir:
            require(config_dir.is_dir(), f"--config-dir {config_dir} is not a folder")
            for file in config_dir.glob("*/*.yaml"):  # Hydra would silently take ours
                taken = (OURS / file.relative_to(config_dir)).exists()
                require(not taken, f"{file} has the name of one of Octap's own files; rename it")

    def named(self, group: str) -> dict[str, Path]:
        files = (file for folder in (OURS, *self.theirs) for file in folder.glob(f"{group}/*.yaml"))
        return dict(sorted((file.stem, file) for file in files))

    def find(self, group: str, name: str) -> Path:
        for file in (folder / group / f"{name}.yml" for folder in self.theirs):
            unread = file.exists() and name not in self.named(group)
            require(not unread, f"Hydra reads only .yaml files; rename {file}")
        advice = f", or put your own in DIR/{group}/ and add --config-dir DIR"
        require_known(group, name, files := self.named(group), advice)
        return files[name]

    def card(self, backbone: str) -> dict[str, Any]:
        """What is known of a backbone without its weights: `card/NAME.yaml`, if there is one."""
        file = self.named("card").get(backbone)
        return _read(file)[0] if file else {}

    @contextmanager
    def composed(self, name: str, overrides: Sequence[str]) -> Iterator[DictConfig]:
        """`conf/NAME.yaml`, with Hydra's own settings. Hydra stays set up while it is in use."""
        places = (QuotedString(f"saved://{f}", Quote.single).with_quotes() for f in self.theirs)
        search = [f"hydra.searchpath=[{place}]" for place in places]
        SourcesRegistry.instance().register(SavedFiles)
        GlobalHydra.instance().clear()
        with initialize_config_module("conf", version_base="1.3"):
            yield compose(name, [*overrides, *search], return_hydra_config=True)


class SavedFiles(FileConfigSource):
    """Hydra's own reader misses a `@package` line behind a byte-order mark or a comment."""

    @staticmethod
    def scheme() -> str:
        return "saved"

    def load_config(self, config_path: str) -> ConfigResult:
        content, package = _read(Path(self.path, self._normalize_file_name(config_path)))
        place = f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, place, DictConfig(content), {"package": package})


def _read(file: Path) -> tuple[dict[str, Any], str | None]:
    """A file's content, and the package that its header names."""
    loader = get_yaml_loader()
    # As text, for the schema to convert: YAML would read 02000 as an octal number.
    loader.add_constructor(
        "tag:yaml.org,2002:int",
        lambda own, node: (
            node.value if re.fullmatch("0[0-9]+", node.value) else own.construct_yaml_int(node)
        ),
    )
    with naming(str(file), (yaml.YAMLError,)):
        try:
            content = yaml.load(text := file.read_text(encoding="utf-8-sig"), loader) or {}
        except UnicodeError as error:
            raise OctapError(f"it is {NOT_UTF_8}") from error
        except yaml.MarkedYAMLError as error:
            raise OctapError(f"line {error.problem_mark.line + 1}: {error.problem}") from error
        require(isinstance(content, dict), "it must be a mapping of key: value")
    header = re.match(r"(?:\s*(?:#.*|---)\n)*?\s*#\s*@package +(.*\S)", text)
    return content, header[1] if header else None
