"""Signals that ask a run to stop, held until it can do so without loss."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType

REQUEUE = signal.SIGUSR2  # what submitit asks Slurm to send before a job's time is up
STOPS = (signal.SIGINT, signal.SIGTERM, REQUEUE)
TETHERED = "OCTAP_TETHERED"  # set by a launcher that holds the other end of standard input


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def holding(
    received: list[int] | None = None, then: Callable[[], None] = lambda: None
) -> Iterator[list[int]]:
    """The signals received so far. A second Ctrl-C interrupts as usual."""
    received = [] if received is None else received

    def note(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        then()

    with _handling(STOPS, note):
        yield received


def interrupted_by_sigterm() -> AbstractContextManager[None]:
    def stop(number: int, _frame: FrameType | None) -> None:
        raise Stopped(number)

    return _handling([signal.SIGTERM], stop)


def ignore_stops(_worker: int) -> None:
    """For loaders: Slurm signals every process, and the update in hand still needs its data."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)


def stop_with_launcher() -> None:
    """Even if that is killed outright."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(TETHERED, None):
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _handling(
    numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
