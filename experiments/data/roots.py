"""What `data.root` names: a folder, a dataset on the hub, or a list of them."""

import csv
import json
from pathlib import Path

from envs.benchmark import Benchmark, Provenance, TrainingData
from envs.demonstrations import require_root
from octap.errors import OctapError, first_line, require

HUB = "hf://"


def listed(root: str | Path) -> list[str]:
    text = str(root)
    if not (text.startswith("[") and text.endswith("]")) or Path(text).exists():
        return [text]
    [names] = csv.reader([text[1:-1]], skipinitialspace=True, escapechar="\\")
    require(names and all(names), f"data.root {text} must list folders, as in [a,b]")
    return names


def find_roots(root: str | Path) -> list[Path]:
    """Each is there, or is downloaded."""
    found = [_download(n) if n.startswith(HUB) else Path(n).expanduser() for n in listed(root)]
    for place in found:
        require_root(place)
    require(len({*map(Path.resolve, found)}) == len(found), "data.root names a dataset twice")
    return found


def is_at_hand(root: str) -> bool:
    return all(name.startswith(HUB) or Path(name).expanduser().is_dir() for name in listed(root))


def absolute(root: str) -> str:
    """The same datasets, as a command in any folder could name them."""
    places = [str(place.resolve()) for place in find_roots(root)]
    return json.dumps(places, ensure_ascii=False) if len(places) > 1 else places[0]


def read_roots(benchmark: Benchmark, root: str | Path) -> tuple[TrainingData, list[int]]:
    """All as one dataset, and for each of its folders the number of the root that holds it."""
    roots = find_roots(root)
    each = [benchmark.training_data(place) for place in roots]
    first = each[0].embodiment
    for place, data in zip(roots, each, strict=True):
        differing = [key for key, value in data.embodiment.items() if first.get(key) != value]
        require(not differing, f"{roots[0]} and {place} differ in {' and '.join(differing)}")
    folders = [folder for data in each for folder in data.folders]
    if len(roots) > 1:
        benchmark.require_alike(folders)
    notes = list(dict.fromkeys(note for data in each for note in data.notes))
    merged = TrainingData(folders, Provenance.merge([d.provenance for d in each]), first, notes)
    return merged, [number for number, data in enumerate(each) for _ in data.folders]


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    repository, _, revision = name.removeprefix(HUB).removeprefix("datasets/").partition("@")
    try:
        return Path(snapshot_download(repository, repo_type="dataset", revision=revision or None))
    except (OSError, HFValidationError) as error:
        raise OctapError(
            f"the dataset {name} could not be downloaded ({first_line(error.__cause__ or error)})\n"
            "Check the name and the network, and run `hf auth login` if it is private."
        ) from error
