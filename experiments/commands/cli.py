"""The `octap` command. Heavy libraries are imported only once the options have been checked."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from experiments.runtime.signals import (
    STOPPED,
    Stopped,
    ending_at_once_in_imports,
    stop_with_launcher,
)
from octap import __version__
from octap.errors import OctapError, explain, require, require_known

if TYPE_CHECKING:
    from experiments.config.options import Options

# The function in `experiments` that does each command. Most are given a `Job`.
HANDLERS = {
    "demo": "commands.demo:demo",
    "collect": "data.collect:collect",
    "train": "training.train:train",
    "eval": "evaluation.evaluate:print_scores",
    "plan": "study.plan:plan",
    "study": "study.run:run_study",
    "status": "study.status:status",
    "cache": "data.caches.listing:list_caches",
    "report": "report.page:report",
    "inspect": "commands.inspect_data:inspect_data",
    "serve": "deploy.server:serve",
    "bench": "bench.table:bench",
    "backbones": "commands.list_backbones:list_backbones",
    "doctor": "commands.doctor:doctor",
    "ground": "commands.ground:ground",
}


def main(argv: Sequence[str] | None = None) -> int:
    stop_with_launcher()
    try:
        with ending_at_once_in_imports():
            _dispatch(list(sys.argv[1:] if argv is None else argv))
    except (OctapError, OSError) as error:
        print(f"octap: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(STOPPED, file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)
    return 0


def _dispatch(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("octap", add_help=False, allow_abbrev=False)
    parser.add_argument("command", nargs="?")
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("--config-dir", type=Path)
    parser.add_argument("--version", action="store_true")
    line = parser.parse_intermixed_args(argv)
    if line.version:
        print(f"octap {__version__}")
        return
    if line.command is not None:
        require_known("command", line.command, HANDLERS)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # we check loading ourselves
    if line.help or line.command is None:
        from experiments.commands.help import print_help

        print_help(line.command, line.config_dir)
    elif line.command == "report":
        _report(line.arguments)
    else:
        from experiments.config.options import Options
        from experiments.launch.sweep import sweep

        options = Options(line.command, line.config_dir)
        if line.command in ("study", "plan"):
            _study(options, line.arguments)
        elif line.command == "status":
            _status(options, line.arguments)
        else:
            sweep(options, line.arguments, line.multirun, lambda job: _run(line.command, job))


def _run(command: str, *arguments: Any) -> None:
    with _noted(command, *arguments):  # from before the slow imports
        resolve_name(f"experiments.{HANDLERS[command]}")(*arguments)


def _noted(command: str, *arguments: Any) -> AbstractContextManager[None]:
    """So that `octap status` can tell how a run's command is going, or why it ended."""
    if command not in ("train", "eval"):
        return nullcontext()
    from experiments.runs.attempts import attempting

    config = arguments[0].config
    return attempting(command, Path(config.out if command == "train" else config.run))


def _status(options: "Options", arguments: list[str]) -> None:
    """The folder comes bare, and a run's has a `=` in its name."""
    bare = [text for text in arguments if "=" not in text or os.sep in text.partition("=")[0]]
    bare = bare or [text for text in arguments if Path(text).is_dir()]
    given = [f"run={text}" if text in bare else text for text in arguments]
    folders = [text for text in given if text.startswith("run=")]
    require(len(folders) == 1, "usage: octap status FOLDER [format=json]")
    _run("status", *options.jobs(given))


def _study(options: "Options", arguments: list[str]) -> None:
    """The options that are not the study's own go to all of its runs."""
    own = [text for text in arguments if text.partition("=")[0] in options.types]
    [job] = options.jobs(own)
    from experiments.study.design import Design

    _run(options.command, Design(job, [text for text in arguments if text not in own]))


def _report(arguments: list[str]) -> None:
    references = [text for text in arguments if text.startswith("reference=")]
    folders = [text for text in arguments if text not in references]
    require(
        len(folders) == 1 and len(references) < 2, "usage: octap report FOLDER [reference=BACKBONE]"
    )
    typed = folders[0] if Path(folders[0]).is_dir() else folders[0].removeprefix("run=")
    _run("report", Path(typed).expanduser(), *(text.partition("=")[2] for text in references))
