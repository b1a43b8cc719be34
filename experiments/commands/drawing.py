"""Opens a user's image, and draws boxes and points on it."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

COLOURS = ("#e6194b", "#1a7f37", "#4363d8", "#d9700a", "#911eb4", "#008b8b")


def read_image(file: Path) -> Image.Image:
    """As a viewer shows it: upright, in 8 bits, and on white where it is transparent."""
    with Image.open(file) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):  # Pillow would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def draw(image: Image.Image, entries: list[dict[str, Any]]) -> Image.Image:
    pen, stroke = ImageDraw.Draw(image), max(2, min(image.size) // 200)
    for entry, colour in zip(entries, cycle(COLOURS)):
        for shape in entry["pixels"]:
            if len(shape) == 4:
                pen.rectangle(shape, outline=colour, width=stroke)
            else:
                pen.circle(shape, 2 * stroke, fill=colour, outline="white")
            corner = shape[0], max(0, shape[1] - 9 * stroke)
            pen.text(
                corner,
                entry["label"],
                "white",
                font_size=6 * stroke,
                stroke_width=stroke // 2,
                stroke_fill=colour,
            )
    return image
