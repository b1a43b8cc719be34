"""`octap ground`: GroundingPI's boxes or points, drawn and as JSON."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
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
from experiments.runs.integrity import digest_backbone
from octap.console import print_table, progress, say
from octap.errors import OctapError, require
from octap.formats import digest, digest_file, read_json, staged, write_json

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
    setting, earlier = [question, asdict(vlm.config), command.max_tokens], _earlier_answers(out)
    model = [digest_backbone(vlm.config), device.type, str(dtype)]

    def ask(image: np.ndarray, contents: str) -> tuple[Answer, str]:
        """With the key by which a later command knows this answer."""
        key = digest([*setting, *model, contents])
        with torch.inference_mode(), hardware.autocast(device, dtype):
            answer = earlier.get(key) or vlm.answer(image, question, command.max_tokens)
        return answer, key

    results = []
    with progress("Grounding", len(files)) as bar:
        for file in bar.track(files):
            # Another question, model or folder gives another name, so earlier answers stay.
            name = f"{file.name}.{digest([*setting, str(file.resolve())])[:6]}"
            (out / f"{name}.png").unlink(missing_ok=True)
            result: dict[str, Any] = {
                "image": str(file),
                "model": asdict(vlm.config.model),
                "prompt": question,
                "raw": None,
                "entries": [],
                "drawing": None,
                "key": None,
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


def _earlier_answers(out: Path) -> dict[str, Answer]:
    """The valid ones, by their keys. Any other image is asked about again."""
    found = {}
    for file in out.glob("*.json"):
        with suppress(OctapError, KeyError, TypeError):
            result = read_json(file)
            if result["error"] is None and isinstance(result["raw"], str):
                found[result["key"]] = Answer(result["raw"], True)
    return found


def _ground_one(
    file: Path, task: str, ask: Callable[[np.ndarray, str], tuple[Answer, str]], drawing: Path
) -> dict[str, Any]:
    try:
        image, contents = read_image(file), digest_file(file)
    except (OSError, Image.DecompressionBombError) as error:
        return {"error": f"cannot read the image: {error}"}
    (raw, finished), key = ask(np.array(image), contents)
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
    return {"raw": raw, "entries": entries, "drawing": str(drawing), "key": key, "error": None}


def _brief(result: dict[str, Any]) -> dict[str, Any]:
    found = ", ".join(f"{len(entry['pixels'])} × {entry['label']}" for entry in result["entries"])
    problem = result["error"] and f"{result['error']}; it said {result['raw']!r}"
    return {
        "image": result["image"],
        "answer": found or (problem if result["raw"] is not None else result["error"]),
    }
