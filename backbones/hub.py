"""Finds a pretrained model's files, in a folder or on the Hugging Face hub."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils.tqdm import tqdm

from backbones.config import Source
from octap.errors import OctapError

# No pickled weights and no code: loading a model must not run anything that it supplies.
KINDS = ("*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors", "diffusion*.safetensors")
FOLDERS = ("", "transformer/", "vae/", "text_encoder/", "tokenizer/")
MODEL_FILES = [folder + kind for folder in FOLDERS for kind in KINDS]


class _WhenSlow(tqdm):
    """A download's bar, which stays away when the files are already there."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 2})


def is_local(source: Source) -> bool:
    """A hub id pinned to a commit stays one, even beside a folder that has the same name."""
    pinned = re.fullmatch("[0-9a-f]{40}", source.revision or "")
    return Path(source.path).expanduser().is_dir() and (not pinned or source.path[0] in "/.~")


def locate(source: Source, weights: bool = True) -> Path:
    """The folder with the model's files, downloaded if need be, with or without its weights.

    Pins `source` to what was found: a hub id to its commit, a folder to its absolute path.
    """
    if is_local(source):
        source.path, source.revision = str(Path(source.path).expanduser().resolve()), None
        return Path(source.path)
    try:
        folder = snapshot_download(
            source.path,
            revision=source.revision,
            allow_patterns=MODEL_FILES,
            ignore_patterns=None if weights else "*.safetensors",
            tqdm_class=_WhenSlow,
        )
    except GatedRepoError as error:
        raise OctapError(
            f"{source.path} is gated. Accept its licence at https://huggingface.co/{source.path}, "
            "then run `hf auth login`."
        ) from error
    except (OSError, HFValidationError) as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OctapError(
            f"there is no folder {Path(source.path).expanduser().absolute()}, and "
            f"'{source.path}' could not be downloaded ({reason})\n"
            "Check the name and the network, run `hf auth login` if it is gated or private, or "
            "name a copy with backbone.model.path=FOLDER."
        ) from error
    source.revision = Path(folder).name
    return Path(folder)


def model_files(source: Source) -> list[Path]:
    folder = locate(source)
    return sorted(file for pattern in MODEL_FILES for file in folder.glob(pattern))
