"""The one error that every package raises for a mistake that the user can mend."""

import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from math import inf


class OctapError(Exception):
    """Bad input or a missing prerequisite. The command line prints it without a traceback."""


def explain(error: BaseException) -> str:
    """What a user is told of an error. With OCTAP_DEBUG=1, its traceback is printed first."""
    if os.environ.get("OCTAP_DEBUG", "0") not in ("", "0"):
        traceback.print_exception(error)
    return str(error) if isinstance(error, OctapError | OSError) else repr(error)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def require(condition: object, message: str) -> None:
    if not condition:
        raise OctapError(message)


@contextmanager
def naming(what: str, faults: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Says what an error is about. `faults` are what a library raises for a bad file."""
    try:
        yield
    except OctapError as error:
        raise OctapError(f"{what}: {error}") from error
    except faults as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).strip()
        raise OctapError(f"{what}: {reason}") from error


def require_extra(package: str, extra: str, purpose: str) -> None:
    from importlib.metadata import distributions  # slow to import, and seldom needed

    installed = any(distributions(name=package))
    require(installed, f"{purpose} needs Octap's '{extra}' extra: pip install '.[{extra}]'")


def require_no_failures(failures: Mapping[str, str], total: int) -> None:
    """`failures` has the reason for each of the runs that failed."""
    listed = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
    several = f"{len(failures)} of {total} runs failed. The same command tries them again.{listed}"
    require(not failures, several if total > 1 else "".join(failures.values()))


def require_text(text: str, what: str) -> None:
    """No file can hold half of a surrogate pair, as a cut emoji or a stray byte leaves."""
    require(not re.search(r"[\ud800-\udfff]", text), f"{what} is not valid Unicode")


def require_at_least(section: str, config: object, **least: float) -> None:
    for name, bound in least.items():
        value = getattr(config, name)
        require(value is None or bound <= value < inf, f"{section}{name} must be at least {bound}")


def require_at_most(section: str, config: object, **most: int) -> None:
    for name, bound in most.items():
        require((getattr(config, name) or 0) <= bound, f"{section}{name} may be {bound:,} at most")


def require_choices(section: str, config: object, choices: dict[str, tuple[str, ...]]) -> None:
    for key, names in choices.items():
        require(getattr(config, key) in names, f"{section}{key} must be one of {', '.join(names)}")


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
