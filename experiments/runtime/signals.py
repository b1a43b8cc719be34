"""Signals that ask a run to stop, held until it can do so without loss."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from traceback import walk_stack
from types import FrameType

REQUEUE = signal.SIGUSR2  # what submitit asks Slurm to send before a job's time is up
STOPS = (signal.SIGINT, signal.SIGTERM, REQUEUE)
TETHERED = "OCTAP_TETHERED"  # set by a launcher that holds the other end of standard input
STOPPED = "octap: stopped. Run the same command to carry on."
IMPORTING = "<frozen importlib._bootstrap>"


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


def ending_at_once_in_imports() -> AbstractContextManager[None]:
    """Libraries swallow a Ctrl-C that reaches them as they load, and are then half made.

    Whatever Octap writes survives a kill, so nothing is lost by not unwinding.
    """

    def stop(number: int, frame: FrameType | None) -> None:
        if any(each.f_code.co_filename == IMPORTING for each, _ in walk_stack(frame)):
            print(STOPPED, file=sys.stderr, flush=True)
            os._exit(128 + number)
        raise KeyboardInterrupt

    ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN  # as in a script's background job
    return _handling([] if ignored else [signal.SIGINT], stop)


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
        # Only the main thread may handle signals.
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
