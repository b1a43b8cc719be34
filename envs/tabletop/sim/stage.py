"""Sets a scene's props out on the table."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from . import world


def arrange(model: mujoco.MjModel, data: mujoco.MjData, scene: dict[str, Any]) -> None:
    """Puts every prop where the scene says. Nothing but physics moves one afterwards."""
    for index, item in enumerate(scene["objects"]):
        name = f"object{index}"
        geom = model.geom(f"{name}_{item.get('size', 'usual')}_{item['shape']}")
        _switch(model, _geoms(model, name), on=False)
        _switch(model, geom.id, on=True)
        geom.rgba[:3] = item["rgb"]
        geom.matid = model.material(item["pattern"]).id if "pattern" in item else -1
        position = world.TABLE_TOP + (*item["position"], world.half_height(item))
        data.joint(name).qpos = [*position, *world.yaw_quaternion(item["yaw"])]

    fixtures = {name: {"position": at, "yaw": 0} for name, at in scene["containers"].items()}
    for index, item in enumerate(scene["clutter"]):
        fixtures[f"clutter{index}"] = item
        model.geom_rgba[_geoms(model, f"clutter{index}"), :3] = item["rgb"]
    for name in [*world.CONTAINERS, *(f"clutter{index}" for index in range(world.CLUTTER))]:
        _switch(model, _geoms(model, name), on=name in fixtures)
        if name in fixtures:
            mocap = model.body(name).mocapid[0]
            data.mocap_pos[mocap] = world.TABLE_TOP + (*fixtures[name]["position"], 0)
            data.mocap_quat[mocap] = world.yaw_quaternion(fixtures[name]["yaw"])


def _geoms(model: mujoco.MjModel, body: str) -> np.ndarray:
    return np.flatnonzero(model.geom_bodyid == model.body(body).id)


def _switch(model: mujoco.MjModel, geoms: int | np.ndarray, on: bool) -> None:
    model.geom_group[geoms] = world.SHOWN if on else world.HIDDEN
    model.geom_contype[geoms] = model.geom_conaffinity[geoms] = on
