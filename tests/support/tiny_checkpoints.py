"""Each registry entry's architecture, shrunk, with random weights, in its published layout."""

import json
from copy import deepcopy

import diffusers
import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from backbones import hardware
from backbones.config import Source
from backbones.hub import locate
from backbones.registry import build_backbone
from experiments.config.options import Options

OPTIONS = Options("doctor")
ENTRIES = OPTIONS.groups["backbone"]
WORDS = "lift put the in red green blue cube cylinder ball bowl box".split()
CONTROLS = (
    "<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> "
    "<|box_end|> <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <img> </img> "
    "<IMG_CONTEXT> </c>"
).split()
COORDINATES = [f"<{value}>" for value in range(1000)]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
DECODER = {
    "num_hidden_layers": 9,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 1300,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
}
TOWER = {"hidden_size": 32, "intermediate_size": 48}


def build(*arguments):
    """A backbone from command-line options, ready to run in float32."""
    config = OPTIONS.jobs(arguments)[0].config.backbone
    return hardware.place(build_backbone(config), torch.device("cpu"), torch.float32)


def options(name, folder):
    if name in ("dinov2_small", "vit_base", "resnet50"):
        paths = [f"backbone.model.path={folder}/vision", f"backbone.text_model.path={folder}/text"]
        size = [f"backbone.processor.size.{side}=64" for side in ("height", "width")]
        return [f"backbone={name}", *paths, *size * (name == "resnet50")]
    small = {
        "smolvlm_256m": ["size.longest_edge=64"],
        "wan22_ti2v_5b": ["height=64", "width=32"],
        "cosmos_predict25": ["height=64", "width=32"],
    }
    settings = [f"backbone.processor.{setting}" for setting in small.get(name, [])]
    return [f"backbone={name}", f"backbone.model.path={folder}", *settings]


def write(name, folder):
    torch.manual_seed(0)
    WRITERS[name](architecture(name), folder)


def architecture(name):
    return deepcopy(OPTIONS.files.card(name)["architecture"])


def dump(path, content):
    path.write_text(json.dumps(content))


def qwen_tokenizer(folder, coordinates_reuse_ids=False):
    """Writes a byte-level tokenizer; Rex-Omni's has no tokenizer.json. Returns added ids."""
    merges = [("e", "d"), ("r", "ed"), ("c", "u"), ("cu", "b"), ("cub", "e")]
    ordinary = [*sorted(ByteLevel.alphabet()), *map("".join, merges)]
    added, first = CONTROLS + COORDINATES, len(ordinary)
    if coordinates_reuse_ids:  # as in Rex-Omni: over the last thousand entries, "cube" among them
        ordinary += [f"rare{number}" for number in range(999)]
        added, first = COORDINATES + CONTROLS, len(ordinary) - 1000
    folder.mkdir(exist_ok=True)
    dump(folder / "vocab.json", {token: number for number, token in enumerate(ordinary)})
    (folder / "merges.txt").write_text("#version: 0.2\n" + "\n".join(map(" ".join, merges)))
    ids = {token: first + number for number, token in enumerate(added)}
    flags = dict.fromkeys(("lstrip", "rstrip", "normalized", "single_word"), False)
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "added_tokens_decoder": {
            i: {"content": t, "special": True, **flags} for t, i in ids.items()
        },
    }
    dump(folder / "tokenizer_config.json", settings)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    if not coordinates_reuse_ids:
        whole = hf.Qwen2Tokenizer({token: i for i, token in enumerate(ordinary + added)}, merges)
        whole.add_tokens(added, special_tokens=True)
        whole.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return ids


def save_vlm(config, folder):
    model = hf.AutoModelForImageTextToText.from_config(hf.AutoConfig.for_model(**config))
    model.bfloat16().save_pretrained(folder, max_shard_size="200KB")


def qwen_vl(config, folder):
    is_rex = config["model_type"] == "qwen2_5_vl"
    ids = qwen_tokenizer(folder, coordinates_reuse_ids=is_rex)
    for key, token in (
        ("image", "image_pad"),
        ("video", "video_pad"),
        ("vision_start",) * 2,
        ("vision_end",) * 2,
    ):
        config[f"{key}_token_id"] = ids[f"<|{token}|>"]
    text, vision = config["text_config"], config["vision_config"]
    text |= DECODER | {"head_dim": 16}
    text["rope_scaling"]["mrope_section"] = [4, 2, 2]
    vision |= TOWER | {"depth": 3, "num_heads": 2, "out_hidden_size": 32}
    if config["model_type"] != "qwen3_5":
        vision["fullatt_block_indexes" if is_rex else "deepstack_visual_indexes"] = [0, 1, 2]
    save_vlm(config, folder)
    settings = {
        "processor_class": "Qwen2_5_VLProcessor" if is_rex else "Qwen3VLProcessor",
        "image_processor_type": "Qwen2_5_VLImageProcessor" if is_rex else "Qwen2VLImageProcessor",
        "patch_size": vision["patch_size"],
        "size": {"shortest_edge": 3136, "longest_edge": 12845056},
    }
    dump(folder / "preprocessor_config.json", settings)


