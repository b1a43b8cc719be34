"""The embodiments, by kind."""

from collections.abc import Mapping
from typing import Any

from octap.errors import require
from octap.fields import from_stored
from policy.embodiments.aloha import Aloha
from policy.embodiments.base import Embodiment
from policy.embodiments.direct import Direct, Resized
from policy.embodiments.gr1 import Gr1

__all__ = ["Embodiment", "build_embodiment"]

KINDS: dict[str, type[Embodiment]] = {kind.kind: kind for kind in (Direct, Resized, Aloha, Gr1)}


def build_embodiment(description: Mapping[str, Any]) -> Embodiment:
    fields = dict(description)
    kind = fields.pop("kind")
    require(kind in KINDS, f"unknown embodiment '{kind}'; known: {', '.join(KINDS)}")
    embodiment: Embodiment = from_stored(KINDS[kind], fields)
    return embodiment
