"""Hydra's group files: Octap's own in `conf/`, and a user's under `--config-dir`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult
from hydra.version import VersionBase
from omegaconf import DictConfig
from omegaconf._utils import get_yaml_loader

import conf
from envs.registry import plugins
from octap.errors import OctapError, naming, require, require_known, require_text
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
        offered = plugins() if group == "benchmark" else {}  # which need no file
        places = {name: Path(point.module) for name, point in offered.items()}
        return dict(sorted((places | {file.stem: file for file in files}).items()))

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
        for offered in plugins():  # a user's file of that name would lose to it
            taken = any((f / "benchmark" / f"{offered}.yaml").exists() for f in self.theirs)
            require(not taken, f"benchmark/{offered}.yaml has an installed benchmark's name")
            ConfigStore.instance().store(offered, {"name": offered}, group="benchmark")
        SourcesRegistry.instance().register(SavedFiles)
        with _apart_from_the_callers(), initialize_config_module("conf", version_base="1.3"):
            yield compose(name, [*overrides, *search], return_hydra_config=True)


@contextmanager
def _apart_from_the_callers() -> Iterator[None]:
    """Octap may be called from within a user's own Hydra application."""
    kinds = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    theirs: dict[type, Any] = {kind: kind.instance() for kind in kinds}
    for kind in kinds:
        del Singleton._instances[kind]
    try:
        yield
    finally:
        Singleton._instances.update(theirs)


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
    content = read_yaml(file, loader) or {}
    require(isinstance(content, dict), f"{file}: it must be a mapping of key: value")
    with naming(f"{file}: it is {NOT_UTF_8}", (UnicodeError,)):
        header = re.match(
            r"(?:\s*(?:#.*|---)\n)*?\s*#\s*@package +(.*\S)", file.read_text("utf-8-sig")
        )
    return content, header[1] if header else None


def read_yaml(file: Path, loader: Any) -> Any:
    with naming(str(file), (yaml.YAMLError,)):
        try:
            content = yaml.load(file.read_bytes(), loader)
            require_text(json.dumps(content, ensure_ascii=False, default=str), "some of its text")
        except yaml.reader.ReaderError as error:
            require(not isinstance(error.__context__, UnicodeError), f"it is {NOT_UTF_8}")
            raise
        except yaml.MarkedYAMLError as error:
            raise OctapError(f"line {error.problem_mark.line + 1}: {error.problem}") from error
        except (RecursionError, ValueError) as error:
            raise OctapError("it is nested too deeply") from error
    return content
