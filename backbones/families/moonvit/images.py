"""How each model sizes an image, and the patches that its tower takes."""

import math

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from octap.errors import require

PATCH = 14
TOKEN = 2 * PATCH  # four patches merge into one token
LONGEST_SIDE = 512 * PATCH


def groundingpi_size(width: int, height: int, max_patches: int) -> tuple[int, int]:
    """The size before padding: never enlarged, and shrunk until the padded image fits."""
    budget, max_tokens = max_patches, max_patches // 4
    patches = max(1, width // PATCH) * max(1, height // PATCH)
    while True:
        scale = min(1, math.sqrt(budget / patches), LONGEST_SIDE / width, LONGEST_SIDE / height)
        size = max(1, int(width * scale)), max(1, int(height * scale))
        tokens = _whole_tokens(size[0]) * _whole_tokens(size[1]) // TOKEN**2
        if tokens <= max_tokens:
            return size
        budget = min(budget - 1, max_tokens * budget // tokens)


def fit_by_padding(image: Image.Image, max_patches: int) -> Image.Image:
    """GroundingPI pads with black on the right and below."""
    image = image.resize(groundingpi_size(*image.size, max_patches), Image.Resampling.BICUBIC)
    return image.crop((0, 0, _whole_tokens(image.width), _whole_tokens(image.height)))


def fit_by_stretching(image: Image.Image, max_patches: int) -> Image.Image:
    """LocateAnything stretches instead."""
    patches = (image.width // PATCH) * (image.height // PATCH)
    if patches > max_patches:
        scale = math.sqrt(max_patches / patches)
        size = int(image.width * scale), int(image.height * scale)
        image = image.resize(size, Image.Resampling.BICUBIC)
    size = _whole_tokens(image.width), _whole_tokens(image.height)
    require(max(size) < LONGEST_SIDE, f"an image's sides must stay under {LONGEST_SIDE} pixels")
    return image.resize(size, Image.Resampling.BICUBIC)


def patchify(images: np.ndarray) -> tuple[Tensor, Tensor]:
    """(image, height, width, 3) bytes → row-major patches in [−1, 1], and each one's grid."""
    count, height, width, _ = images.shape
    pattern = "image (row h) (column w) rgb -> (image row column) rgb h w"
    patches = rearrange(torch.from_numpy(images), pattern, h=PATCH, w=PATCH) / 127.5 - 1
    return patches, torch.tensor([[1, height // PATCH, width // PATCH]] * count)


def _whole_tokens(pixels: int) -> int:
    return math.ceil(pixels / TOKEN) * TOKEN
