"""Writes the files that a backbone loads under `init=random`."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

from backbones.config import BackboneConfig, Source
from backbones.placeholder.inputs import WORDS
from backbones.placeholder.tiny import DECODER, shrunk
from backbones.pretrained import reading
from backbones.registry import family
from octap.formats import write_json

CONTROLS = (
    "<|endoftext|> <|im_start|> <|im_end|> <|vision_start|> <|vision_end|> <|image_pad|> "
    "<|video_pad|> <img> </img> <IMG_CONTEXT>"
).split()
PROMPT_WORDS = "system user assistant You are helpful".split()
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_placeholder(
    config: BackboneConfig,
    card: dict[str, Any],
    folder: Path,
    tiny: bool = False,
    hollow: bool = False,
) -> BackboneConfig:
    """Returns the settings that load it.

    Text models and VAEs are loaded even beside a random backbone, so they get weights, unless
    the backbone is to be `hollow`.
    """
    card = shrunk(card) if tiny else deepcopy(card)
    config = replace(config, model=Source(str(folder)), init="random")
    folder.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), reading(folder):
        torch.default_generator.manual_seed(0)
        if config.family == "vision_text":
            config.text_model = Source(str(folder / "text"))
            _vision_and_text(card, folder, hollow)
        elif config.family == "vlm":
            _vlm(card, folder)
        elif "vae" in card:
            _video(card, family(config.family), folder, hollow)
        else:
            _moonvit(card, family(config.family), folder)
    return config


def qwen_token_ids(ids: dict[str, int]) -> dict[str, int]:
    """The settings by which Qwen's models find an image among the tokens."""
    marks = ("image_pad", "video_pad", "vision_start", "vision_end")
    return {f"{mark.removesuffix('_pad')}_token_id": ids[f"<|{mark}|>"] for mark in marks}


def _tokenizer() -> Any:
    """A token for each word of a made-up prompt, and for each byte of any other."""
    vocabulary = {token: n for n, token in enumerate(sorted(ByteLevel.alphabet()) + CONTROLS)}
    tokenizer = hf.Qwen2Tokenizer(vocabulary, [], chat_template=TEMPLATE)
    tokenizer.add_tokens(CONTROLS, special_tokens=True)
    tokenizer.add_tokens([hf.AddedToken(word, lstrip=True) for word in WORDS + PROMPT_WORDS])
    return tokenizer


def _image_processor(card: dict[str, Any]) -> Any:
    return getattr(hf, card["image_processor"].pop("image_processor_type"))(
        **card["image_processor"]
    )


def _vlm(card: dict[str, Any], folder: Path) -> None:
    architecture, tokenizer, images = card["architecture"], _tokenizer(), _image_processor(card)
    processor: Any
    if (kind := architecture["model_type"]) == "paligemma":
        tokenizer.bos_token = "<|im_start|>"
        images.image_seq_length = card["image_processor"]["image_seq_length"]
        processor = hf.PaliGemmaProcessor(images, tokenizer)
        architecture["image_token_index"] = processor.image_token_id
    elif kind == "idefics3":
        template = TEMPLATE.replace("<|vision_start|><|image_pad|><|vision_end|>", "<image>")
        vision = architecture["vision_config"]
        side = vision["image_size"] // vision["patch_size"] // architecture["scale_factor"]
        processor = hf.Idefics3Processor(images, tokenizer, side**2, template)
        architecture["image_token_id"] = tokenizer.convert_tokens_to_ids("<image>")
    else:
        maker = hf.Qwen3VLProcessor if kind == "qwen3_vl" else hf.Qwen2_5_VLProcessor
        videos = hf.Qwen3VLVideoProcessor if kind == "qwen3_vl" else hf.Qwen2VLVideoProcessor
        processor = maker(images, tokenizer, videos(), TEMPLATE)
        architecture |= qwen_token_ids(tokenizer.get_vocab())
    processor.save_pretrained(folder)
    hf.AutoConfig.for_model(**architecture).save_pretrained(folder)


def _moonvit(card: dict[str, Any], kind: Any, folder: Path) -> None:
    (tokenizer := _tokenizer()).save_pretrained(folder)
    place = {kind.placeholder_key: tokenizer.convert_tokens_to_ids(kind.placeholder)}
    write_json(folder / "config.json", card["architecture"] | place)


def _vision_and_text(card: dict[str, Any], folder: Path, hollow: bool) -> None:
    hf.AutoConfig.for_model(**card["architecture"]).save_pretrained(folder)
    _image_processor(card).save_pretrained(folder)
    _save(hf.AutoModel, card["text_model"], folder / "text", hollow)
    _tokenizer().save_pretrained(folder / "text")


def _video(card: dict[str, Any], kind: Any, folder: Path, hollow: bool) -> None:
    from diffusers import AutoencoderKLWan

    channels = card["vae"]["z_dim"]
    # The decoder is never run.
    settings = card["vae"] | {"decoder_base_dim": 4}
    settings |= {"latents_mean": [0.0] * channels, "latents_std": [1.0] * channels}
    for part, maker, architecture in (
        ("transformer", kind.transformer_class, card["architecture"]),
        ("vae", AutoencoderKLWan, settings),
    ):
        (folder / part).mkdir(exist_ok=True)
        write_json(folder / part / "config.json", architecture | {"_class_name": maker.__name__})
    if not hollow:
        AutoencoderKLWan(**settings).save_pretrained(folder / "vae")
    encoder = card["text_model"] if hollow else _slim(card["text_model"])
    _save(kind.text_encoder_class, encoder, folder / "text_encoder", hollow)
    _tokenizer().save_pretrained(folder / "tokenizer")


def _slim(encoder: dict[str, Any]) -> dict[str, Any]:
    """A text encoder with outputs of the same shape, and a thousandth of the weights."""
    if "text_config" not in encoder:
        return encoder | {"num_layers": 1, "num_heads": 2, "d_ff": 16, "vocab_size": 512}
    shape = {key: encoder["text_config"][key] for key in ("num_hidden_layers", "hidden_size")}
    rope = {"rope_type": "default", "mrope_section": [4, 2, 2]}
    tower = {"depth": 1, "hidden_size": 32, "num_heads": 2, "deepstack_visual_indexes": []}
    return {
        "model_type": "qwen3_vl",  # whose heads need not add up to its width
        "text_config": DECODER | shape | {"rope_scaling": rope},
        "vision_config": tower | {"intermediate_size": 32, "out_hidden_size": 32},
    }


def _save(maker: Any, architecture: dict[str, Any], folder: Path, hollow: bool) -> None:
    config = hf.AutoConfig.for_model(**architecture)
    build = getattr(maker, "from_config", maker)  # a model's own class takes the config itself
    (config if hollow else build(config)).save_pretrained(folder)
