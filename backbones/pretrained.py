"""Finds a pretrained model's files, and loads them strictly."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError
from transformers.utils.logging import set_tqdm_hook

from backbones.config import Source
from octap.errors import OctapError, require

# No pickled weights and no code: loading a model must not run anything that it supplies.
MODEL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"]


class _WhenSlow(tqdm):
    """A download's bar, which stays away when the files are already there."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 2})


def is_local(source: Source) -> bool:
    return Path(source.path).expanduser().is_dir()


def locate(source: Source) -> Path:
    """The folder with the model's files, downloaded if need be.

    Pins `source` to what was found: a hub id to its commit, a folder to its absolute path.
    """
    if is_local(source):
        source.path = str(Path(source.path).expanduser().resolve())
        return Path(source.path)
    try:
        folder = snapshot_download(
            source.path,
            revision=source.revision,
            allow_patterns=MODEL_FILES,
            ignore_patterns="*/*",
            tqdm_class=_WhenSlow,
        )
    except (OSError, HFValidationError) as error:
        reason = str(error).strip().splitlines()[0]
        raise OctapError(
            f"'{source.path}' is not a folder, and could not be downloaded from the Hugging Face "
            f"hub ({reason})\nCheck the name and the network; a gated model needs `hf auth login`."
        ) from error
    source.revision = Path(folder).name
    return Path(folder)


def model_files(source: Source) -> list[Path]:
    paths = sorted(locate(source).iterdir())
    return [path for path in paths if any(fnmatch(path.name, kind) for kind in MODEL_FILES)]


def load_model(auto_class: Any, folder: Path) -> Any:
    """Loads every tensor or fails: transformers alone would leave a missing one random."""
    their_hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"delay": 2}))
    try:
        model, found = auto_class.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, with the others
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise OctapError(f"cannot load {folder}: {str(error).splitlines()[0]}") from error
    finally:
        set_tqdm_hook(their_hook)
    for fault in ("missing", "unexpected", "mismatched"):
        names = sorted(map(str, found[f"{fault}_keys"]))
        require(not names, f"{folder} has {len(names)} {fault} tensors: {', '.join(names[:3])}")
    return model


def load_processor(auto_class: Any, folder: Path) -> Any:
    try:
        return auto_class.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OctapError(f"cannot load {folder}: {str(error).splitlines()[0]}") from error


def check_overrides(image_processor: Any, overrides: dict[str, Any]) -> None:
    """transformers ignores a setting that it does not know."""
    known = image_processor.valid_kwargs.__annotations__
    for key in overrides:
        require(key in known, f"backbone.processor.{key} is not a setting of this image processor")


def check_plain_text(tokenizer: Any, instruction: str) -> None:
    """A control token inside an instruction would be obeyed instead of read."""
    for token in tokenizer.all_special_tokens:
        require(
            token not in instruction,
            f"the instruction {instruction!r} holds the backbone's control token {token}",
        )
