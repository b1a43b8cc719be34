"""`octap ground`: GroundingPI's boxes or points, drawn and as JSON."""

import unicodedata
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from backbones import grounding, hardware
from backbones.base import Answer
from backbones.registry import build_generative
from experiments.commands.drawing import draw, read_image
from experiments.config.commands import GroundCommand
from experiments.config.options import Job
from experiments.runtime.digests import digest
from octap.console import print_table, progress, say
from octap.errors import require
from octap.formats import staged, write_json

IMAGES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def ground(job: Job[GroundCommand]) -> None:
    command = job.config
    source, out = Path(command.image), Path(command.out)
    require(
        command.backbone.family == "groundingpi", "only the groundingpi family speaks this protocol"
    )
    require(source.exists(), f"there is no file or folder {source}")
    require(source.resolve() != out.resolve(), "out= must not be the folder of images itself")
    files = [source]
    if source.is_dir():
        files = sorted(file for file in source.glob("[!.]*") if file.suffix.lower() in IMAGES)
    require(files, f"{source} holds no images")
    question = grounding.prompt(command.task, _labels(command))
    device = hardware.pick_device(command.device)
    dtype = hardware.pick_dtype(command.precision, device)
    out.mkdir(parents=True, exist_ok=True)
    vlm = hardware.place(build_generative(command.backbone), device, dtype)

    def ask(image: np.ndarray) -> Answer:
        with torch.inference_mode(), hardware.autocast(device, dtype):
            answer = vlm.answer(image, question, command.max_tokens)
        return answer

    results = []
    with progress("Grounding", len(files)) as bar:
        for file in bar.track(files):
            # Another question, model or folder gives another name, so earlier answers stay.
            asked = [question, asdict(vlm.config), command.max_tokens, str(file.resolve())]
            name = f"{file.name}.{digest(asked)[:6]}"
            (out / f"{name}.png").unlink(missing_ok=True)
            result: dict[str, Any] = {
                "image": str(file),
                "model": asdict(vlm.config.model),
                "prompt": question,
                "raw": None,
                "entries": [],
                "drawing": None,
            }
            results.append(result | _ground_one(file, command.task, ask, out / f"{name}.png"))
            write_json(out / f"{name}.json", results[-1])
    print_table(results if command.format == "json" else list(map(_brief, results)), command.format)
    say(f"Drawings and answers are in {out}")
    failed = sum(result["error"] is not None for result in results)
    require(not failed, f"{failed} of {len(files)} images got no valid answer")


def _labels(command: GroundCommand) -> list[str]:
    query = unicodedata.normalize("NFC", command.query)
    parts = query.split(",") if grounding.TASKS[command.task].takes == "categories" else [query]
    return [part.strip() for part in parts if part.strip()]


def _ground_one(
    file: Path, task: str, ask: Callable[[np.ndarray], Answer], drawing: Path
) -> dict[str, Any]:
    try:
        image = read_image(file)
    except (OSError, Image.DecompressionBombError) as error:
        return {"error": f"cannot read the image: {error}"}
    raw, finished = ask(np.array(image))
    if not finished:  # its first entries may parse, but they are not the whole answer
        return {"raw": raw, "error": "the answer was cut off; raise max_tokens"}
    try:
        parsed = grounding.parse(raw, task)
    except grounding.ProtocolError as error:
        return {"raw": raw, "error": str(error)}
    entries = [
        {
            "label": label,
            "tokens": shapes,
            "pixels": [grounding.to_pixels(s, *image.size) for s in shapes],
        }
        for label, shapes in parsed
    ]
    with staged(drawing) as draft:
        draw(image, entries).save(draft)
    return {"raw": raw, "entries": entries, "drawing": str(drawing), "error": None}


def _brief(result: dict[str, Any]) -> dict[str, Any]:
    found = ", ".join(f"{len(entry['pixels'])} × {entry['label']}" for entry in result["entries"])
    problem = result["error"] and f"{result['error']}; it said {result['raw']!r}"
    return {
        "image": result["image"],
        "answer": found or (problem if result["raw"] is not None else result["error"]),
    }
