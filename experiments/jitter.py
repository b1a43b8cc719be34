"""Colour jitter: torchvision's, byte for byte, in a fraction of its time."""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import ColorJitter, functional


def jittered(views: np.ndarray, strengths: dict[str, float], seed: int) -> np.ndarray:
    """(view, height, width, 3) RGB bytes, all changed alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        drawn = ColorJitter(**strengths).make_params([])
    planes = torch.from_numpy(np.ascontiguousarray(np.moveaxis(views, -1, 1)))
    for step in drawn["fn_idx"].tolist():
        name, adjust = STEPS[step]
        if (factor := drawn[f"{name}_factor"]) is not None:
            planes = adjust(planes, factor)
    return np.stack(list(planes.numpy().swapaxes(0, 1)), axis=-1)


def turn_hue(planes: Tensor, turn: float) -> Tensor:
    """`adjust_hue` spends most of its time on remainders and a gather, which this does without.

    Each float32 operation that remains is torchvision's, in its order, so that they round alike.
    """
    r, g, _ = rgb = planes.numpy().swapaxes(0, 1) * np.float32(1 / 255)
    value = rgb.max(axis=0)
    spread = value - rgb.min(axis=0)
    grey = spread == 0
    saturation = spread / (value + grey)
    rc, gc, bc = (value - rgb) / (spread + grey)
    red = value == r
    green = (value == g) & ~red
    hue = (bc - gc) * red + (rc + 2 - bc) * green + (gc + 4 - rc) * ~(red | green)
    hue = hue * (1 / 6) + 1
    hue = hue - np.floor(hue) + turn
    hue = (hue - np.floor(hue)) * 6
    sixth = np.floor(hue)
    part, pale = saturation * (hue - sixth), 1 - saturation
    top, falling, low, rising = (
        (level * 255.999).astype(np.uint8)
        for level in (value, (1 - part) * value, pale * value, (part + pale) * value)
    )
    # Red goes through these levels in six sixths of a turn. Green and blue follow it.
    levels, sixths = (top, falling, low, low, rising, top), sixth.astype(np.uint8)
    within = [(sixths == 0) | (sixths == 6), *(sixths == n for n in range(1, 6))]
    turned = [sum(levels[n - lag] * within[n] for n in range(6)) for lag in (0, 2, 4)]
    return torch.from_numpy(np.stack(turned, axis=1))


STEPS = (
    ("brightness", functional.adjust_brightness),
    ("contrast", functional.adjust_contrast),
    ("saturation", functional.adjust_saturation),
    ("hue", turn_hue),
)
