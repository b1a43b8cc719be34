"""The one error that every package raises for a mistake that the user can mend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class OctapError(Exception):
    """Bad input or a missing prerequisite. The command line prints it without a traceback."""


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


def require_choices(section: str, config: object, choices: dict[str, tuple[str, ...]]) -> None:
    for key, names in choices.items():
        require(getattr(config, key) in names, f"{section}{key} must be one of {', '.join(names)}")
