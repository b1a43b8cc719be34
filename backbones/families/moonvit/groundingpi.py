"""GroundingPI: a bias-free MoonViT tower with RMS norms, and a Qwen3 decoder."""

from collections import OrderedDict
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import Kimi_K25VisionModel, Qwen3Config, Qwen3ForCausalLM

from backbones.base import Outline
from backbones.families.moonvit.images import fit_by_padding
from backbones.families.moonvit.model import MoonVitModel, Parts
from backbones.families.moonvit.tower import tower_config
from octap.errors import require

# The hub's copy sets this. The authors' training code leaves torch's default, and patches it later.
TOWER_EPSILON = 1e-6

# What the tower here computes. A checkpoint that asks for anything else is refused.
FIXED = {
    "activation_func": "gelu_pytorch_tanh",
    "pos_emb_interpolation_mode": "bilinear",
    "projector_hidden_act": "gelu",
    "norm_type": "rmsnorm",
    "rope_theta": 10_000,
    "spatial_merge_size": 2,
}


class Float32RMSNorm(nn.RMSNorm):
    """Autocast leaves RMS norms alone, so they would meet bfloat16 inputs with float32 weights."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


class GroundingPI(MoonVitModel):
    model_type = "groundingpi"
    placeholder, placeholder_key = "<|image_pad|>", "image_token_id"
    image_part = "<|vision_start|>{slots}<|vision_end|>"
    max_patches = 4096
    fit = staticmethod(fit_by_padding)
    prefixes: ClassVar = {
        "model.visual.vision_tower.": "tower.",
        "model.visual.projector.": "projector.",
        "model.language_model.": "language.model.",
        "lm_head.": "language.lm_head.",
    }

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        vision, text = (
            architecture["vision_config"],
            Qwen3Config.from_dict(architecture["text_config"]),
        )
        inner, epsilon = vision["projector_hidden_size"], vision["projector_ln_eps"]
        projector = OrderedDict[str, nn.Module](
            pre_norm=nn.LayerNorm(vision["hidden_size"], epsilon),
            merge=nn.Flatten(),
            fc1=nn.Linear(4 * vision["hidden_size"], inner, bias=False),
            activation=nn.GELU(),
            fc2=nn.Linear(inner, text.hidden_size, bias=False),
            post_norm=Float32RMSNorm(text.hidden_size, epsilon),
        )
        model = Parts(_tower(vision), nn.Sequential(projector), Qwen3ForCausalLM(text))
        return Outline(model, text.num_hidden_layers, text.hidden_size)


def _tower(vision: dict[str, Any]) -> nn.Module:
    """The native tower, changed where GroundingPI's differs."""
    for key, value in FIXED.items():
        require(vision.get(key, value) == value, f"GroundingPI's {key} must be {value}")
    width, attention_width = vision["hidden_size"], vision["qkv_hidden_size"]
    head_size = attention_width // vision["num_attention_heads"]
    tower: Any = Kimi_K25VisionModel(tower_config(vision, head_dim=head_size))
    tower.patch_embed.proj.bias = None
    tower.patch_embed.pos_emb.interpolation_mode = "bilinear"
    tower.final_layernorm = Float32RMSNorm(width, TOWER_EPSILON)
    for layer in tower.layers:
        layer.norm1, layer.norm2 = (Float32RMSNorm(width, TOWER_EPSILON) for _ in range(2))
        layer.mlp.fc1.bias = layer.mlp.fc2.bias = None
        layer.attn.head_dim, layer.attn.scaling = head_size, head_size**-0.5
        layer.attn.proj = nn.Linear(attention_width, width, bias=False)
        for name in ("q_proj", "k_proj", "v_proj"):
            setattr(layer.attn, name, nn.Linear(width, attention_width, bias=False))
    changed: nn.Module = tower
    return changed
