"""Tells the user when a backbone's tokenizer loses what the instructions say."""

from backbones.base import Backbone
from experiments.data.dataset import Samples
from octap.console import say

MOST = 2000  # samples that are looked at, of each kind


def check_tokenizer(backbone: Backbone, samples: Samples) -> None:
    tokenizer = getattr(backbone.prepare, "tokenizer", None)
    if tokenizer is None or (unknown := tokenizer.unk_token_id) is None:
        return
    starts = samples.firsts[:: len(samples.firsts) // MOST + 1].tolist()
    within = range(0, len(samples), len(samples) // MOST + 1)
    seen: dict[tuple[int, ...], str] = {}
    for text in dict.fromkeys(samples.instructions([*starts, *within])):
        ids = tuple(tokenizer.encode(text, add_special_tokens=False))
        twin = seen.setdefault(ids, text)
        if unknown in ids and twin != text:
            fault = f"makes the same tokens of {twin!r} and {text!r}"
        elif 2 * ids.count(unknown) >= len(ids):
            fault = f"does not know most of {text!r}"
        else:
            continue
        option = "backbone.text_model.path" if backbone.config.text_model else "backbone"
        say(
            f"The tokenizer {fault}, so the policy cannot follow such instructions. Choose a "
            f"model that reads their language with {option}=."
        )
        return
