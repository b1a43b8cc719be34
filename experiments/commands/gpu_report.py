"""Runs the checks on each backbone, and keeps what they found in one JSON file."""

import gc
import platform
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from backbones import hardware
from experiments.commands.gpu_checks import Finding, Subject
from experiments.config.commands import DoctorCommand
from experiments.config.groups import GroupFiles
from experiments.data.synthetic import made_up_run
from experiments.runtime.digests import versions
from octap import __version__
from octap.console import Row, print_table, say
from octap.errors import OctapError, chosen, first_line, require
from octap.formats import write_json

FORMAT_VERSION = 1
ONE_OF_EACH_FAMILY = (
    "dinov2_small qwen3_vl_4b groundingpi locate_anything_3b wan22_ti2v_5b cosmos_predict25"
).split()
LIBRARIES = (
    "torch",
    "triton",
    "transformers",
    "diffusers",
    "accelerate",
    "peft",
    "huggingface-hub",
)
BATCH = 16  # in two micro-batches, or more where memory is short


def check_gpu(command: DoctorCommand, files: GroupFiles) -> None:
    names = ONE_OF_EACH_FAMILY
    if command.backbones is not None:
        names = chosen("backbone", command.backbones, list(files.named("backbone")))
    device, out = hardware.pick_device(command.device), Path(command.out)
    dtype = hardware.pick_dtype(command.precision, device)
    require(
        device.type == "cuda" or command.quick,
        "gpu=true needs a CUDA GPU; quick=true rehearses it at a tiny size on any device",
    )
    require(not out.is_dir(), f"out must name a file, and {out} is a folder")
    rows: list[Row] = []
    report = {
        "format_version": FORMAT_VERSION,
        "ok": False,  # until the last check has passed
        "seconds": 0.0,
        "size": "tiny" if command.quick else "full",
        "precision": hardware.precision_name(dtype),
        "device": _describe(device),
        "versions": {"octap": __version__, "python": platform.python_version()}
        | versions(*LIBRARIES),
        "checks": rows,
    }
    write_json(out, report)
    start = time.perf_counter()
    for name in names:
        for row in _rows(name, command, next(iter(files.theirs), None)):
            rows.append({"backbone": name} | row)
            say(f"{name}, {row['check']}: {'' if row['ok'] else 'FAILED: '}{row['detail']}")
            report["seconds"] = round(time.perf_counter() - start, 1)
            write_json(out, report)  # so that a crash keeps what was found
        gc.collect()
        torch.cuda.empty_cache()
    failed = [f"{row['backbone']} {row['check']}" for row in rows if not row["ok"]]
    write_json(out, report | {"ok": not failed})
    shown = ("backbone", "check", "ok", "detail")
    print_table([{key: row[key] for key in shown} for row in rows], command.format)
    say(f"Wrote {out}")
    require(not failed, f"failed: {'; '.join(failed)}")


def _describe(device: torch.device) -> dict[str, Any]:
    if device.type != "cuda":
        return {"name": "cpu"}
    torch.cuda.set_device(device.index or 0)  # the one that timers wait for and peaks are read on
    card = torch.cuda.get_device_properties(device)
    return {"name": card.name, "gb": round(card.total_memory / 1e9, 1), "cuda": torch.version.cuda}


def _rows(name: str, command: DoctorCommand, config_dir: Path | None) -> Iterator[Row]:
    batch = 4 if command.quick else BATCH
    settings = [f"backbone={name}", "backbone.mode=finetune", f"train.batch_size={batch}"]
    settings += [f"device={command.device}", f"train.precision={command.precision}"]
    subject = Subject(made_up_run(settings, batch, True, command.quick, config_dir))
    with subject.scratch:
        yield (built := _row(subject.build))
        if built["ok"]:
            yield from map(_row, subject.checks())


def _row(check: Callable[[], Finding]) -> Row:
    start, trace = time.perf_counter(), {}
    try:
        ok, detail, figures = check()
    except Exception as error:  # whatever a driver or a library raises is a finding
        ok, figures, trace = False, {}, {"traceback": traceback.format_exc()}
        detail = (
            first_line(error)
            if isinstance(error, OctapError)
            else f"{type(error).__name__}: {first_line(error)}"
        )
    seconds = round(time.perf_counter() - start, 1)
    return {
        "check": check.__name__,
        "ok": ok,
        "detail": detail,
        **figures,
        "seconds": seconds,
    } | trace
