"""The commands, for Python. `octap` exports them."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from experiments.config.arguments import to_arguments
from experiments.config.options import Job, Options
from experiments.config.settings import flatten
from experiments.launch.launcher import is_for_launcher
from experiments.launch.sweep import sweep
from octap.console import Row
from octap.errors import require

type Folder = str | PathLike[str]


@contextmanager
def _keeping_random() -> Iterator[None]:
    """Some libraries draw from Python's generator as they load."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@_keeping_random()
def train(
    out: Folder,
    options: Mapping[str, Any] | None = None,
    *,
    config_dir: Folder | None = None,
    **more: Any,
) -> Path:
    """`octap train`: trains one run in `out`, or resumes it. Returns its folder.

    `options` are the command's, by dotted key or nested. Those without a dot may be keywords.
    None leaves an option as it is.
    """
    from experiments.training.train import train

    _call("train", train, _arguments(options, more, out=out), config_dir)
    return Path(out).expanduser()


@_keeping_random()
def evaluate(
    run: Folder,
    options: Mapping[str, Any] | None = None,
    *,
    config_dir: Folder | None = None,
    **more: Any,
) -> list[Row]:
    """`octap eval`: scores a run, or all under a folder. Returns the rows of `format=json`."""
    from experiments.evaluation.evaluate import evaluate

    rows: list[Row] = []
    arguments = _arguments(options, more, run=run)
    own = [text for text in arguments if not is_for_launcher(text.partition("=")[0])]
    if own != arguments:  # other processes write the records, which are then read here
        _call("eval", lambda _: None, arguments, config_dir)
    _call("eval", lambda job: evaluate(job, rows), own, config_dir)
    return rows


def report(folder: Folder, reference: str | None = None) -> Path:
    """`octap report`: returns the folder that holds the page, its tables and its figures."""
    from experiments.report.page import report

    require(isinstance(folder, str | PathLike), "name one folder to report")
    return report(Path(folder).expanduser(), reference)


def _arguments(options: Any, keywords: dict[str, Any], **folder: Folder) -> list[str]:
    require(isinstance(options or {}, Mapping), "options must be a mapping of key to value")
    given = [flatten(each) for each in (options or {}, keywords, folder)]
    for key, count in Counter(chain(*given)).items():
        require(count == 1, f"{key} is given twice")
    return to_arguments({k: v for each in given for k, v in each.items() if v is not None})


def _call(
    command: str, work: Callable[[Job[Any]], None], arguments: list[str], config_dir: Folder | None
) -> None:
    import torch

    options = Options(command, Path(config_dir) if config_dir else None)
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        sweep(options, arguments, False, work)
