"""Notes in a run's folder of the commands that are working on it, or ended badly.

A run's own locks come only after its start-up, and tell nothing of why a process ended.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from experiments.runs.records import RECORDS
from experiments.runs.run import RUN_FILE
from experiments.runtime.files import is_locked
from octap.errors import OctapError, first_line
from octap.formats import read_json, write_json

ATTEMPTS = ".attempts"  # hidden, so that the folder still counts as empty
SEED = re.compile(r"(?:^|(?<=[,/]))seed=\d+(?=,|$)")  # in the name of a sweep's or a study's run


@dataclass(frozen=True)
class Attempt:
    """Of one process. Each rank and shard has its own."""

    command: str
    began: float
    played: int  # the episodes that the run had by then
    failure: str | None = None
    ended: float | None = None  # without a failure, it was stopped; a killed one never says
    live: bool = False


def read_attempts(run: Path) -> list[Attempt]:
    attempts = []
    for note in (run / ATTEMPTS).glob("*.json"):
        live = is_locked(note.with_suffix(".lock"))  # first, or one that just ended seems killed
        with suppress(OctapError, TypeError):
            attempts.append(replace(Attempt(**read_json(note)), live=live))
    return attempts


def count_played(run: Path) -> int:
    """In all of its evaluations, less the errors, which are played again."""
    files = (file for depth in ("*", "*/*") for file in run.glob(f"eval/{depth}/{RECORDS}"))
    return sum(text.count(b"\n") - text.count(b'"error": ') for text in map(Path.read_bytes, files))


@contextmanager
def attempting(command: str, run: Path) -> Iterator[None]:
    """A command that succeeds leaves no note. One that cannot write its note runs all the same."""
    note, attempt, made = run / ATTEMPTS / f"{uuid4().hex}.json", None, []
    with ExitStack() as stack:
        with suppress(OSError):
            if _may_work_on(command, run):
                if not _is_awaited(run):
                    made = list(takewhile(lambda place: not place.exists(), (run, *run.parents)))
                _forget_ended(run)
                stack.callback(_tidy, note, made)
                stack.enter_context(FileLock(note.with_suffix(".lock")))
                write_json(note, asdict(new := Attempt(command, time.time(), count_played(run))))
                attempt = new
        try:
            yield
        except BaseException as error:
            with suppress(OSError):
                if attempt and not _is_awaited(run):  # it could not start, and leaves nothing
                    note.unlink()
                elif attempt:
                    ended = replace(attempt, failure=_reason(error), ended=time.time())
                    write_json(note, asdict(ended))
            raise
        with suppress(OSError):
            note.unlink()


def _may_work_on(command: str, run: Path) -> bool:
    """A command that is bound to be turned away says nothing about the run."""
    if command == "eval":
        return (run / RUN_FILE).exists() and (run / "policy").exists()
    ours = (run / RUN_FILE).exists() or not any(run.glob("[!.]*"))
    return ours and not (run / "policy").exists() and not is_locked(run / ".lock")


def _is_awaited(run: Path) -> bool:
    """Whether it has begun, or belongs to a sweep, a study or a launcher."""
    return bool(SEED.search(run.name)) or (run / RUN_FILE).exists() or (run / ".logs").exists()


def _reason(error: BaseException) -> str | None:
    if isinstance(error, KeyboardInterrupt):
        return None
    name = "" if isinstance(error, OctapError | OSError) else f"{type(error).__name__}: "
    return os.fsencode(name + first_line(error)).decode(errors="replace")


def _forget_ended(run: Path) -> None:
    for note in (run / ATTEMPTS).glob("*.json"):
        if not is_locked(note.with_suffix(".lock")):
            note.unlink(missing_ok=True)
            note.with_suffix(".lock").unlink(missing_ok=True)


def _tidy(note: Path, made: list[Path]) -> None:
    with suppress(OSError):  # at the first folder that is not empty
        note.with_suffix(".lock").unlink(missing_ok=True)
        for folder in (note.parent, *made):
            folder.rmdir()
