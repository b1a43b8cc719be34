"""Made-up data and models for the rows that time a policy, whose speed no content changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from backbones.base import Backbone
from backbones.config import BackboneConfig
from backbones.taps import Taps
from envs.lerobot_writer import Recording, write_dataset
from experiments.commands import BenchCommand
from experiments.groups import GroupFiles
from experiments.options import Job, Options

# RoboCasa-GR1's sizes.
SIDE, STATE_WIDTH, ACTION_WIDTH = 224, 58, 29
INSTRUCTIONS = ("lift the red cube", "pick up the blue cup , put it in the drawer and close it")
TEMPLATE = (
    "<|im_start|> user {% for part in messages[0].content %}{% if part.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}"
    "<|im_end|><|im_start|> assistant"
)


@contextmanager
def training(command: BenchCommand, frames: int, *options: str) -> Iterator[Job]:
    """`octap train` with these options, on a dataset of `frames` frames in a scratch folder."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_data(folder / "data", frames)
        options += (
            "benchmark=custom",
            "benchmark.holdout=0",
            "data.stride=1",
            f"device={command.device}",
            f"data.root={folder / 'data'}",
            f"cache.dir={folder / 'cache'}",
            f"out={folder / 'run'}",
        )
        if command.quick:
            options += ("policy.width=32", "policy.heads=2", "policy.ffn_width=64")
            options += ("train.workers=0", "backbone=qwen3_vl_4b")
        if "backbone=qwen3_vl_4b" in options:
            _write_qwen(folder / "qwen", command.quick)
            options += (f"backbone.model.path={folder / 'qwen'}", "backbone.init=random")
        yield Options("train").jobs(options)[0]


def _write_data(root: Path, frames: int) -> None:
    rng, count = np.random.default_rng(0), frames // len(INSTRUCTIONS)
    recordings = (
        Recording(
            {
                "camera": rng.integers(256, size=(count, 7, 7, 3), dtype=np.uint8)
                .repeat(SIDE // 7, 1)
                .repeat(SIDE // 7, 2)
            },
            rng.standard_normal((count, STATE_WIDTH), np.float32),
            rng.standard_normal((count, ACTION_WIDTH), np.float32),
            instruction,
        )
        for instruction in INSTRUCTIONS
    )
    embodiment = {
        "cameras": ["camera"],
        "image_size": [SIDE, SIDE],
        "state_names": [f"state {number}" for number in range(STATE_WIDTH)],
        "action_names": [f"action {number}" for number in range(ACTION_WIDTH)],
    }
    write_dataset(root, recordings, embodiment, fps=20)


def _write_qwen(folder: Path, tiny: bool) -> None:
    """Qwen3-VL-4B's architecture and a token for each word, so that nothing is downloaded."""
    import transformers as hf

    config: dict[str, Any] = GroupFiles().card("qwen3_vl_4b")["architecture"]
    if tiny:
        narrow = {"hidden_size": 32, "intermediate_size": 32}
        config["text_config"] |= narrow | {"num_hidden_layers": 8, "vocab_size": 64, "head_dim": 16}
        config["text_config"] |= {"num_attention_heads": 2, "num_key_value_heads": 1}
        config["text_config"]["rope_scaling"]["mrope_section"] = [4, 2, 2]
        config["vision_config"] |= narrow | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
        config["vision_config"]["deepstack_visual_indexes"] = [0]
    marks = ("im_start", "im_end", "image_pad", "video_pad", "vision_start", "vision_end")
    controls = [f"<|{mark}|>" for mark in marks]
    words = sorted({"[PAD]", "[UNK]", "user", "assistant", *" ".join(INSTRUCTIONS).split()})
    ids = {token: number for number, token in enumerate(words + controls)}
    for mark in marks[2:]:
        config[f"{mark.removesuffix('_pad')}_token_id"] = ids[f"<|{mark}|>"]
    hf.AutoConfig.for_model(**config).save_pretrained(folder)
    inputs = ["input_ids", "attention_mask"]
    tokenizer = hf.BertTokenizer(
        ids,
        extra_special_tokens=controls,
        model_input_names=inputs,
        cls_token="user",
        sep_token="assistant",
        mask_token="[UNK]",
    )
    pictures = hf.Qwen2VLImageProcessor(patch_size=config["vision_config"]["patch_size"])
    videos = hf.Qwen3VLVideoProcessor()
    hf.Qwen3VLProcessor(pictures, tokenizer, videos, TEMPLATE).save_pretrained(folder)


class GivenTaps(Backbone):
    """Does no work, so that a policy's time is its head's."""

    def __init__(self, config: BackboneConfig, batch: int, length: int, width: int) -> None:
        super().__init__(config)
        self.width = width
        mask = torch.arange(length) < length - torch.arange(batch)[:, None]
        self.inputs = {"states": torch.randn(batch, config.taps, length, width), "mask": mask}
        self.prepare = self._given

    def _given(self, _images: np.ndarray, _instructions: Sequence[str]) -> dict[str, Tensor]:
        return self.inputs

    def blocks(self) -> nn.ModuleList:
        return nn.ModuleList()

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        return Taps(**inputs)
