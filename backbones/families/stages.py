"""A convolutional net's feature maps, of several widths and grids, as tokens of one shape."""

from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from octap.errors import require

# Each stage halves the grid. True where that rounds up, and false where it drops an odd edge.
CONVOLUTIONAL = {"resnet": True, "regnet": True, "convnext": False, "convnextv2": False}
WAVES = 8  # along each axis, as a sine and a cosine
POSITION_SHARE = 0.5  # the position's length, to that of the image's typical cell


class Stages:
    """A token is a cell of the last stage's grid: every stage's channels, then its position.

    A block fills only its own stage's channels. So the head's one projector learns a separate map
    for each stage, and nothing is mixed or narrowed before it.
    """

    def __init__(self, config: Any) -> None:
        self.widths, self.pads = list(config.hidden_sizes), CONVOLUTIONAL[config.model_type]
        self.of_block = [stage for stage, depth in enumerate(config.depths) for _ in range(depth)]
        self.width = sum(self.widths) + 4 * WAVES

    @staticmethod
    def blocks(model: Any) -> nn.ModuleList:
        return nn.ModuleList(block for stage in model.encoder.stages for block in stage.layers)

    def tokens(self, block: int, maps: Tensor) -> Tensor:
        """(image, channel, height, width) → (image, cell, width)."""
        stage = self.of_block[block]
        cell = 2 ** (len(self.widths) - 1 - stage)
        require(
            self.pads or not any(side % cell for side in maps.shape[2:]),
            "this model would ignore the image's edges; make backbone.processor.size's height and "
            "width multiples of 32",
        )
        maps = F.avg_pool2d(maps, cell, ceil_mode=True)
        features = rearrange(maps, "image channel row column -> image (row column) channel")
        # Stages' scales differ a thousandfold, so a position of fixed size would drown or dominate.
        typical = features.norm(dim=-1, keepdim=True).mean(dim=1, keepdim=True)
        features = F.pad(features, (sum(self.widths[:stage]), sum(self.widths[stage + 1 :])))
        return torch.cat([features, POSITION_SHARE * typical * _positions(maps)], dim=-1)


def _positions(maps: Tensor) -> Tensor:
    """(cell, 4 × WAVES), of unit length: waves over each centre's share of the height and width."""
    centres = [(torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:]]
    halves = torch.arange(1, WAVES + 1, device=maps.device)
    angles = (torch.cartesian_prod(*centres)[..., None] * halves * torch.pi).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).div((2 * WAVES) ** 0.5)
