"""Loads pretrained files strictly: a tensor that does not fit is an error, never left random."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoConfig
from transformers.utils.logging import set_tqdm_hook

from octap.errors import OctapError, first_line, require
from octap.formats import read_json


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turns what libraries raise for bad files or a missing package into one line."""
    their_hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"delay": 2}))
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError, SafetensorError) as error:
        raise OctapError(
            f"cannot load {folder}: {type(error).__name__}: {first_line(error)}"
        ) from error
    finally:
        set_tqdm_hook(their_hook)


def load_model(auto_class: Any, folder: Path, random: bool = False) -> Any:
    """A transformers model in its stored precision, or its architecture with random weights."""
    with reading(folder):
        if random:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            return auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)
        model, found = auto_class.from_pretrained(
            folder,
            dtype="auto",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, with the others
        )
    tied = getattr(model.config.get_text_config(), "tie_word_embeddings", False)
    if "lm_head.weight" in found["missing_keys"] and tied:
        # transformers reads this flag at the config's top level, and older files nest it.
        model.lm_head.weight = model.get_input_embeddings().weight
        found["missing_keys"].remove("lm_head.weight")
    _require_fit(folder, {f: found[f"{f}_keys"] for f in ("missing", "unexpected", "mismatched")})
    return _merged(model, folder / "adapter") if (folder / "adapter").is_dir() else model


def _merged(model: Any, adapter: Path) -> Any:
    from peft import (
        PeftConfig,
        get_peft_model,
        get_peft_model_state_dict,
        set_peft_model_state_dict,
    )

    with reading(adapter):
        config = PeftConfig.from_pretrained(str(adapter))
        config.task_type = None  # a task's wrapper would want that task's head
        tuned = get_peft_model(model.float(), config)  # bfloat16 would round small changes away
        stored = load_file(adapter / "adapter_model.safetensors")
        _require_like(get_peft_model_state_dict(tuned), stored, adapter)
        set_peft_model_state_dict(tuned, stored)
    return tuned.merge_and_unload()


def read_tensors(folder: Path, stem: str = "model") -> dict[str, Tensor]:
    """A safetensors checkpoint, whole or in shards, mapped into memory rather than read."""
    index, files = folder / f"{stem}.safetensors.index.json", {f"{stem}.safetensors"}
    with reading(folder):
        if index.exists():
            files = set(read_json(index)["weight_map"].values())
        shards = [load_file(folder / Path(file).name) for file in sorted(files)]
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def assign_tensors(model: nn.Module, tensors: Mapping[str, Tensor], folder: Path) -> None:
    """Gives a model built without weights exactly these tensors."""
    _require_like(model.state_dict(), tensors, folder)
    model.load_state_dict(tensors, assign=True)


def _require_like(
    wanted: Mapping[str, Tensor], tensors: Mapping[str, Tensor], folder: Path
) -> None:
    shared = wanted.keys() & tensors.keys()
    faults = {
        "missing": wanted.keys() - shared,
        "unexpected": tensors.keys() - shared,
        "mismatched": {name for name in shared if wanted[name].shape != tensors[name].shape},
    }
    _require_fit(folder, faults)


def load_processor(auto_class: Any, folder: Path) -> Any:
    with reading(folder):
        processor = auto_class.from_pretrained(folder, trust_remote_code=False)
    return processor


def check_overrides(overrides: Mapping[str, Any], known: Collection[str]) -> None:
    """transformers ignores a setting that it does not know."""
    for key in overrides:
        require(key in known, f"backbone.processor.{key} is not a setting of this image processor")


def _require_fit(folder: Path, faults: Mapping[str, Collection[Any]]) -> None:
    for fault, found in faults.items():
        names = sorted(map(str, found))
        require(not names, f"{folder} has {len(names)} {fault} tensors: {', '.join(names[:3])}")
