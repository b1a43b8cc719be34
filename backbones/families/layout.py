"""Where in its images a backbone's tokens lie. Only what is listed here is known."""

from collections.abc import Callable, Mapping
from math import isqrt
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from backbones.base import Backbone

type Inputs = Mapping[str, Tensor]

# The tokens that come before a view's patches: a class token, and any registers.
LEADING: dict[str, Callable[[Any], int]] = {
    "vit": lambda _: 1,
    "dinov2": lambda _: 1,
    "dinov2_with_registers": lambda config: 1 + config.num_register_tokens,
}


class Layout(NamedTuple):
    """The pictures are the model's own, after any crop or padding, and the grid covers them."""

    pictures: Tensor  # (view, height, width, 3), from 0 to 1
    positions: Tensor  # (view, row, column): each cell's token, along a tap's length


def layout(backbone: Backbone, inputs: Inputs, views: int, length: int) -> Layout | None:
    """Of the first sample in `inputs`, which `prepare` made and whose taps are `length` long."""
    known = FAMILIES.get(backbone.config.family)
    found = known(backbone, {key: x.cpu() for key, x in inputs.items()}, length) if known else None
    return found if found and len(found.positions) == views else None  # not so if cut into tiles


def _vision_text(backbone: Any, inputs: Inputs, length: int) -> Layout | None:
    config, pixels = backbone.vision.config, inputs["pixel_values"][0]
    seen = length - inputs["input_ids"].shape[1]
    if backbone.stages:  # its last grid has a cell for every 32 pixels, rounded up
        rows, columns = (-(-side // 32) for side in pixels.shape[2:])
        if seen != len(pixels) * rows * columns:
            return None
        cells = torch.arange(seen).view(-1, rows, columns)
        return Layout(_restored(pixels, backbone.prepare.image_processor), cells)
    if config.model_type not in LEADING or not isinstance(patch := config.patch_size, int):
        return None
    leading, (rows, columns) = (
        LEADING[config.model_type](config),
        (n // patch for n in pixels.shape[2:]),
    )
    if seen != len(pixels) * (leading + rows * columns):
        return None
    positions = torch.arange(seen).view(len(pixels), -1)[:, leading:].reshape(-1, rows, columns)
    pixels = pixels[..., : rows * patch, : columns * patch]
    return Layout(_restored(pixels, backbone.prepare.image_processor), positions)


def _vlm(backbone: Any, inputs: Inputs, length: int) -> Layout | None:
    config, processor = backbone.model.config, backbone.prepare.processor.image_processor
    batch, pixels = len(inputs["input_ids"]), inputs.get("pixel_values")
    if pixels is None or config.model_type not in SQUARES + QWENS:
        return None
    if config.model_type in QWENS:
        merge = processor.merge_size
        rows, columns = (_grid(inputs) // merge).tolist()
        pixels = rearrange(
            pixels,
            "(image row column a b) (rgb time h w) -> time image rgb (row a h) (column b w)",
            row=rows, column=columns, a=merge, b=merge, rgb=3,
            h=processor.patch_size, w=processor.patch_size,
        )[0]  # fmt: skip
    pixels = pixels.reshape(batch, -1, *pixels.shape[-3:])[0]
    slots = inputs["input_ids"][0] == config.image_token_id
    if config.model_type in SQUARES:
        rows = columns = isqrt(int(slots.sum()) // len(pixels))
        if pixels.shape[-1] != pixels.shape[-2]:
            return None
    return _in_prompt(_restored(pixels, processor), slots, rows, columns, length)


def _moonvit(backbone: Any, inputs: Inputs, length: int) -> Layout | None:
    rows, columns = _grid(inputs).tolist()
    pictures = rearrange(
        inputs["patches"],
        "(batch view row column) rgb h w -> batch view (row h) (column w) rgb",
        batch=len(inputs["input_ids"]), row=rows, column=columns,
    )[0]  # fmt: skip
    slots = inputs["input_ids"][0] == backbone.prepare.placeholder_id
    return _in_prompt((pictures + 1) / 2, slots, rows // 2, columns // 2, length)


def _grid(inputs: Inputs) -> Tensor:
    """An image's rows and columns of patches."""
    if "image_grid_thw" in inputs:
        return inputs["image_grid_thw"][0, 1:]
    return inputs["position_ids"].amax(0) + 1


def _video(_: Any, inputs: Inputs, length: int) -> Layout | None:
    """Every token is a square of a frame."""
    pictures = rearrange(inputs["frames"][0], "view rgb h w -> view h w rgb")
    views, height, width = pictures.shape[:3]
    side = isqrt(views * height * width // length)
    every = torch.ones(length, dtype=torch.bool)
    return _in_prompt((pictures + 1) / 2, every, height // side, width // side, length)


def _in_prompt(
    pictures: Tensor, slots: Tensor, rows: int, columns: int, length: int
) -> Layout | None:
    """`slots` marks the image tokens, which run view by view and row by row."""
    if len(slots) != length or slots.sum() != len(pictures) * rows * columns:
        return None
    return Layout(pictures, slots.nonzero().view(-1, rows, columns))


def _restored(pixels: Tensor, processor: Any) -> Tensor:
    pictures = rearrange(pixels.float(), "view rgb h w -> view h w rgb")
    if not processor.do_normalize:
        return pictures
    return pictures * torch.tensor(processor.image_std) + torch.tensor(processor.image_mean)


SQUARES, QWENS = ("paligemma", "idefics3"), ("qwen2_5_vl", "qwen3_vl")
FAMILIES: dict[str, Callable[[Any, Inputs, int], Layout | None]] = {
    "vision_text": _vision_text,
    "vlm": _vlm,
    "groundingpi": _moonvit,
    "locate_anything": _moonvit,
    "wan": _video,
    "cosmos": _video,
}
