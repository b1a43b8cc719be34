"""The MuJoCo model: robosuite's Panda, gripper and table, and every prop that a scene may use.

It is compiled once for each number of objects, since a spare body would change the solver's
rounding. A reset only moves, recolours and switches props, which takes under a millisecond and
never replaces the render context.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import mujoco
import numpy as np
from robosuite.models.arenas import TableArena
from robosuite.models.grippers import PandaGripper
from robosuite.models.robots import Panda
from robosuite.models.tasks import ManipulationTask

Geom = mujoco.mjtGeom

TABLE_TOP = np.array([0.0, 0.0, 0.8])
OBJECTS = 3  # in the plainest scenes
CLUTTER = 6
HALF_HEIGHT = 0.02  # of every shape, so that one grasp height serves all
CONTAINER_RADIUS = 0.06
CONTAINER_HEIGHT = 0.035
TEXTURE_SIZE = 256
PATTERN_SIZE = 6  # squares along an object's side
SIZES = {"usual": 1.0, "small": 0.85, "large": 1.2}
RESIZABLE = ("cube", "cylinder", "ball")
HIDDEN, SHOWN = 0, 1  # geom groups, as robosuite uses them

SHAPES: dict[str, dict[str, Any]] = {
    "cube": {"type": Geom.mjGEOM_BOX, "size": [0.02, 0.02, HALF_HEIGHT]},
    "cylinder": {"type": Geom.mjGEOM_CYLINDER, "size": [0.021, HALF_HEIGHT, 0]},
    "ball": {"type": Geom.mjGEOM_SPHERE, "size": [HALF_HEIGHT, 0, 0]},
    "brick": {"type": Geom.mjGEOM_BOX, "size": [0.032, 0.014, HALF_HEIGHT]},
    "egg": {"type": Geom.mjGEOM_ELLIPSOID, "size": [0.03, 0.02, HALF_HEIGHT]},
    "prism": {"type": Geom.mjGEOM_MESH, "meshname": "prism"},
}
CONTAINERS = {"bowl": (12, [0.95, 0.95, 0.92, 1]), "box": (4, [0.4, 0.25, 0.12, 1])}  # walls, rgba


def yaw_quaternion(yaw: float) -> list[float]:
    return [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]


def half_height(item: dict[str, Any]) -> float:
    return HALF_HEIGHT * SIZES[item.get("size", "usual")]


def build_model(objects: int) -> mujoco.MjModel:
    robot = Panda()
    robot.add_gripper(PandaGripper(idn=0))
    robot.set_base_xpos(TABLE_TOP + (-0.56, 0, 0.1) + robot.bottom_offset)
    arena = TableArena(table_full_size=(1.6, 1.6, 0.05), table_offset=TABLE_TOP, has_legs=False)
    spec = mujoco.MjSpec.from_string(ManipulationTask(arena, robot).get_xml())
    spec.option.timestep = 0.004
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.density = spec.option.viscosity = 0
    # With one contact point for each pair, a prism or cylinder rocks for ever on a flat floor.
    spec.option.enableflags |= mujoco.mjtEnableBit.mjENBL_MULTICCD
    _simplify_looks(spec)
    _add_servos(spec)
    _add_patterns(spec)
    _add_objects(spec, objects)
    _add_fixtures(spec)
    spec.worldbody.add_camera(
        name="front", pos=TABLE_TOP + (0.48, 0, 0.7), xyaxes=[0, 1, 0, -0.8, 0, 0.6], fovy=25
    )
    return spec.compile()


def _simplify_looks(spec: mujoco.MjSpec) -> None:
    """Draws the arm by its collision hulls: its dense meshes cost five times the whole frame."""
    for geom in list(spec.geoms):
        if geom.name.startswith("robot0") and geom.group == HIDDEN:
            geom.group, geom.rgba = SHOWN, [0.9, 0.9, 0.9, 1]
        elif geom.name.startswith("gripper0") and geom.group == HIDDEN:
            geom.group, geom.rgba = SHOWN, [0.25, 0.25, 0.27, 1]
        elif geom.group == SHOWN and geom.name != "table_visual":
            spec.delete(geom)
    spec.geom("table_visual").material = ""
    used = {geom.meshname for geom in spec.geoms}
    for asset in [*spec.materials, *spec.textures, *(m for m in spec.meshes if m.name not in used)]:
        spec.delete(asset)
    spec.add_texture(
        name="table",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_FLAT,
        width=TEXTURE_SIZE,
        height=TEXTURE_SIZE,
    )
    material = spec.add_material(name="table", texrepeat=[3, 3], specular=0.1)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "table"
    spec.visual.quality.offsamples = 0
    spec.visual.quality.shadowsize = 0
    spec.visual.quality.numslices, spec.visual.quality.numstacks = 16, 8
    spec.visual.quality.numquads = 1
    spec.visual.map.znear = 0.05
    spec.visual.headlight.ambient = [0.3] * 3
    spec.visual.headlight.diffuse = [0.3] * 3
    spec.visual.headlight.specular = [0] * 3


def _add_servos(spec: mujoco.MjSpec) -> None:
    """Turns the arm's motors into MuJoCo's own joint servos, with the same torque limits."""
    for motor in spec.actuators:
        if motor.name.startswith("robot0"):
            stiffness = 60 * motor.ctrlrange[1]
            motor.forcerange, motor.forcelimited, motor.ctrllimited = motor.ctrlrange, True, False
            motor.set_to_position(kp=stiffness, kv=0.06 * stiffness)
    for body in spec.bodies:
        if body.name.startswith(("robot0", "gripper0")):
            body.gravcomp = 1


def _add_patterns(spec: mujoco.MjSpec) -> None:
    """Grey materials, which darken parts of an object and keep its hue."""
    row, column = np.indices((PATTERN_SIZE, PATTERN_SIZE))
    for name, dark in {"stripes": row % 2, "checks": (row + column) % 2}.items():
        face = np.kron(255 - 90 * dark, np.ones((8, 8))).astype(np.uint8)
        texture = spec.add_texture(
            name=name,
            type=mujoco.mjtTexture.mjTEXTURE_CUBE,
            width=len(face),
            height=6 * len(face),
            nchannel=3,
        )
        texture.data = np.tile(face, (6, 1)).repeat(3).tobytes()
        spec.add_material(name=name).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name


def _add_objects(spec: mujoco.MjSpec, count: int) -> None:
    """Free bodies that each hold every shape and size; a scene switches one of them on."""
    corners = np.arange(6) * np.pi / 3
    ring = 0.024 * np.stack([np.cos(corners), np.sin(corners)], axis=1)
    vertices = [[*xy, z] for xy in ring for z in (-HALF_HEIGHT, HALF_HEIGHT)]
    spec.add_mesh(name="prism", uservert=np.ravel(vertices))
    forms = {f"usual_{shape}": (shape, geometry) for shape, geometry in SHAPES.items()}
    for size, shape in product(("small", "large"), RESIZABLE):
        scaled = np.multiply(SHAPES[shape]["size"], SIZES[size])
        forms[f"{size}_{shape}"] = shape, SHAPES[shape] | {"size": scaled}
    for index in range(count):
        body = spec.worldbody.add_body(
            name=f"object{index}", mass=0.05, inertia=[1.2e-5] * 3, explicitinertial=True
        )
        body.ipos = [0, 0, 0]
        body.add_freejoint(name=f"object{index}")
        for form, (shape, geometry) in forms.items():
            # Rolling friction brings round shapes to rest, as a real table does.
            rolls = shape in ("ball", "egg")
            body.add_geom(
                name=f"object{index}_{form}",
                condim=6 if rolls else 3,
                friction=[1, 0.005, 0.002],
                solref=[0.01, 1],
                **geometry,
            )


def _add_fixtures(spec: mujoco.MjSpec) -> None:
    """Containers and clutter: solid, and fixed where a scene puts them."""
    for name, (walls, rgba) in CONTAINERS.items():
        body = spec.worldbody.add_body(name=name, mocap=True)
        floor = Geom.mjGEOM_BOX if walls == 4 else Geom.mjGEOM_CYLINDER
        size = (
            [CONTAINER_RADIUS, CONTAINER_RADIUS, 0.002]
            if walls == 4
            else [CONTAINER_RADIUS, 0.002, 0]
        )
        body.add_geom(type=floor, size=size, rgba=rgba)
        for angle in np.arange(walls) * 2 * np.pi / walls:
            body.add_geom(
                type=Geom.mjGEOM_BOX,
                size=[0.003, CONTAINER_RADIUS * np.tan(np.pi / walls), CONTAINER_HEIGHT / 2],
                pos=[
                    CONTAINER_RADIUS * np.cos(angle),
                    CONTAINER_RADIUS * np.sin(angle),
                    CONTAINER_HEIGHT / 2,
                ],
                quat=yaw_quaternion(angle),
                rgba=rgba,
            )
    for index in range(CLUTTER):
        body = spec.worldbody.add_body(name=f"clutter{index}", mocap=True)
        # Only shapes that training has, so that randomised demonstrations leak no held-out one.
        kind = SHAPES[("cube", "cylinder", "ball")[index % 3]]["type"]
        half = 0.012 + 0.002 * index
        body.add_geom(type=kind, size=[half] * 3, pos=[0, 0, half])
