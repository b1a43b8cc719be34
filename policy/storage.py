"""A policy's folder: JSON and safetensors, so that opening one never runs code from it."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

from torch import Tensor

from backbones import hub
from backbones.config import BackboneConfig, Source
from backbones.tensor_files import read_tensors
from octap.errors import naming, require
from octap.fields import from_stored, to_stored
from octap.formats import digest, digest_file, read_json, read_versioned
from policy.card import write_card
from policy.config import HeadConfig
from policy.embodiments import Embodiment, build_embodiment
from policy.lerobot_settings import TYPE, lerobot_settings
from policy.location import CHECKSUMS, DESCRIPTION, ROLES

FORMAT_VERSION = 1


def write_description(
    folder: Path, backbone: BackboneConfig, head: HeadConfig, embodiment: Embodiment
) -> None:
    """Names hub models by id and commit. A model from a folder is copied in, as it may move."""
    described, checksums = to_stored(backbone), {}
    for role, source in backbone.sources().items():
        if hub.is_local(source):
            for file in hub.model_files(source):
                copy = folder / role / file.relative_to(source.path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                if file.suffix != ".json":  # which a user may edit, and zeros would break
                    checksums[copy.relative_to(folder).as_posix()] = digest_file(file)
            described[role] = {"bundled": True}
    content = {
        "format_version": FORMAT_VERSION,
        "backbone": described,
        "head": to_stored(head),
        "embodiment": embodiment.describe(),
    }
    for_lerobot = {"type": TYPE} | lerobot_settings(head, embodiment)
    files = {DESCRIPTION: content, "config.json": for_lerobot} | (
        {CHECKSUMS: checksums} if checksums else {}
    )
    for name, data in files.items():
        (folder / name).write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
    write_card(folder, backbone, content)


def read_description(folder: Path) -> tuple[BackboneConfig, HeadConfig, Embodiment]:
    path = folder / DESCRIPTION
    require(path.is_file(), f"{folder} has no {DESCRIPTION}; a run keeps its policy in RUN/policy")
    content = read_versioned(path, FORMAT_VERSION)
    with naming(f"{path} is damaged", (KeyError, TypeError, AttributeError)):
        backbone = content["backbone"]
        for role in ROLES:
            if source := backbone[role]:
                bundled = source.get("bundled")
                backbone[role] = Source(str(folder / role)) if bundled else Source(**source)
        embodiment = build_embodiment(content["embodiment"])
        return (
            from_stored(BackboneConfig, backbone),
            from_stored(HeadConfig, content["head"]),
            embodiment,
        )


def require_intact(folder: Path, backbone: BackboneConfig) -> None:
    """A backbone that was copied in has no checksums of its own."""
    sources = list(deepcopy(backbone).sources().values())
    if (folder / CHECKSUMS).exists():
        for name, stated in read_json(folder / CHECKSUMS).items():
            intact = (folder / name).is_file() and digest_file(folder / name) == stated
            require(intact, f"{folder / name} is damaged or missing")
    elif folder.name == "policy" and (run := folder.with_name("run.json")).exists():
        # Up to 0.3.0, only its run knew them.
        stated = read_json(run).get("contents", {}).get("backbone")
        if stated and any(map(hub.is_local, sources)):
            found = digest([digest_file(f) for source in sources for f in hub.model_files(source)])
            require(found == stated, f"the backbone in {folder} is damaged, or was changed")


def read_weights(path: Path, like: dict[str, Tensor]) -> dict[str, Tensor]:
    stored = read_tensors(path)
    found, wanted = ({(name, x.shape) for name, x in side.items()} for side in (stored, like))
    wrong = sorted({name for name, _ in found ^ wanted})
    require(not wrong, f"{path} does not fit this policy: see {', '.join(wrong[:3])}")
    return stored
