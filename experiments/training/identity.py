"""What a run knows its dataset by: a digest, or a stamp until the digest is ready."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from experiments.config.commands import TrainCommand
from experiments.data.contents import UNREAD, Contents, Digests
from experiments.runs.run import RUN_FILE, Run
from experiments.runtime.distributed import Ranks
from octap.errors import OctapError, require

# A run of fewer updates is a trial, and keeps the stamp. The settings alone decide that, so that
# the seeds of one recipe always end with the same kind of identity, and pool.
TRIAL = 100


def first_digest(contents: Contents, command: TrainCommand) -> str:
    """For a new run."""
    if contents.large:
        trial = command.train.updates < TRIAL
        if not _has_hashed_twin(command) if trial else contents.unread:
            return contents.stamp
    return _poolable(contents.digests(), Path(command.out))


@contextmanager
def reading_on(contents: Contents, command: TrainCommand, ranks: Ranks) -> Iterator[None]:
    """Around training. Hashes the dataset meanwhile, and puts the digest in the stamp's place."""
    out, stop = Path(command.out), Event()
    wanted = ranks.is_main and command.train.updates >= TRIAL
    wanted = wanted and Run.read(out).contents["data.root"].endswith(UNREAD)

    def unless_stopped() -> None:
        if stop.is_set():
            raise CancelledError

    def read() -> None:
        with suppress(CancelledError, OctapError, OSError):  # `finish` meets a lasting fault again
            digests = contents.read(1, unless_stopped)
            unless_stopped()
            _settle(out, contents, digests)

    def finish() -> None:
        if wanted:
            thread.join()
            _settle(out, contents, contents.digests())
        for files in contents.folders:
            files.require_untouched()

    thread = Thread(target=read, daemon=True)
    if wanted:
        thread.start()
    try:
        yield
    finally:
        stop.set()
    ranks.on_main(finish)


def _settle(out: Path, contents: Contents, digests: Digests) -> None:
    run, digest = Run.read(out), _poolable(digests, out)
    known = run.contents["data.root"]
    require(known in (contents.stamp, *digests), f"{out / RUN_FILE} changed during the run")
    run.contents["data.root"] = digest
    run.variant = run.variant.replace(f"data={known[:8]}", f"data={digest[:8]}")
    run.write(out)


def _poolable(digests: Digests, out: Path) -> str:
    """Runs from before 0.3.0 know a dataset by its exact bytes, and their new seeds must too."""
    if digests.exact != digests.saved:
        for run in _neighbours(out):
            if run.contents.get("data.root") == digests.exact:
                return digests.exact
    return digests.saved


def _has_hashed_twin(command: TrainCommand) -> bool:
    """Up to 0.3.0 a trial had a digest too."""
    own = str(Path(command.data.root).resolve()), command.train.updates
    return any(
        (run.data_root, run.settings.get("train.updates")) == own
        and not run.contents["data.root"].endswith(UNREAD)
        for run in _neighbours(Path(command.out))
    )


def _neighbours(out: Path) -> Iterator[Run]:
    """The runs of its study or sweep."""
    for file in out.absolute().parent.parent.glob(f"*/*/{RUN_FILE}"):
        with suppress(OSError, OctapError):
            yield Run.read(file.parent)
