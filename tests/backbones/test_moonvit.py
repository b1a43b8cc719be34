"""GroundingPI and LocateAnything against a plain implementation on the published tensor names."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
import tiny_checkpoints
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny_checkpoints import architecture, build, moonvit_shapes
from torch.nn import functional as F

from backbones.families.moonvit.groundingpi import GroundingPI
from backbones.families.moonvit.images import fit_by_padding, fit_by_stretching, groundingpi_size
from backbones.families.moonvit.locate_anything import LocateAnything

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 1, 56, 112, 3), np.uint8)


def plain_tower(weights, image, is_groundingpi, heads=2):
    tower = "model.visual.vision_tower" if is_groundingpi else "vision_model"

    def pair(name):
        return weights[f"{name}.weight"], weights.get(f"{name}.bias")

    def layer_norm(x, name):
        return F.layer_norm(x, x.shape[-1:], *pair(name), 1e-5)

    def rms_norm(x, name, epsilon=1e-6):
        return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt() * pair(name)[0]

    norm = rms_norm if is_groundingpi else layer_norm
    # 1. Row-major patches, plus the resized grid.
    pixels = (torch.from_numpy(image).double().permute(2, 0, 1) / 255 - 0.5) / 0.5
    x = F.conv2d(pixels[None], *pair(f"{tower}.patch_embed.proj"), stride=14)
    rows, columns = x.shape[2:]
    grid = weights[f"{tower}.patch_embed.pos_emb.weight"].permute(2, 0, 1)[None]
    x = x + F.interpolate(grid, (rows, columns), mode="bilinear" if is_groundingpi else "bicubic")
    x = x[0].flatten(1).T

    # 3. Neighbouring channels turn together: pair 2i by the column, pair 2i + 1 by the row.
    def rotate(vectors):
        size, turned = vectors.shape[-1], torch.empty_like(vectors)
        for token, index in np.ndindex(rows * columns, size // 2):
            row, column = divmod(token, columns)
            angle = (row if index % 2 else column) * 10000 ** (-4 * (index // 2) / size)
            a, b = vectors[token, :, 2 * index], vectors[token, :, 2 * index + 1]
            turned[token, :, 2 * index] = a * math.cos(angle) - b * math.sin(angle)
            turned[token, :, 2 * index + 1] = a * math.sin(angle) + b * math.cos(angle)
        return turned

    # 2. Pre-norm blocks.
    for block in (f"{tower}.encoder.blocks.{n}" for n in range(2)):
        fused = F.linear(norm(x, f"{block}.norm0"), *pair(f"{block}.wqkv"))
        q, k, v = fused.view(len(x), 3, heads, -1).unbind(1)
        scores = torch.einsum("qhd,khd->hqk", rotate(q), rotate(k)) / q.shape[-1] ** 0.5
        mixed = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v).flatten(1)
        x = x + F.linear(mixed, *pair(f"{block}.wo"))
        hidden = F.linear(norm(x, f"{block}.norm1"), *pair(f"{block}.mlp.fc0"))
        x = x + F.linear(F.gelu(hidden, approximate="tanh"), *pair(f"{block}.mlp.fc1"))
    # 4. Groups of 2 × 2.
    x = norm(x, f"{tower}.encoder.final_layernorm").view(rows, columns, -1)
    corners = [(r, c) for r in range(0, rows, 2) for c in range(0, columns, 2)]
    x = torch.stack([x[r : r + 2, c : c + 2].flatten(0, 1) for r, c in corners])
    # 5. The projector.
    if not is_groundingpi:
        x = F.linear(layer_norm(x.flatten(1), "mlp1.0"), *pair("mlp1.1"))
        return F.linear(F.gelu(x), *pair("mlp1.3"))
    at = "model.visual.projector"
    x = F.linear(layer_norm(x, f"{at}.pre_norm").flatten(1), *pair(f"{at}.fc1"))
    return rms_norm(F.linear(F.gelu(x), *pair(f"{at}.fc2")), f"{at}.post_norm", 1e-5)


@pytest.mark.parametrize("name", ["groundingpi", "locate_anything_3b"])
def test_the_tower_agrees_with_the_plain_one(name, entry, checkpoint):
    files = checkpoint(name).glob("*.safetensors")
    weights = {key: x.double() for file in files for key, x in load_file(file).items()}
    expected = torch.cat([plain_tower(weights, p, name == "groundingpi") for p in IMAGES[:, 0]])
    backbone = build(*entry(name))
    inputs = backbone.prepare(IMAGES, ["a", "b"])
    assert (backbone.see(inputs) - expected).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("groundingpi", f"<|vision_start|>{'<|image_pad|>' * 8}<|vision_end|>" * 2),
        (
            "locate_anything_3b",
            "".join(f"<image {n}><img>{'<IMG_CONTEXT>' * 8}</img>" for n in (1, 2)),
        ),
    ],
)
def test_the_prompt(name, images, entry):
    prepare = build(*entry(name)).prepare
    assert prepare.tokenizer.decode(prepare(IMAGES.swapaxes(0, 1), ["lift"])["input_ids"][0]) == (
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
        f"<|im_start|>user\n{images}lift<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize(
    ("size", "resized", "tokens"),
    [
        ((320, 384), (320, 384), 168),
        ((224, 224), (224, 224), 64),
        ((640, 480), (640, 480), 414),
        ((1280, 720), (1173, 660), 1008),
        ((1920, 1080), (1172, 659), 1008),
    ],
)
def test_groundingpis_resize(size, resized, tokens):
    assert groundingpi_size(*size, 4096) == resized
    padded = np.asarray(fit_by_padding(Image.new("RGB", size, "white"), 4096))
    assert padded.shape[0] * padded.shape[1] == tokens * 784
    assert padded[: resized[1], : resized[0]].all() and padded.astype(bool).sum() == 3 * math.prod(
        resized
    )


def test_locate_anything_stretches():
    stretched = np.asarray(fit_by_stretching(Image.new("RGB", (320, 384), "white"), 25_600))
    assert stretched.shape == (392, 336, 3) and stretched.all()


@pytest.mark.parametrize(
    ("name", "family", "parts", "tensors", "values"),
    [
        (
            "groundingpi",
            GroundingPI,
            (401_214_464, 27_267_584, 3_633_511_936, 390_835_200, 390_835_200),
            569,
            4_843_664_384,
        ),
        (
            "locate_anything_3b",
            LocateAnything,
            (416_866_032, 13_644_800, 2_774_773_760, 312_690_688, 312_690_688),
            770,
            3_830_665_968,
        ),
    ],
)
def test_full_size_part_by_part(name, family, parts, tensors, values):
    with torch.device("meta"):
        model = family.outline(architecture(name)).model
    tower, projector, decoder, embedding, head = (
        sum(parameter.numel() for parameter in part.parameters())
        for part in (
            model.tower,
            model.projector,
            model.language.model,
            model.language.model.embed_tokens,
            model.language.lm_head,
        )
    )
    assert (tower, projector, decoder - embedding, embedding, head) == parts
    published = moonvit_shapes(architecture(name))
    assert (len(published), sum(map(math.prod, published.values()))) == (tensors, values)


FULL_SIZE = """
import sys
from experiments.commands.conformance import OBSERVATION
from experiments.commands.conformance import Conformance
from experiments.config.options import Options
import json, re, torch
config = Options("doctor").jobs(sys.argv[1:])[0].config
suite = Conformance(config.backbone, config.policy, torch.device("cpu"), torch.bfloat16)
actions = suite.policy.act(OBSERVATION)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps({"shape": actions.shape, "spread": float(actions.std()), "peak": peak}))
"""


@pytest.mark.slow
def test_a_full_size_groundingpi_acts_in_under_14_gb(tmp_path):
    tiny_checkpoints.save_moonvit(architecture("groundingpi"), tmp_path)
    options = ["backbone=groundingpi", f"backbone.model.path={tmp_path}", "policy=paper"]
    try:
        result = json.loads(subprocess.check_output([sys.executable, "-c", FULL_SIZE, *options]))
    finally:
        for shard in tmp_path.glob("*.safetensors"):
            shard.unlink()
    print(result)
    assert result["shape"] == [16, 2] and result["spread"] > 0 and result["peak"] < 14e9
