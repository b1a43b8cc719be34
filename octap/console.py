"""Messages and progress bars on standard error, and tables on standard output."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

LOG_EVERY = 30  # seconds between progress lines, where the output is a file

type Row = dict[str, Any]  # of a printed table

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_table(rows: Sequence[Mapping[str, Any]], form: str) -> None:
    """`form` is "table", or "json" for a list of objects and nothing else."""
    if form == "json":
        print(json.dumps(rows, indent=2))
        return
    table = Table(*(Column(name, overflow="fold") for name in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    output = Console(markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = 10_000  # in a pipe, a row is a line
    output.print(table)


def _cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "NO"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.1f}"
        case list():
            return " ".join(map(_cell, value))
    return str(value)


class Progress:
    def __init__(self, display: bars.Progress, what: str, total: int, done: int) -> None:
        self.display = display
        self.task = display.add_task(what, total=total, completed=done, note="")
        self.logged = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self.display.update(self.task, advance=count, note=note)
        if not console.is_terminal and time.monotonic() - self.logged > LOG_EVERY:
            self.logged, task = time.monotonic(), self.display.tasks[0]
            left = "?" if task.time_remaining is None else timedelta(seconds=task.time_remaining)
            say(f"{task.description} {task.completed}/{task.total}, {left} left {note}".rstrip())

    def track[T](self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance()


@contextmanager
def progress(what: str, total: int, done: int = 0) -> Iterator[Progress]:
    """A bar with the time left; in a log file, a line now and then."""
    display = bars.Progress(
        bars.TextColumn("{task.description:<10}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[note]}"),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=300,
        redirect_stdout=False,
        disable=not total,
    )
    with display:
        yield Progress(display, what, total, done)
