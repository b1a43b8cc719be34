"""A policy's folder: JSON and safetensors, so that opening one never runs code from it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from backbones import pretrained
from backbones.config import BackboneConfig, Source
from octap.errors import OctapError, require
from octap.formats import read_versioned
from policy.config import HeadConfig
from policy.embodiment import Embodiment, build_embodiment

FORMAT_VERSION = 1
DESCRIPTION = "policy.json"
WEIGHTS = "model.safetensors"


def write_description(
    folder: Path, backbone: BackboneConfig, head: HeadConfig, embodiment: Embodiment
) -> None:
    """Names hub models by id and commit. A model from a folder is copied in, as it may move."""
    described = asdict(backbone)
    for role, source in backbone.sources().items():
        if pretrained.is_local(source):
            (folder / role).mkdir()
            for file in pretrained.model_files(source):
                shutil.copyfile(file, folder / role / file.name)
            described[role] = {"bundled": True}
    content = {
        "format_version": FORMAT_VERSION,
        "backbone": described,
        "head": asdict(head),
        "embodiment": embodiment.describe(),
    }
    (folder / DESCRIPTION).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_description(folder: Path) -> tuple[BackboneConfig, HeadConfig, Embodiment]:
    path = folder / DESCRIPTION
    require(path.is_file(), f"{folder} has no {DESCRIPTION}; a run keeps its policy in RUN/policy")
    content = read_versioned(path, FORMAT_VERSION)
    try:
        backbone = content["backbone"]
        for role in ("model", "text_model"):
            if source := backbone[role]:
                bundled = source.get("bundled")
                backbone[role] = Source(str(folder / role)) if bundled else Source(**source)
        embodiment = build_embodiment(content["embodiment"])
        return BackboneConfig(**backbone), HeadConfig(**content["head"]), embodiment
    except (KeyError, TypeError) as error:
        raise OctapError(f"{path} is damaged: {error!r}") from error


def own_weights(policy: nn.Module) -> dict[str, Tensor]:
    """All but the backbone's untrained tensors, which its pretrained files already hold."""
    trained = {name for name, value in policy.named_parameters() if value.requires_grad}
    state = policy.state_dict()
    return {k: v for k, v in state.items() if k in trained or not k.startswith("backbone.")}


def save_weights(policy: nn.Module, path: Path) -> None:
    save_file(own_weights(policy), path)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise OctapError(f"{path} is missing or damaged: {error}") from error


def load_weights(policy: nn.Module, path: Path) -> None:
    stored = read_tensors(path)
    expected = {(name, value.shape) for name, value in own_weights(policy).items()}
    wrong = sorted({name for name, _ in expected ^ {(k, v.shape) for k, v in stored.items()}})
    require(not wrong, f"{path} does not fit this policy: see {', '.join(wrong[:3])}")
    policy.load_state_dict(stored, strict=False)
