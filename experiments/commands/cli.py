"""The `octap` command. Heavy libraries are imported only once the options have been checked."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.config.commands import COMMANDS
from experiments.runtime.signals import (
    STOPPED,
    Stopped,
    ending_at_once_in_imports,
    stop_with_launcher,
)
from octap import __version__
from octap.errors import OctapError, require, require_known

if TYPE_CHECKING:
    from experiments.config.options import Job, Options


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    stop_with_launcher()
    try:
        with ending_at_once_in_imports():
            _dispatch(argv)
    except (OctapError, OSError) as error:
        print(f"octap: {error}", file=sys.stderr)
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
    if line.command is None:
        print("usage: octap COMMAND [key=value ...]\n")
        print(*(f"  {name:11}{each.does}" for name, each in COMMANDS.items()), sep="\n")
        print("\n`octap COMMAND --help` lists a command's options.")
        return

    from experiments.config.options import Options

    require_known("command", line.command, COMMANDS)
    options = Options(line.command, line.config_dir) if COMMANDS[line.command].schema else None
    if line.help:
        _print_help(line.command, options)
    elif options:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # we check loading ourselves
        if line.command in ("study", "plan"):
            _study(options, line.arguments, line.config_dir)
        else:
            from experiments.launch.sweep import sweep

            sweep(options, line.arguments, line.multirun, _run)
    else:
        _report(line.arguments)


def _study(options: "Options", arguments: list[str], config_dir: Path | None) -> None:
    own = [text for text in arguments if text.partition("=")[0] in options.types]
    [job] = options.jobs(own)
    from experiments.study.design import Design

    design = Design(job.config, [text for text in arguments if text not in own], config_dir)
    if options.command == "plan":
        from experiments.study.plan import plan

        plan(design, job.config)
    else:
        from experiments.study.run import run_study

        run_study(design)


def _report(arguments: list[str]) -> None:
    references = [text for text in arguments if text.startswith("reference=")]
    folders = [text for text in arguments if text not in references]
    require(
        len(folders) == 1 and len(references) < 2, f"usage: octap report {COMMANDS['report'].usage}"
    )
    from experiments.report.page import report

    typed = folders[0] if Path(folders[0]).is_dir() else folders[0].removeprefix("run=")
    report(Path(typed).expanduser(), *(text.partition("=")[2] for text in references))


def _run(options: "Options", job: "Job") -> None:
    command = options.command
    if command == "collect":
        from experiments.data.collect import collect

        collect(job.config)
    elif command == "train":
        from experiments.training.train import train

        train(job.config, job.changes)
    elif command == "eval":
        from experiments.evaluation.evaluate import evaluate

        evaluate(job.config, job.changes)
    elif command == "inspect":
        from experiments.commands.inspect_data import inspect_data

        inspect_data(job.config)
    elif command == "serve":
        from experiments.deploy.server import serve

        serve(job.config)
    elif command == "bench":
        from experiments.bench.table import bench

        bench(job.config)
    elif command == "backbones":
        from experiments.commands.list_backbones import list_backbones

        list_backbones(job.config, *options.files.theirs)
    elif command == "doctor" and job.config.gpu:
        from experiments.commands.gpu_report import check_gpu

        check_gpu(job.config, options)
    elif command == "doctor":
        from experiments.commands.doctor import doctor

        doctor(job.config, options.files)
    elif command == "ground":
        from experiments.commands.ground import ground

        ground(job.config)
    else:
        from experiments.commands.demo import demo

        demo(job.config, job.changes)


def _print_help(command: str, options: "Options | None") -> None:
    example, does = COMMANDS[command].usage, COMMANDS[command].does
    print(f"usage: octap {command} {example}\n\n{does[0].upper()}{does[1:]}.")
    if options is None:
        return
    print("\n  -m                sweep over comma-separated values")
    print("  --config-dir DIR  look for your own group files, such as DIR/backbone/mine.yaml\n")
    if command in ("study", "plan"):
        studies = options.files.named("study")
        print(f"  study={'|'.join(studies)}\n  Options of collect, train and eval go to every run.")
    if command in ("train", "eval", "study", "plan"):
        print("  hydra/launcher=basic|joblib|submitit_slurm, with its hydra.launcher.* options")
        print("  processes=N  to spread each run over N of this machine's GPUs")
    print(*(f"  {group}={'|'.join(names)}" for group, names in options.groups.items()), sep="\n")
    shown = (defaults := options.defaults()).get("backbone.name")
    print(f"\nOptions, with their defaults{f' for backbone={shown}' if shown else ''}:")
    for key, value in defaults.items():
        print(f"  {key}={'null' if value is None else value}")
