"""What RoboTwin's own evaluation script passes to `setup_demo`."""

from pathlib import Path
from typing import Any

import yaml

ROBOT = "aloha-agilex"
D435 = {"fovy": 37, "w": 320, "h": 240}
# Of `domain_randomization`: each value in demo_clean, and in demo_randomized.
RANDOMISATION: dict[str, tuple[object, object]] = {
    "random_background": (False, True),
    "cluttered_table": (False, True),
    "clean_background_rate": (1, 0.02),
    "random_head_camera_dis": (0, 0),
    "random_table_height": (0, 0.03),
    "random_light": (False, True),
    "crazy_random_light_rate": (0, 0.02),
}


def read_settings(configs: Path, kind: str) -> dict[str, Any]:
    """All but `task_name` and `eval_mode`.

    Raises ValueError unless the files define the stock benchmark.
    """
    settings = read_yaml(file := configs / f"{kind}.yml")
    # People edit these files to collect data, and a score on other scenes would look the same.
    stock = {key: values[kind != "demo_clean"] for key, values in RANDOMISATION.items()}
    stock |= {"embodiment": [ROBOT], "head_camera_type": "D435", "wrist_camera_type": "D435"}
    found = settings | settings.get("domain_randomization", {}) | settings.get("camera", {})
    for key, value in stock.items():
        if found.get(key) != value:
            raise ValueError(f"{file} was changed: {key} must be {value}, not {found.get(key)}")
    robot = Path(read_yaml(configs / "_embodiment_config.yml")[ROBOT]["file_path"])
    if (camera := read_yaml(file := configs / "_camera_config.yml").get("D435")) != D435:
        raise ValueError(f"{file} was changed: D435 must be {D435}, not {camera}")
    for side in ("left", "right"):
        settings[f"{side}_robot_file"] = str(robot.absolute())
        settings[f"{side}_embodiment_config"] = read_yaml(robot / "config.yml")
    settings["camera"] |= {"collect_head_camera": True, "collect_wrist_camera": True}
    return settings | {
        "task_config": kind,
        "dual_arm_embodied": True,
        "head_camera_h": D435["h"],
        "head_camera_w": D435["w"],
        "data_type": {"rgb": True, "endpose": True, "qpos": True},  # what `get_obs` returns
        "save_freq": 15,  # physics steps to a recorded row, as published
        "render_freq": 0,  # no window
    }


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