def paligemma(config, folder):
    letters = [*"abcdefghijklmnopqrstuvwxyz?▁\n"]
    vocabulary = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *letters]
    tokenizer = hf.GemmaTokenizer({token: i for i, token in enumerate(vocabulary)}, merges=[])
    images = hf.SiglipImageProcessor(size={"height": 56, "width": 56})
    images.image_seq_length = 16
    processor = hf.PaliGemmaProcessor(images, tokenizer)
    processor.save_pretrained(folder)
    config |= {"image_token_index": processor.image_token_id, "projection_dim": 32}
    config["text_config"] |= DECODER | {"head_dim": 16}
    config["vision_config"] |= TOWER | {
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 56,
    }
    save_vlm(config, folder)


def smolvlm(config, folder):
    published = locate(Source("HuggingFaceTB/SmolVLM-256M-Instruct"))
    processor = hf.AutoProcessor.from_pretrained(published)
    processor.image_seq_len, processor.image_processor.max_image_size = 1, {"longest_edge": 64}
    processor.save_pretrained(folder)
    config["image_token_id"] = processor.image_token_id
    config["text_config"] |= DECODER | {"vocab_size": 49280}
    config["vision_config"] |= TOWER | {
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 64,
    }
    save_vlm(config, folder)


def dinov2(config, folder):
    size = {"hidden_size": 16, "num_attention_heads": 2}
    config |= size | {"num_hidden_layers": 9, "patch_size": 28, "image_size": 112}
    hf.Dinov2Model(hf.AutoConfig.for_model(**config)).save_pretrained(folder / "vision")
    hf.BitImageProcessor().save_pretrained(folder / "vision")
    text_encoder(size, folder)


def vit(config, folder):
    size = {"hidden_size": 16, "num_attention_heads": 2}
    config |= size | {"num_hidden_layers": 9, "intermediate_size": 32}
    hf.ViTForImageClassification(hf.AutoConfig.for_model(**config)).save_pretrained(
        folder / "vision"
    )
    hf.ViTImageProcessor().save_pretrained(folder / "vision")
    text_encoder(size, folder)


def convolutional(config, folder):
    config |= {"depths": [2, 2, 3, 2], "hidden_sizes": [16, 16, 32, 48], "embedding_size": 8}
    model = hf.AutoModelForImageClassification.from_config(hf.AutoConfig.for_model(**config))
    model.save_pretrained(folder / "vision")
    hf.ConvNextImageProcessor(size={"shortest_edge": 224}).save_pretrained(folder / "vision")
    text_encoder({"hidden_size": 16, "num_attention_heads": 2}, folder)


def text_encoder(size, folder):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    bert = hf.BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=1, intermediate_size=16, **size
    )
    hf.BertModel(bert).save_pretrained(folder / "text")
    hf.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(
        folder / "text"
    )


def moonvit_shapes(config):
    """The published tensors of GroundingPI or LocateAnything, by name."""
    is_groundingpi = config["model_type"] == "groundingpi"
    vision, width = config["vision_config"], config["text_config"]["hidden_size"]
    tower = "model.visual.vision_tower" if is_groundingpi else "vision_model"
    d, ffn = vision["hidden_size"], vision["intermediate_size"]
    qkv = vision.get("qkv_hidden_size", d)
    block = {
        "norm0": [d],
        "norm1": [d],
        "wqkv": [3 * qkv, d],
        "wo": [d, qkv],
        "mlp.fc0": [ffn, d],
        "mlp.fc1": [d, ffn],
    }
    layers = {f"{tower}.patch_embed.proj": [d, 3, 14, 14], f"{tower}.encoder.final_layernorm": [d]}
    for n in range(vision["num_hidden_layers"]):
        layers |= {f"{tower}.encoder.blocks.{n}.{name}": shape for name, shape in block.items()}
    if is_groundingpi:
        projector = {
            "pre_norm": [d],
            "fc1": [4 * d, 4 * d],
            "fc2": [width, 4 * d],
            "post_norm": [width],
        }
        layers |= {f"model.visual.projector.{name}": shape for name, shape in projector.items()}
        biased = ["model.visual.projector.pre_norm"]
    else:
        layers |= {"mlp1.0": [4 * d], "mlp1.1": [width, 4 * d], "mlp1.3": [width, width]}
        biased = list(layers)
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": layers[name][:1] for name in biased}
    grid = vision["init_pos_emb_height"]
    shapes[f"{tower}.patch_embed.pos_emb.weight"] = [grid, grid, d]
    text = hf.AutoConfig.for_model("qwen3" if is_groundingpi else "qwen2", **config["text_config"])
    with torch.device("meta"):
        decoder = hf.AutoModelForCausalLM.from_config(text)
    for name, tensor in decoder.state_dict().items():
        published = (
            name.replace("model.", "model.language_model.")
            if is_groundingpi
            else f"language_model.{name}"
        )
        shapes[published] = list(tensor.shape)
    return shapes


