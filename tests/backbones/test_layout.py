import numpy as np
import pytest
import torch
from tiny_checkpoints import ENTRIES, build

from backbones.families.layout import layout


def look(backbone, images):
    """The layout, and the tokens as they enter the first block, where little has mixed them."""
    entering, inputs = [], backbone.prepare(images[None], ["lift the red cube"])

    def keep(_, args, named):
        entering.append(args[0] if args else named["hidden_states"])

    with torch.no_grad(), backbone.blocks()[0].register_forward_pre_hook(keep, with_kwargs=True):
        length = backbone(inputs).mask.shape[1]
    tokens = backbone.tokens(0, entering[0]) if entering[0].ndim == 4 else entering[0]
    return layout(backbone, inputs, len(images), length), tokens.flatten(0, 1)


@pytest.mark.parametrize("name", ENTRIES)
def test_a_mark_in_the_image_moves_the_token_that_is_drawn_there(name, entry):
    sizes = {"vit_base": (48, 80), "wan22_ti2v_5b": (96, 160), "cosmos_predict25": (64, 96)}
    size = "backbone.processor." + "size." * (name == "vit_base")
    more = [
        f"{size}{k}={v}" for k, v in zip(("height", "width"), sizes.get(name, ()), strict=False)
    ]
    backbone, images = build(*entry(name), *more), np.full((2, 112, 168, 3), 90, np.uint8)
    plain, before = look(backbone, images)
    rows, columns = plain.positions.shape[1:]
    height, width = 112 // rows, 168 // columns
    images[1, 2 : height - 2, 168 - width + 2 : -2] = 255  # the second view's top right
    marked, after = look(backbone, images)
    assert (after - before).norm(dim=-1).argmax() == marked.positions[1, 0, -1]
    lit = (marked.pictures - plain.pictures).sum(-1)
    cells = torch.nn.functional.adaptive_avg_pool2d(lit, (rows, columns))
    assert np.unravel_index(int(cells.argmax()), cells.shape) == (1, 0, columns - 1)
    assert plain.pictures[0, 0, 0].tolist() == pytest.approx([90 / 255] * 3, abs=0.01)


def test_an_image_in_tiles_has_no_layout(entry):
    tiles = [
        "backbone.processor.do_image_splitting=true",
        "backbone.processor.size.longest_edge=128",
    ]
    backbone = build(*entry("smolvlm_256m"), *tiles)
    assert look(backbone, np.zeros((1, 112, 112, 3), np.uint8))[0] is None
