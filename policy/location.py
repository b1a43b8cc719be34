"""Finds a policy's folder, on disk or on the Hugging Face hub."""

import re
from os import PathLike
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError

from backbones.hub import MODEL_FILES
from octap.console import say
from octap.errors import OctapError, first_line, require

DESCRIPTION = "policy.json"
WEIGHTS = "model.safetensors"
CHECKSUMS = "checksums.json"
LINEAGE = "lineage.json"
ROLES = ("model", "text_model")  # each a subfolder, where the backbone was copied in
HUB = "hf://"
HUB_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(@.+)?", re.ASCII)


def locate(name: str | PathLike[str]) -> Path:
    """`name` is a folder, or as text a hub id: `[hf://]owner/name[@revision]`."""
    if isinstance(name, str) and name.startswith(HUB):
        return _download(name.removeprefix(HUB))
    if isinstance(name, str) and means_hub(name):
        say(f"There is no folder {name}, so it is read as a Hugging Face hub id.")
        return _download(name)
    folder = Path(name).expanduser()
    hint = f" If it is a hub id, write '{HUB}{name}'." if HUB_ID.fullmatch(str(name)) else ""
    require(
        folder.is_dir(),
        f"{folder.absolute()} is not a folder; a run keeps its {DESCRIPTION} in RUN/policy.{hint}",
    )
    return folder


def means_hub(name: str) -> bool:
    """Not where it could well be a mistyped path: inside a folder that is here, or RUN/policy."""
    found = HUB_ID.fullmatch(name)
    return found is not None and not Path(found[1]).exists() and found[2] != "policy"


def _download(name: str) -> Path:
    repository, _, revision = name.partition("@")
    files = [
        DESCRIPTION,
        WEIGHTS,
        CHECKSUMS,
        LINEAGE,
        *(f"{role}/{file}" for role in ROLES for file in MODEL_FILES),
    ]
    try:
        # The description comes first, so that no weights are fetched from what is not a policy.
        described = hf_hub_download(repository, DESCRIPTION, revision=revision or None)
        commit = Path(described).parent.name
        return Path(snapshot_download(repository, revision=commit, allow_patterns=files))
    except (OSError, HFValidationError) as error:
        reason = first_line(error.__cause__ or error)
        raise OctapError(
            f"'{name}' is not a folder, and no policy of that name could be downloaded ({reason})\n"
            "Check the name and the network, and run `hf auth login` if it is private."
        ) from error
