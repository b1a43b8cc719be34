"""Finds a pretrained model's files, in a folder or on the Hugging Face hub."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path, constants, snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils.tqdm import tqdm
from xxhash import xxh3_64_hexdigest

from backbones.config import Source
from octap.errors import OctapError, first_line, naming, require
from octap.formats import read_json

# No pickled weights and no code: loading a model must not run anything that it supplies.
KINDS = ("*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors", "diffusion*.safetensors")
FOLDERS = ("", "transformer/", "vae/", "text_encoder/", "tokenizer/")
ADAPTER = ("adapter_config.json", "adapter_model.safetensors")  # PEFT's
MODEL_FILES = [folder + kind for folder in FOLDERS for kind in KINDS]
MODEL_FILES += [f"adapter/{name}" for name in ADAPTER]

# Mirrors are often given years to answer, which overflows the timer of the hub's HTTP client.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)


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
    folder = Path(source.path) if is_local(source) else _download(source, weights)
    if (folder / ADAPTER[0]).exists():
        folder = _with_base(folder, weights)
        source.path, source.revision = str(folder), None
    return folder


def _with_base(adapter: Path, weights: bool) -> Path:
    """One folder of links to an adapter's files and its base's, which is then like any model's."""
    require(not weights or (adapter / ADAPTER[1]).exists(), f"{adapter} has no {ADAPTER[1]}")
    folders, settings = [adapter], read_json(adapter / ADAPTER[0])
    if not any(adapter.glob("model*.safetensors")):
        base = Source(str(settings.get("base_model_name_or_path")), settings.get("revision"))
        with naming(f"the base model of the adapter in {adapter}"):
            folders.insert(0, locate(base, weights))
        require(not (folders[0] / "adapter").exists(), f"the base of {adapter} is an adapter too")
    files = {f.relative_to(top).as_posix(): f for top in folders for f in _listed(top)}
    del files[ADAPTER[0]]  # or transformers would load it, and check no weights of the base
    files |= {f"adapter/{name}": adapter / name for name in ADAPTER if (adapter / name).exists()}
    joined = cached_assets_path("octap", "adapters", xxh3_64_hexdigest(repr(files).encode()))
    for name, file in files.items():
        (joined / name).parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (joined / name).symlink_to(file)
    return joined


def _download(source: Source, weights: bool) -> Path:
    try:
        folder = snapshot_download(
            source.path,
            revision=source.revision,
            allow_patterns=[*MODEL_FILES, ADAPTER[1]],
            ignore_patterns=None if weights else "*.safetensors",
            tqdm_class=_WhenSlow,
        )
    except GatedRepoError as error:
        raise OctapError(
            f"{source.path} is gated. Accept its licence at https://huggingface.co/{source.path}, "
            "then run `hf auth login`."
        ) from error
    except (OSError, HFValidationError) as error:
        reason = first_line(error.__cause__ or error)
        raise OctapError(
            f"there is no folder {Path(source.path).expanduser().absolute()}, and "
            f"'{source.path}' could not be downloaded ({reason})\n"
            "Check the name and the network, run `hf auth login` if it is gated or private, or "
            "name a copy with backbone.model.path=FOLDER."
        ) from error
    source.revision = Path(folder).name
    return Path(folder)


def model_files(source: Source) -> list[Path]:
    return _listed(locate(source))


def _listed(folder: Path) -> list[Path]:
    return sorted(file for pattern in MODEL_FILES for file in folder.glob(pattern))