def random_tensor(name, shape):
    if len(shape) == 1:  # norms' gains are near 1, and biases near 0
        return (0.1 * torch.randn(shape) + name.endswith("weight")).bfloat16()
    # Repeating a prime number of draws fills billions of values in seconds.
    count, draws = (
        torch.Size(shape).numel(),
        torch.randn(100_003) / torch.Size(shape[1:]).numel() ** 0.5,
    )
    return draws.bfloat16().repeat(count // len(draws) + 1)[:count].clone().view(shape)


def save_moonvit(config, folder):
    """Two bfloat16 shards and their index."""
    ids = qwen_tokenizer(folder)
    is_groundingpi = config["model_type"] == "groundingpi"
    key, token = (
        ("image_token_id", "<|image_pad|>")
        if is_groundingpi
        else ("image_token_index", "<IMG_CONTEXT>")
    )
    # The published file names remote code, which must be left alone.
    dump(folder / "config.json", config | {key: ids[token], "auto_map": {"AutoConfig": "no.Code"}})
    shapes, files = moonvit_shapes(config), {}
    names = sorted(shapes, key=lambda name: "embed_tokens" in name or "lm_head" in name)
    for number, part in enumerate((names[: len(names) * 3 // 4], names[len(names) * 3 // 4 :]), 1):
        tensors = {name: random_tensor(name, shapes[name]) for name in part}
        if "language_model.lm_head.weight" in tensors:
            tensors["language_model.lm_head.weight"] = tensors[
                "language_model.model.embed_tokens.weight"
            ].clone()
        save_file(tensors, folder / (file := f"model-{number:05d}-of-00002.safetensors"))
        files |= dict.fromkeys(part, file)
    dump(folder / "model.safetensors.index.json", {"weight_map": files})


def moonvit(config, folder):
    config["text_config"] |= DECODER | {"head_dim": 16}
    vision = config["vision_config"]
    vision |= TOWER | {
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "init_pos_emb_height": 6,
        "init_pos_emb_width": 6,
    }
    if config["model_type"] == "groundingpi":
        vision |= {"qkv_hidden_size": 48, "projector_hidden_size": 128}
    save_moonvit(config, folder)


def save_vae(folder, channels, **settings):
    statistics = {
        "latents_mean": (0.1 * torch.randn(channels)).tolist(),
        "latents_std": (0.5 + torch.rand(channels)).tolist(),
    }
    vae = diffusers.AutoencoderKLWan(
        base_dim=4, z_dim=channels, num_res_blocks=1, **statistics, **settings
    )
    vae.save_pretrained(folder / "vae")


def wan(config, folder):
    config |= {
        "num_layers": 9,
        "num_attention_heads": 2,
        "attention_head_dim": 12,
        "ffn_dim": 32,
        "text_dim": 16,
    }
    model = diffusers.WanTransformer3DModel(**config)
    model.save_pretrained(folder / "transformer", max_shard_size="200KB")
    save_vae(
        folder,
        48,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
    )
    pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS)]
    hf.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained(
        folder / "tokenizer"
    )
    text = hf.UMT5Config(vocab_size=32, d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2)
    hf.UMT5EncoderModel(text).save_pretrained(folder / "text_encoder")


def cosmos(config, folder):
    config |= {
        "num_layers": 9,
        "num_attention_heads": 2,
        "attention_head_dim": 12,
        "adaln_lora_dim": 4,
    }
    config |= {
        "text_embed_dim": 16,
        "encoder_hidden_states_channels": 16,
        "crossattn_proj_in_channels": 9 * 32,
    }
    diffusers.CosmosTransformer3DModel(**config).save_pretrained(folder / "transformer")
    save_vae(folder, 16)
    qwen_tokenizer(folder / "tokenizer")
    qwen_vl(architecture("rex_omni_3b"), folder / "text_encoder")


WRITERS = {
    "cosmos_predict25": cosmos,
    "dinov2_small": dinov2,
    "vit_base": vit,
    "resnet50": convolutional,
    "groundingpi": moonvit,
    "locate_anything_3b": moonvit,
    "paligemma_3b": paligemma,
    "qwen3_vl_4b": qwen_vl,
    "rex_omni_3b": qwen_vl,
    "rynnbrain_2b": qwen_vl,
    "smolvlm_256m": smolvlm,
    "wan22_ti2v_5b": wan,
}
