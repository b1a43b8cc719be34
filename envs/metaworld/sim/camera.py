"""LeRobot's view of the table, without the shadows, reflections and multisampling.

On a CPU those are nine tenths of a frame's cost.
"""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

POSITION = (0.75, 0.075, 0.7)
TEXTURES = ("T_table", "T_floor")


class Camera:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, largest: int) -> None:
        self.model, self.data, self.lens = model, data, model.camera("corner2")
        model.vis.global_.offwidth = model.vis.global_.offheight = largest
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene = mujoco.MjvScene(model, maxgeom=1000)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self.view, self.options = mujoco.MjvCamera(), mujoco.MjvOption()
        self.view.type, self.view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self.lens.id
        self.lens.pos = POSITION
        headlight = model.vis.headlight
        self.colours = [
            model.light_diffuse,
            model.light_specular,
            headlight.ambient,
            headlight.diffuse,
        ]
        changing = (self.lens.pos, self.lens.quat, model.light_dir, *self.colours)
        self.usual = [(values, values.copy()) for values in changing]
        self.painted: dict[str, np.ndarray] = {}  # the textures' own pixels, while they are covered

    def set_look(self, look: dict[str, Any]) -> None:
        """Before the reset, which puts cameras and lamps where the model says."""
        for values, usual in self.usual:
            values[:] = usual
        while self.painted:
            self._paint(*self.painted.popitem())
        if "shift" in look:
            self.lens.pos += look["shift"]
            mujoco.mju_quatIntegrate(self.lens.quat, np.array(look["turn"]), 1)
        if "gain" in look:
            for values in self.colours:
                values *= look["gain"]
            aims = self.model.light_dir + look["aim"]
            self.model.light_dir[:] = aims / np.linalg.norm(aims, axis=1, keepdims=True)
        for name, pattern in zip(TEXTURES, look.get("textures", ()), strict=False):
            self.painted[name] = (pixels := self._pixels(name)).copy()
            rows, columns = (
                np.arange(n) * pattern["cells"] // pixels.shape[1] for n in pixels.shape[:2]
            )
            colours = np.uint8(255 * np.array(pattern["colours"]))
            self._paint(name, np.take(colours, (rows[:, None] + columns) % 2, axis=0))

    def render(self, side: int) -> np.ndarray:
        """Upright: the camera is mounted upside down, and OpenGL's rows run upwards."""
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self.data, self.options, None, self.view, everything, self.scene
        )
        viewport, pixels = mujoco.MjrRect(0, 0, side, side), np.empty((side, side, 3), np.uint8)
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(pixels, None, viewport, self.context)
        return pixels[:, ::-1].copy()

    def _pixels(self, name: str) -> np.ndarray:
        model, index = self.model, self.model.texture(name).id
        shape = model.tex_height[index], model.tex_width[index], 3
        return np.asarray(model.tex_data[model.tex_adr[index] :][: np.prod(shape)].reshape(shape))

    def _paint(self, name: str, pixels: np.ndarray) -> None:
        self._pixels(name)[:] = pixels
        mujoco.mjr_uploadTexture(self.model, self.context, self.model.texture(name).id)
