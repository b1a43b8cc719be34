"""LocateAnything: a stock MoonViT tower and a Qwen2 decoder, with plain causal attention."""

from typing import Any, ClassVar

from torch import nn
from transformers import Kimi_K25VisionModel, Qwen2Config, Qwen2ForCausalLM

from backbones.base import Outline
from backbones.families.moonvit.images import fit_by_stretching
from backbones.families.moonvit.model import MoonVitModel, Parts
from backbones.families.moonvit.tower import tower_config


class LocateAnything(MoonVitModel):
    model_type = "locateanything"
    placeholder, placeholder_key = "<IMG_CONTEXT>", "image_token_index"
    image_part = "<image {view}><img>{slots}</img>"
    max_patches = 25_600
    fit = staticmethod(fit_by_stretching)
    prefixes: ClassVar = {
        "vision_model.": "tower.",
        "mlp1.": "projector.1.",
        "language_model.": "language.",
    }

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        vision, text = (
            architecture["vision_config"],
            Qwen2Config.from_dict(architecture["text_config"]),
        )
        merged, width = 4 * vision["hidden_size"], text.hidden_size
        mlp = nn.Sequential(
            nn.LayerNorm(merged), nn.Linear(merged, width), nn.GELU(), nn.Linear(width, width)
        )
        tower = Kimi_K25VisionModel(tower_config(vision))
        model = Parts(tower, nn.Sequential(nn.Flatten(), mlp), Qwen2ForCausalLM(text))
        return Outline(model, text.num_hidden_layers, width)
