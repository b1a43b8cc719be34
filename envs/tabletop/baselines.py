"""What a solver scores that never misses a grasp, but understands only part of an instruction."""

from envs.tabletop.scenes import Scene

KNOWN = {"chance": (), "colour only": ("colour",), "shape only": ("shape",)}


def baselines(scene: Scene) -> dict[str, float]:
    """Each solver's expected success, if it picks evenly among what it cannot tell apart.

    All pass over a landmark, which its place gives away. None loses by a container, since trying
    the wrong one does not end an episode.
    """
    target = scene["objects"][scene["target"]]
    objects = [item for i, item in enumerate(scene["objects"]) if i != scene.get("landmark")]
    return {
        solver: 1 / sum(all(item[key] == target[key] for key in known) for item in objects)
        for solver, known in KNOWN.items()
    }
