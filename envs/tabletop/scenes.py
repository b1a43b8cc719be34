"""The random scenes of each task and split, and their instructions.

A scene is plain data that says everything the simulator will build, so the episode list alone
shows what was held out.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from envs.tabletop import objects

type Scene = dict[str, Any]
type Area = tuple[tuple[float, float], tuple[float, float]]

SPLITS = (
    "in_distribution", "clean2random", "unseen_appearance", "unseen_object_types",
    "unseen_combinations",
)  # fmt: skip
CONTAINERS = ("bowl", "box")
TEXTURES = (
    "ceramic", "clay", "cream-plaster", "dark-wood", "dirt", "gray-felt", "gray-woodgrain",
    "light-wood", "metal", "steel-scratched", "white-bricks", "wood-tiles",
)  # fmt: skip

# Metres from the table's centre; x runs from the robot towards the camera, and y to the
# camera's right.
OBJECT_AREA = ((-0.04, -0.13), (0.12, 0.13))
LEFT_AREA = ((-0.04, -0.13), (0.12, -0.09))
RIGHT_AREA = ((-0.04, 0.09), (0.12, 0.13))
LANDMARK_AREA = ((0.0, -0.02), (0.08, 0.02))
HAND_AREA = ((-0.14, -0.08, 0.14), (-0.06, 0.08, 0.18))
CLUTTER_AREA = ((-0.3, -0.26), (0.18, 0.26))
OBJECT_GAP = 0.095  # room for an open finger between two objects
CONTAINER_GAP = 0.12


def draw_scene(task: str, split: str, rng: np.random.Generator) -> Scene:
    """The target is drawn after the objects and their places, so neither gives it away."""
    pool = objects.pool(task, split)
    kinds: Iterable[objects.Kind]
    if task == "relate":
        areas = [LEFT_AREA, LEFT_AREA, RIGHT_AREA, RIGHT_AREA, LANDMARK_AREA]
        kinds = objects.twins(pool, split, rng)
    elif task == "select" or split in objects.SHAPE_SPLITS:
        areas, kinds = [OBJECT_AREA] * 4, objects.square(pool, split, rng)
    else:
        areas, kinds = [OBJECT_AREA] * 3, objects.one_of_each_colour(pool, rng)
    items = [_item(kind, at, rng) for kind, at in zip(kinds, _positions(areas, rng), strict=True)]
    scene: Scene = {"objects": items} | ({"landmark": len(items) - 1} if task == "relate" else {})
    scene |= {
        "target": objects.pick(nameable(scene, task, split), rng),
        "hand": _uniform(rng, *HAND_AREA),
        "containers": {},
        "container": None,
        "look": None,
        "clutter": [],
    }
    if task == "place":
        for name, side in zip(CONTAINERS, rng.permutation([-1, 1]), strict=True):
            centre = np.array([-0.17, 0.11 * side])
            scene["containers"][name] = _uniform(rng, centre - (0.01, 0.03), centre + (0.01, 0.03))
        scene["container"] = str(rng.choice(CONTAINERS))
    if split == "clean2random":
        scene["look"] = _look(rng)
        scene["clutter"] = _clutter(scene, rng)
    if split == "unseen_appearance":
        # One for each kind, so that twins stay alike.
        looks = {kind: objects.new_appearance(kind[0], rng) for kind in pool}
        for item in items:
            item |= looks[item["colour"], item["shape"]]
    return scene


def nameable(scene: Scene, task: str, split: str) -> list[int]:
    """The numbers of the objects that an instruction may ask for."""
    pool = objects.pool(task, split)
    return [
        index
        for index, item in enumerate(scene["objects"])
        if (item["colour"], item["shape"]) in pool and index != scene.get("landmark")
    ]


def instruction(scene: Scene, target: int) -> str:
    """The instruction that names the scene's object number `target`."""
    item = scene["objects"][target]
    name = "{colour} {shape}".format(**item)
    if "landmark" in scene:
        landmark = scene["objects"][scene["landmark"]]
        side = "left" if item["position"][1] < landmark["position"][1] else "right"
        name += " {side} of the {colour} {shape}".format(side=side, **landmark)
    if scene["container"]:
        return f"put the {name} in the {scene['container']}"
    return f"lift the {name}"


def _item(kind: objects.Kind, position: list[float], rng: np.random.Generator) -> dict[str, Any]:
    colour, shape = kind
    return {
        "colour": colour,
        "shape": shape,
        "rgb": list(objects.COLOURS[colour]),
        "position": position,
        "yaw": _uniform(rng, -0.35, 0.35),
    }


def _uniform(rng: np.random.Generator, low: Any, high: Any) -> Any:
    return np.round(rng.uniform(low, high), 4).tolist()


def _tinted_grey(rng: np.random.Generator, darkest: float, lightest: float) -> list[float]:
    grey = np.full(3, rng.uniform(darkest, lightest))
    return list(_uniform(rng, grey - 0.1, grey + 0.1))


def _apart(a: list[float], b: list[float], gap: float) -> bool:
    return bool(np.hypot(a[0] - b[0], a[1] - b[1]) >= gap)


def _positions(areas: list[Area], rng: np.random.Generator) -> list[list[float]]:
    # All are redrawn together, so that no kind's position has a distribution of its own.
    while True:
        positions = [_uniform(rng, *area) for area in areas]
        if all(_apart(a, b, OBJECT_GAP) for a, b in combinations(positions, 2)):
            return positions


def _look(rng: np.random.Generator) -> dict[str, Any]:
    return {
        "texture": str(rng.choice(TEXTURES)),
        "light_direction": _uniform(rng, (-0.8, -0.8, -1), (0.8, 0.8, -1)),
        "light_rgb": _tinted_grey(rng, 0.2, 0.8),
    }


def _clutter(scene: Scene, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Up to six solid pieces in dull colours, clear of the grasps and of the containers."""
    taken = [(item["position"], OBJECT_GAP) for item in scene["objects"]]
    taken += [(position, CONTAINER_GAP) for position in scene["containers"].values()]
    count, clutter = rng.integers(3, 7), []
    for _ in range(200):
        position = _uniform(rng, *CLUTTER_AREA)
        if all(_apart(position, other, gap) for other, gap in taken):
            taken.append((position, 0.06))
            clutter.append({
                "position": position,
                "yaw": _uniform(rng, 0, np.pi),
                "rgb": _tinted_grey(rng, 0.15, 0.8),
            })  # fmt: skip
            if len(clutter) == count:
                break
    return clutter
