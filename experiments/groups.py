"""Hydra's group files: Octap's own in `conf/`, and a user's under `--config-dir`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig
from yaml import safe_load

import conf
from octap.errors import require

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

    def card(self, backbone: str) -> dict[str, Any]:
        """What is known of a backbone without its weights: `card/NAME.yaml`, if there is one."""
        file = self.named("card").get(backbone)
        return dict(safe_load(file.read_bytes())) if file else {}

    @contextmanager
    def composed(self, name: str, overrides: Sequence[str]) -> Iterator[DictConfig]:
        """`conf/NAME.yaml`, with Hydra's own settings. Hydra stays set up while it is in use."""
        places = (QuotedString(f"file://{f}", Quote.single).with_quotes() for f in self.theirs)
        search = [f"hydra.searchpath=[{place}]" for place in places]
        GlobalHydra.instance().clear()
        with initialize_config_module("conf", version_base="1.3"):
            yield compose(name, [*overrides, *search], return_hydra_config=True)
