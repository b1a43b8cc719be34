"""What each split may hold, and the random scenes drawn from it.

A scene is plain data that says everything the simulator will build, so the episode list alone
shows what was held out.
"""

from collections.abc import Iterable
from itertools import combinations, product
from typing import Any

import numpy as np

type Scene = dict[str, Any]

SEEN_COLOURS = {"red": (0.85, 0.1, 0.1), "green": (0.1, 0.7, 0.15), "blue": (0.1, 0.2, 0.9)}
UNSEEN_COLOURS = {"yellow": (0.95, 0.85, 0.1), "purple": (0.55, 0.1, 0.75), "orange": (1, 0.45, 0)}
COLOURS = SEEN_COLOURS | UNSEEN_COLOURS
SEEN_SHAPES = ("cube", "cylinder", "ball")
UNSEEN_SHAPES = ("brick", "egg", "prism")
UNSEEN_PAIRS = (("red", "ball"), ("green", "cube"), ("blue", "cylinder"))
SEEN_PAIRS = tuple(p for p in product(SEEN_COLOURS, SEEN_SHAPES) if p not in UNSEEN_PAIRS)

# Every object of a scene comes from its split's pool, so being the odd one out is no clue.
POOLS = {
    "in_distribution": SEEN_PAIRS,
    "clean2random": SEEN_PAIRS,
    "unseen_appearance": tuple(product(UNSEEN_COLOURS, SEEN_SHAPES)),
    "unseen_object_types": tuple(product(SEEN_COLOURS, UNSEEN_SHAPES)),
    "unseen_combinations": UNSEEN_PAIRS,
}
CONTAINERS = ("bowl", "box")
TEXTURES = (
    "ceramic", "clay", "cream-plaster", "dark-wood", "dirt", "gray-felt", "gray-woodgrain",
    "light-wood", "metal", "steel-scratched", "white-bricks", "wood-tiles",
)  # fmt: skip

# Metres from the table's centre; x runs from the robot towards the camera.
OBJECT_AREA = ((-0.04, -0.13), (0.12, 0.13))
HAND_AREA = ((-0.14, -0.08, 0.14), (-0.06, 0.08, 0.18))
CLUTTER_AREA = ((-0.3, -0.26), (0.18, 0.26))
OBJECT_GAP = 0.095  # room for an open finger between two objects
CONTAINER_GAP = 0.12


def draw_scene(task: str, split: str, rng: np.random.Generator) -> Scene:
    """A scene of three objects in three colours. The target is one of them, at random."""
    pool = POOLS[split]
    objects = []
    for colour, position in zip(_colours(pool), _object_positions(rng), strict=True):
        shape = str(rng.choice([shape for c, shape in pool if c == colour]))
        objects.append({
            "colour": colour,
            "shape": shape,
            "rgb": list(COLOURS[colour]),
            "position": position,
            "yaw": _uniform(rng, -0.35, 0.35),
        })  # fmt: skip
    scene: Scene = {
        "objects": objects,
        "target": int(rng.integers(len(objects))),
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
    return scene


def instruction(scene: Scene, target: int) -> str:
    """The instruction that names the scene's object number `target`."""
    name = "{colour} {shape}".format(**scene["objects"][target])
    if scene["container"]:
        return f"put the {name} in the {scene['container']}"
    return f"lift the {name}"


def _colours(pool: Iterable[tuple[str, str]]) -> list[str]:
    return list(dict.fromkeys(colour for colour, _ in pool))


def _uniform(rng: np.random.Generator, low: Any, high: Any) -> Any:
    return np.round(rng.uniform(low, high), 4).tolist()


def _tinted_grey(rng: np.random.Generator, darkest: float, lightest: float) -> list[float]:
    grey = np.full(3, rng.uniform(darkest, lightest))
    return list(_uniform(rng, grey - 0.1, grey + 0.1))


def _apart(a: list[float], b: list[float], gap: float) -> bool:
    return bool(np.hypot(a[0] - b[0], a[1] - b[1]) >= gap)


def _object_positions(rng: np.random.Generator) -> list[list[float]]:
    # All three are redrawn together, so that no colour's position has a distribution of its own.
    while True:
        positions = [_uniform(rng, *OBJECT_AREA) for _ in range(3)]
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
