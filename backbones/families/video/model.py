"""What the video models share: one frame's clean latent, at diffusion time 0."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKLWan
from einops import rearrange
from torch import Tensor, nn
from transformers import AutoConfig, AutoTokenizer

from backbones import hardware, hub, pretrained
from backbones.base import Backbone, Outline
from backbones.config import BackboneConfig
from backbones.families import tokens
from backbones.families.video.text_memory import TextMemory
from backbones.taps import Taps
from octap.errors import require
from octap.formats import read_json

TEXT_LENGTH = 512
TEXT_WORKSPACE = 2**30  # bytes: Cosmos standardises 28 layers of 512 tokens in float32
FRAME = {"height": 384, "width": 320}


class FramesAndTokens:
    def __init__(self, family: type["VideoModel"], folder: Path, overrides: dict[str, Any]) -> None:
        pretrained.check_overrides(overrides, FRAME)
        self.size = list((FRAME | overrides).values())
        require(
            all(isinstance(side, int) and side > 0 and side % 32 == 0 for side in self.size),
            "backbone.processor.height and width must be multiples of 32",
        )
        self.family, self.tokenizer = family, pretrained.load_processor(AutoTokenizer, folder)
        self.plain = tokens.PlainText(self.tokenizer)

    def __call__(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        frames = rearrange(torch.from_numpy(images), "batch view h w rgb -> (batch view) rgb h w")
        frames = nn.functional.interpolate(
            frames / 127.5 - 1, self.size, mode="bilinear", antialias=True
        )
        rows = [torch.tensor(self.ids(text)) for text in instructions]
        return {
            "frames": frames.unflatten(0, images.shape[:2]),
            "ids": nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1),
        }

    def ids(self, instruction: str) -> tuple[int, ...]:
        self.plain.check([instruction])
        ids = self.family.tokenise(self.tokenizer, instruction)
        require(len(ids) <= TEXT_LENGTH, f"an instruction is over {TEXT_LENGTH} tokens long")
        return tuple(ids)


class VideoModel(Backbone):
    """Each view is a pass of its own, and their tokens are joined."""

    transformer_class: ClassVar[Any]
    text_encoder_class: ClassVar[Any]
    text_width: ClassVar[str]  # its name in the transformer's config

    prepare: FramesAndTokens

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        # The parts load one by one: a pipeline would also build a scheduler and a guardrail model.
        self.folder = hub.locate(config.model, weights=not self.hollow)
        for part in ("transformer", "vae", "text_encoder", "tokenizer"):
            require((self.folder / part).is_dir(), f"{self.folder} has no {part} folder")
        self.transformer: Any = _load(
            self.transformer_class, self.folder / "transformer", self.random
        )
        self.vae: Any = _load(AutoencoderKLWan, self.folder / "vae", random=self.hollow)
        del self.vae.decoder
        self.width = _width(self.transformer)
        self.prepare = FramesAndTokens(type(self), self.folder / "tokenizer", config.processor)
        self.text = TextMemory(self._visit, self._encode)
        self.resting: list[Any] = []  # the text encoder, in a list so that it is no submodule

    @staticmethod
    @abstractmethod
    def tokenise(tokenizer: Any, instruction: str) -> list[int]: ...

    @abstractmethod
    def encode_text(self, encoder: Any, ids: list[int]) -> Tensor:
        """(token, text width). Rows up to `TEXT_LENGTH` that it leaves out are zero."""

    @abstractmethod
    def denoise(self, latents: Tensor, time: Tensor, text: Tensor) -> None:
        """One pass of the transformer."""

    @classmethod
    def outline(cls, architecture: dict[str, Any]) -> Outline:
        model = cls.transformer_class.from_config(architecture)
        return Outline(model, model.config.num_layers, _width(model))

    def read_ahead(self, instructions: Iterable[str], folder: Path) -> None:
        if not self.hollow:
            texts = map(self.config.prompted, instructions)
            self.text.read_ahead(map(self.prepare.ids, texts), folder)

    def passing_bytes(self, dtype: torch.dtype = torch.bfloat16) -> int:
        with torch.device("meta"):
            config = AutoConfig.from_pretrained(self.folder / "text_encoder")
            encoder = self.text_part(self.text_encoder_class.from_config(config)).requires_grad_(
                False
            )
        placed = hardware.place(encoder, torch.device("meta"), dtype)
        return sum(weight.nbytes for weight in placed.parameters()) + TEXT_WORKSPACE

    def latents(self, frames: Tensor) -> Tensor:
        """(frame, 3, height, width) in [−1, 1] → (frame, channel, 1, height, width), normalised."""
        # The mode, since a sample would make the same image give different taps.
        latents: Tensor = self.vae.encode(frames[:, :, None]).latent_dist.mode().float()
        statistics = [self.vae.config.latents_mean, self.vae.config.latents_std]
        mean, deviation = latents.new_tensor(statistics).view(2, -1, 1, 1, 1)
        return latents.sub(mean).div(deviation)

    def forward(self, inputs: Mapping[str, Tensor]) -> Taps:
        batch, views = inputs["frames"].shape[:2]
        latents = self.latents(inputs["frames"].flatten(0, 1))
        text = latents.new_zeros(batch, TEXT_LENGTH, self.transformer.config[self.text_width])
        if not self.hollow:
            known = self.text.recall(
                [tuple(i for i in r if i >= 0) for r in inputs["ids"].tolist()]
            )
            for padded, rows in zip(text, known, strict=True):
                padded[: len(rows)] = rows.to(text.device)
        text, time = text.repeat_interleave(views, dim=0), latents.new_zeros(len(latents))
        states = rearrange(
            self.capture(lambda: self.denoise(latents, time, text)),
            "(batch view) tap token width -> batch tap (view token) width",
            batch=batch,
        )
        return Taps(states, torch.ones_like(states[:, 0, :, 0], dtype=torch.bool))

    @contextmanager
    def _visit(self) -> Iterator[Any]:
        if not self.resting:
            # Building a model draws random numbers, and this may be in the middle of a run.
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                whole = pretrained.load_model(self.text_encoder_class, self.folder / "text_encoder")
            self.resting.append(self.text_part(whole).requires_grad_(False).eval())
        device = self.vae.quant_conv.weight.device
        with hardware.visiting(self.resting[0], device, _computing_dtype(device)) as encoder:
            yield encoder

    def _encode(self, encoder: Any, ids: list[int]) -> Tensor:
        # The transformer's first use of these rows is a matrix product, which rounds them anyway.
        return self.encode_text(encoder, ids).to(_computing_dtype(encoder.device))

    @staticmethod
    def text_part(encoder: Any) -> Any:
        """What `encode_text` needs of the stored text encoder."""
        return encoder


def _computing_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32


def _width(transformer: Any) -> int:
    return int(transformer.config.num_attention_heads * transformer.config.attention_head_dim)


def _load(kind: Any, folder: Path, random: bool) -> Any:
    architecture = read_json(folder / "config.json")
    found = architecture.get("_class_name")
    require(found == kind.__name__, f"{folder} holds a {found}, not a {kind.__name__}")
    if random:
        return kind.from_config(architecture)
    with init_empty_weights():
        model = kind.from_config(architecture)
    tensors = pretrained.read_tensors(folder, "diffusion_pytorch_model")
    # diffusers names the leftovers of older conversions that its published files may hold.
    stale = getattr(kind, "_keys_to_ignore_on_load_unexpected", None) or []
    kept = {name: x for name, x in tensors.items() if not any(part in name for part in stale)}
    pretrained.assign_tensors(model, kept, folder)
    return model
