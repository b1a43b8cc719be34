"""Offscreen images of the table, in one render context that lives as long as the worker."""

from __future__ import annotations

from functools import cache
from typing import Any

import mujoco
import numpy as np
from PIL import Image
from robosuite.utils.mjcf_utils import xml_path_completion

from . import world

CLEAN_LOOK: dict[str, Any] = {
    "texture": None,
    "light_direction": [-0.2, -0.3, -1],
    "light_rgb": [0.5, 0.5, 0.5],
}


class Camera:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, largest: int) -> None:
        self.model, self.data = model, data
        model.vis.global_.offwidth = model.vis.global_.offheight = largest
        self.gl = mujoco.GLContext(largest, largest)
        self.gl.make_current()
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene = mujoco.MjvScene(model, maxgeom=200)
        self.view = mujoco.MjvCamera()
        self.view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self.view.fixedcamid = model.camera("front").id
        self.options = mujoco.MjvOption()
        self.options.geomgroup[:] = np.arange(len(self.options.geomgroup)) == world.SHOWN
        self.options.sitegroup[:] = 0

    def watch(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Turns to another model with the same meshes and textures, which the context holds."""
        self.model, self.data = model, data

    def set_look(self, look: dict[str, Any] | None) -> None:
        """Sets the table's texture and the light; None is the clean scene."""
        look, model = look or CLEAN_LOOK, self.model
        model.light_dir[0] = look["light_direction"] / np.linalg.norm(look["light_direction"])
        model.light_diffuse[0] = look["light_rgb"]
        table = model.geom("table_visual")
        table.matid = model.material("table").id if look["texture"] else -1
        table.rgba = [1, 1, 1, 1] if look["texture"] else [0.62, 0.62, 0.6, 1]
        if look["texture"]:
            index, pixels = model.texture("table").id, _texture(look["texture"])
            model.tex_data[model.tex_adr[index] :][: len(pixels)] = pixels
            mujoco.mjr_uploadTexture(model, self.context, index)

    def render(self, size: int) -> np.ndarray:
        """(size, size, 3) RGB bytes."""
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self.data, self.options, None, self.view, everything, self.scene
        )
        viewport = mujoco.MjrRect(0, 0, size, size)
        pixels = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(pixels, None, viewport, self.context)
        return pixels[::-1].copy()


@cache
def _texture(name: str) -> np.ndarray:
    with Image.open(xml_path_completion(f"textures/{name}.png")) as image:
        return np.asarray(image.convert("RGB").resize((world.TEXTURE_SIZE,) * 2)).ravel()
