"""The objects that each task and split may hold, and which of them an instruction may name."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

type Kind = tuple[str, str]  # a colour and a shape

COLOURS = {
    "red": (0.85, 0.1, 0.1),
    "green": (0.1, 0.7, 0.15),
    "blue": (0.1, 0.2, 0.9),
    "yellow": (0.95, 0.85, 0.1),
}
COMMON_COLOURS = ("red", "green", "blue")  # those that every task teaches
SEEN_SHAPES = ("cube", "cylinder", "ball")
UNSEEN_SHAPES = ("brick", "egg", "prism")
UNSEEN_PAIRS = (("red", "ball"), ("green", "cube"), ("blue", "cylinder"))
SHAPE_SPLITS = ("unseen_object_types", "unseen_combinations")

# What `unseen_appearance` changes: a darker and a paler shade, a pattern, and the size.
SHADES = {
    "red": ((0.6, 0.03, 0.08), (1, 0.3, 0.27)),
    "green": ((0.03, 0.45, 0.12), (0.4, 0.92, 0.35)),
    "blue": ((0.05, 0.08, 0.6), (0.3, 0.5, 1)),
    "yellow": ((0.75, 0.68, 0.03), (1, 0.97, 0.4)),
}
PATTERNS = ("stripes", "checks")
SIZES = ("small", "large")


def pool(task: str, split: str) -> list[Kind]:
    """The kinds that an instruction may name."""
    # No two of the common colours are trained on the same two shapes, so `select` needs a fourth.
    colours = tuple(COLOURS) if task == "select" else COMMON_COLOURS
    if split == "unseen_combinations":
        return list(UNSEEN_PAIRS)
    if split == "unseen_object_types":
        return list(product(colours, UNSEEN_SHAPES))
    return [kind for kind in product(colours, SEEN_SHAPES) if kind not in UNSEEN_PAIRS]


def one_of_each_colour(kinds: list[Kind], rng: np.random.Generator) -> Iterator[Kind]:
    """Lazy: recorded episodes depend on each shape being drawn just before its object's yaw."""
    for colour in dict.fromkeys(colour for colour, _ in kinds):
        yield colour, str(rng.choice([shape for c, shape in kinds if c == colour]))


def square(kinds: list[Kind], split: str, rng: np.random.Generator) -> list[Kind]:
    """Two colours in two shapes: each object shares its colour with one and its shape with another.

    With only three, the target would be the one that shares something with both others. Each
    colour has a single new pairing, so in `unseen_combinations` those make one diagonal.
    """
    squares = [
        list(product((a[0], b[0]), (a[1], b[1])))
        for a, b in combinations(kinds, 2)
        if a[0] != b[0] and a[1] != b[1]
    ]
    if split != "unseen_combinations":
        squares = [each for each in squares if set(each) <= set(kinds)]
    return pick(squares, rng)


def twins(kinds: list[Kind], split: str, rng: np.random.Generator) -> list[Kind]:
    """Two shapes in one colour, the same two again, and a landmark in another colour."""
    first = pick(kinds, rng)
    partners = pool("relate", "in_distribution") if split == "unseen_combinations" else kinds
    second = pick([kind for kind in partners if kind[0] == first[0] and kind != first], rng)
    return [first, second, first, second, pick([k for k in kinds if k[0] != first[0]], rng)]


def new_appearance(colour: str, rng: np.random.Generator) -> dict[str, Any]:
    shade = list(pick(SHADES[colour], rng))
    return {"rgb": shade, "pattern": pick(PATTERNS, rng), "size": pick(SIZES, rng)}


def pick[T](options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]
