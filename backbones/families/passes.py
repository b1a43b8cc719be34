"""Forward passes through transformers' vision-language models that never wait for the device.

`arrange` finds on the CPU all that depends on the data, such as positions and the places of image
tokens. `run` then branches on shapes alone. A batch's images all have one size.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import vision_utils

from backbones.families.attention import image_runs
from backbones.families.decoder import decode, is_plain, places_of, with_images
from octap.errors import require

type Inputs = Mapping[str, Tensor]


class Pass(ABC):
    """It goes to loader workers, so it keeps no weights."""

    def __init__(self, model: Any) -> None:
        self.image_token = model.config.image_token_id

    def arrange(self, inputs: Inputs) -> dict[str, Tensor]:
        """From what the model's own forward pass takes, what `run` does."""
        kept = {name: inputs[name] for name in ("input_ids", "attention_mask", "pixel_values")}
        return kept | {"places": places_of(self.image_token, inputs["input_ids"])}

    @abstractmethod
    def run(self, model: Any, inputs: Inputs) -> None: ...

    def embed(self, model: Any, inputs: Inputs, seen: Tensor) -> Tensor:
        ids = inputs["input_ids"]  # the image token may lie past the embedding's end
        words = model.get_input_embeddings()(ids.masked_fill(ids == self.image_token, 0))
        return with_images(words, inputs["places"], seen)


class Qwen(Pass):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.merge = model.visual.spatial_merge_size

    def arrange(self, inputs: Inputs) -> dict[str, Tensor]:
        grid = inputs["image_grid_thw"]
        rows, columns = (grid[0, 1:] // self.merge).tolist()
        is_image = inputs["input_ids"] == self.image_token
        # A word moves on by one in time, height and width; an image by its longer side.
        within = (is_image.cumsum(1) - 1) % (rows * columns) * is_image
        steps = torch.where(is_image, (within == rows * columns - 1) * max(rows, columns), 1)
        offsets = torch.stack([0 * within, within // columns, within % columns])
        return super().arrange(inputs) | {
            "positions": steps.cumsum(1) - steps + offsets,
            **image_runs(grid, self.merge),
        }

    def see(self, model: Any, inputs: Inputs, *tables: str, **sizes: int) -> Any:
        patches, bounds = inputs["pixel_values"], inputs["cu_seqlens"]
        given = {name: inputs[name] for name in ("position_ids", "cu_seqlens", *tables)}
        longest = len(patches) // (len(bounds) - 1)
        return model.visual(patches, grid_thw=None, max_seqlen=longest, **given, **sizes)


class Qwen3(Qwen):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        tower = model.visual
        self.fit = tower.num_grid_per_side, tower.interpolation_mode
        self.corners = tower.interpolation_align_corners

    def arrange(self, inputs: Inputs) -> dict[str, Tensor]:
        indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
            inputs["image_grid_thw"], *self.fit, self.corners, self.merge
        )
        return super().arrange(inputs) | {"interp_indices": indices, "interp_weights": weights}

    def run(self, model: Any, inputs: Inputs) -> None:
        seen = self.see(model, inputs, "interp_indices", "interp_weights")
        x = self.embed(model, inputs, seen.pooler_output)
        deeper = [(inputs["places"], values) for values in seen.deepstack_features]
        decode(model.language_model, x, inputs["positions"], additions=deeper)


class Qwen25(Qwen):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.window, self.patch = model.visual.window_size, model.visual.patch_size

    def arrange(self, inputs: Inputs) -> dict[str, Tensor]:
        order, bounds = vision_utils.get_vision_window_index(
            inputs["image_grid_thw"], self.merge, self.window, self.patch
        )
        return super().arrange(inputs) | {"window_index": order, "cu_window_seqlens": bounds}

    def run(self, model: Any, inputs: Inputs) -> None:
        whole = (self.window // self.patch) ** 2  # smaller windows are padded to this
        seen = self.see(model, inputs, "window_index", "cu_window_seqlens", max_window_seqlen=whole)
        x = self.embed(model, inputs, seen.pooler_output)
        decode(model.language_model, x, inputs["positions"])


class SmolVlm(Pass):
    def arrange(self, inputs: Inputs) -> dict[str, Tensor]:
        real = inputs.get("pixel_attention_mask")
        require(real is None or real.all(), "backbone.processor must give tiles of one size")
        return super().arrange(inputs)

    def run(self, model: Any, inputs: Inputs) -> None:
        tower, tiles = model.vision_model, inputs["pixel_values"].flatten(0, 1)
        sides = (side // tower.patch_size for side in tiles.shape[2:])
        real = tiles.new_ones(len(tiles), *sides, dtype=torch.bool)
        patches = tower.encoder(tower.embeddings(tiles, real)).last_hidden_state
        x = self.embed(model, inputs, model.connector(tower.post_layernorm(patches)))
        decode(model.text_model, x)


class PaliGemma(Pass):
    def run(self, model: Any, inputs: Inputs) -> None:
        x = self.embed(
            model, inputs, model.get_image_features(inputs["pixel_values"]).pooler_output
        )
        positions = torch.arange(1, x.shape[1] + 1, device=x.device)[None]
        decode(model.language_model, x, positions, keep=inputs["attention_mask"])


PASSES: dict[str, type[Pass]] = {
    "idefics3": SmolVlm,
    "paligemma": PaliGemma,
    "qwen2_5_vl": Qwen25,
    "qwen3_vl": Qwen3,
}


def pass_for(model: Any) -> Pass | None:
    """None for a model that must make its own."""
    kind = PASSES.get(model.config.model_type)
    return kind(model) if kind and is_plain(model.get_decoder().config) else None
