"""Tokenizers: their ids as the checkpoint declares them, text kept as text, and answers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AddedToken, GenerationConfig, Qwen2Tokenizer

from backbones.base import Answer
from backbones.pretrained import reading
from octap.errors import require
from octap.formats import read_json


def with_declared_ids(tokenizer: Any, folder: Path) -> Any:
    """The tokenizer, or a rebuilt one if its added tokens are not where its files put them.

    Rex-Omni's coordinates take over the last thousand ordinary ids. transformers appends them
    instead, which shifts every added token past the end of the embedding.
    """
    settings = folder / "tokenizer_config.json"
    listed = read_json(settings).get("added_tokens_decoder", {}) if settings.exists() else {}
    declared = {int(number): AddedToken(**token) for number, token in listed.items()}
    if _misplaced(tokenizer, declared) and isinstance(tokenizer, Qwen2Tokenizer):
        tokenizer = _rebuild(tokenizer, declared, folder)
    wrong = _misplaced(tokenizer, declared)
    require(not wrong, f"the tokenizer in {folder} does not give {wrong[:3]} their declared ids")
    return tokenizer


class PlainText:
    """Refuses an instruction with a control token in it, which would be obeyed instead of read."""

    def __init__(self, tokenizer: Any) -> None:
        added = tokenizer.added_tokens_decoder.values()
        self.controls = {*tokenizer.all_special_tokens, *(t.content for t in added if t.special)}

    def check(self, instructions: Iterable[str]) -> None:
        for text in set(instructions):
            found = sorted(token for token in self.controls if token in text)
            require(
                not found, f"the instruction {text!r} holds the control token {' '.join(found)}"
            )


def generate(model: Any, tokenizer: Any, inputs: dict[str, Tensor], max_tokens: int) -> Answer:
    """Greedy decoding with a key-value cache, whatever the checkpoint's own defaults."""
    own = model.generation_config.eos_token_id
    ends = sorted({tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])} - {None})
    model.generation_config = GenerationConfig(
        do_sample=False, use_cache=True, eos_token_id=ends, pad_token_id=tokenizer.pad_token_id
    )
    inputs = {name: value.to(model.device) for name, value in inputs.items()}
    prompt = inputs["input_ids"].shape[1] if "input_ids" in inputs else 0
    ids = model.generate(**inputs, max_new_tokens=max_tokens)[0, prompt:].tolist()
    finished = ids[-1] in ends
    text = tokenizer.decode(
        ids[:-1] if finished else ids, skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
    return Answer(text, finished)


def _misplaced(tokenizer: Any, declared: dict[int, AddedToken]) -> list[str]:
    vocabulary = tokenizer.get_vocab()
    return [t.content for number, t in declared.items() if vocabulary.get(t.content) != number]


def _rebuild(loaded: Any, declared: dict[int, AddedToken], folder: Path) -> Qwen2Tokenizer:
    vocabulary = {t: i for t, i in read_json(folder / "vocab.json").items() if i not in declared}
    with reading(folder):
        lines = (folder / "merges.txt").read_text(encoding="utf-8").splitlines()
    pairs = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    merges: Any = [pair for pair in pairs if {*pair, "".join(pair)} <= vocabulary.keys()]
    tokenizer = Qwen2Tokenizer(
        vocab=vocabulary | {token.content: number for number, token in declared.items()},
        merges=merges,
        eos_token=loaded.eos_token,
        pad_token=loaded.pad_token,
        chat_template=loaded.chat_template,
    )
    tokenizer.add_tokens(list(declared.values()))
    return tokenizer
