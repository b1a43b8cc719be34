"""Checks a name that the user typed against those that there are."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from octap.errors import OctapError, require


def require_known(what: str, name: str, known: Iterable[str], advice: str = "") -> None:
    """`advice` follows the choices, for a name that is not just mistyped."""
    known = list(known)
    if name not in known:
        # A key typed without its section (`updates`) is nearest to the one that ends with it.
        near = [k for k in known if k.endswith(f".{name}")] or get_close_matches(name, known, n=1)
        hint = f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(known)}{advice}"
        raise OctapError(f"unknown {what} '{name}'; {hint}")


def chosen(what: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names` in their standard order, so that two spellings of one choice are one setting."""
    require(names, f"name at least one {what}")
    for name in names:
        require_known(what, name, known)
    return [name for name in known if name in names]
