"""The scripted expert. It knows the scene, and acts through the same actions as a policy."""

from __future__ import annotations

from typing import Any

import numpy as np

OPEN, SHUT = 1.0, 0.0
HOVER, GRASP, CARRY, DROP = 0.075, 0.018, 0.13, 0.06  # heights of the hand, metres
AIM_ERROR = 0.02


def expert_actions(scene: dict[str, Any], rng: np.random.Generator) -> np.ndarray:
    """(steps, 4) actions that solve the scene."""
    target = np.array(scene["objects"][scene["target"]]["position"])
    # The first aim is rough. Without that, demonstrations never show a correction, and a policy
    # learns to drop straight down from wherever it stands.
    rough = target + rng.uniform(-AIM_ERROR, AIM_ERROR, 2)
    legs = [
        (8, rough, HOVER, OPEN),
        (1, target, HOVER - 0.01, OPEN),
        (2, target, GRASP, OPEN),
        (2, target, GRASP, SHUT),
        (3, target, CARRY, SHUT),
    ]
    if scene["container"]:
        container = np.array(scene["containers"][scene["container"]])
        legs += [
            (8, container, CARRY, SHUT),
            (3, container, DROP, SHUT),
            (2, container, DROP, OPEN),
            (3, container, CARRY, OPEN),
        ]
    actions, here = [], np.array(scene["hand"])
    for steps, xy, height, grip in legs:
        goal = np.array([*xy, height])
        for progress in np.sin(np.arange(1, steps + 1) / steps * np.pi / 2):  # slows on arrival
            actions.append([*(here + (goal - here) * progress), grip])
        here = goal
    return np.array(actions, np.float32)
