"""Stored JSON files, each of which carries the version of its format."""

import json
from pathlib import Path
from typing import Any

from octap.errors import OctapError, require


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8-sig"))
        readable = content.pop("format_version") <= newest
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise OctapError(f"{path} is damaged: {error!r}") from error
    require(readable, f"{path} was written by a newer Octap; upgrade to open it")
    return content
