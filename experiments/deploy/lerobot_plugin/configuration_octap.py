"""LeRobot's `--policy.*` options for an Octap policy."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig

from octap.errors import OctapError, require
from policy.lerobot_settings import TYPE, lerobot_settings
from policy.location import HUB, locate, means_hub
from policy.storage import read_description


def refuse_training() -> NoReturn:
    raise OctapError("LeRobot only runs an Octap policy; `octap train` trains and saves one")


def find_folder(path: str | Path, revision: str | None) -> Path:
    """LeRobot keeps a hub id in a `Path` too, where `hf://` loses a slash."""
    name = re.sub("^hf:/+", HUB, str(path))
    on_hub = name.startswith(HUB) or means_hub(name)
    return locate(f"{name}@{revision}" if on_hub and revision else name)


@PreTrainedConfig.register_subclass(TYPE)
@dataclass
class OctapConfig(PreTrainedConfig):  # type: ignore[misc]
    chunk_size: int | None = None  # the policy's horizon
    n_action_steps: int | None = None  # executed before it looks again; by default the whole chunk
    seed: int | None = None  # of each episode's noise; by default drawn from torch's stream
    action_feature_names: list[str] | None = None
    # Never read. With `--policy.path`, LeRobot passes its own flag on as if it were an option.
    discover_packages_path: str | None = None

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained_path and self.chunk_size is None:  # no `config.json` was read
            folder = find_folder(self.pretrained_path, self.pretrained_revision)
            _, head, embodiment = read_description(folder)
            for key, value in lerobot_settings(head, embodiment).items():
                if key.endswith("_features"):
                    value = {
                        name: PolicyFeature(FeatureType[entry["type"]], tuple(entry["shape"]))
                        for name, entry in value.items()
                    }
                setattr(self, key, value)
        if self.n_action_steps is None:
            self.n_action_steps = self.chunk_size
        require(self.seed is None or self.seed >= 0, "--policy.seed cannot be negative")

    def validate_features(self) -> None:
        """The policy's embodiment checks every observation."""

    def get_optimizer_preset(self) -> NoReturn:
        refuse_training()

    def get_scheduler_preset(self) -> NoReturn:
        refuse_training()
