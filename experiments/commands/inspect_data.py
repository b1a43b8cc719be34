"""`octap inspect`: a dataset as the model will see it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from experiments.config.commands import InspectCommand
from experiments.config.options import Job
from experiments.data.dataset import Dataset, Part, Samples
from experiments.report.figures import draw_contact_sheet
from experiments.runtime.cores import usable_cores
from octap.console import print_table, say
from octap.errors import require
from octap.formats import staged

SHOWN, MOMENTS = 6, 5  # episodes on the contact sheet, and frames of each


def inspect_data(job: Job[InspectCommand]) -> None:
    command = job.config
    for key, path, suffix in (("dump", command.dump, ".npz"), ("out", command.out, ".png")):
        require(not path or Path(path).suffix.lower() == suffix, f"{key} must name a {suffix} file")
    require(command.dump or not command.frame, "frame does nothing without dump=FILE.npz")
    dataset = Dataset(
        asdict(command.benchmark), command.data.root, command.cache.root, usable_cores()
    )
    everything = [
        Part(folder.name, index, np.arange(len(index.lengths)))
        for folder, index in zip(dataset.folders, dataset.indexes, strict=True)
    ]
    samples = Samples(everything, dataset.embodiment, 1, command.policy.actions == "relative")
    count, episode = len(samples.lengths), command.episode or 0
    require(episode < count, f"episode must be below {count}, the number of episodes")
    length = samples.lengths[episode]
    require(command.frame < length, f"frame must be below {length}, the length of that episode")
    if command.dump:
        _dump(samples, int(samples.firsts[episode]) + command.frame, command)
    if command.out or not command.dump:
        evenly = np.unique(np.linspace(0, count - 1, SHOWN).astype(int))
        shown = evenly if command.episode is None else [episode]
        with staged(sheet := Path(command.out or "runs/inspect.png")) as draft:
            draw_contact_sheet([_strip(samples, int(each)) for each in shown], draft)
        say(f"The contact sheet is at {sheet}")
    pairs = zip(everything, dataset.parts(command.data.percent), strict=True)
    print_table(
        [_summary(dataset, *pair, command.policy.horizon) for pair in pairs], command.format
    )


def _dump(samples: Samples, number: int, command: InspectCommand) -> None:
    images, [instruction] = samples.observe([number])
    state, actions, valid = (x[0] for x in samples.chunks([number], command.policy.horizon))
    with staged(Path(command.dump)) as draft, draft.open("wb") as file:
        np.savez(
            file,
            images=images[0],
            state=state,
            actions=actions,
            valid=valid,
            instruction=instruction,
        )
    say(f"Saved the sample to {command.dump}")


def _strip(samples: Samples, episode: int) -> tuple[str, np.ndarray]:
    """A caption, and the episode's frames from left to right, with their views stacked."""
    drawn = samples.parts[samples.part[episode]].source.demonstrations.stride
    frames = np.linspace(0, samples.lengths[episode] - 1, MOMENTS).astype(int) // drawn * drawn
    images, instructions = samples.observe((samples.firsts[episode] + frames).tolist())
    name = samples.parts[samples.part[episode]].name
    caption = f"episode {episode}{'' if name == '.' else f' ({name})'}: {instructions[0]}"
    return caption, np.hstack([np.vstack(views) for views in images])


def _summary(dataset: Dataset, whole: Part, trained: Part, horizon: int) -> dict[str, Any]:
    samples = Samples([trained], dataset.embodiment, 1)
    images, [instruction] = samples.observe([0])
    state, action = dataset.embodiment.widths
    return {
        "folder": whole.name,
        "episodes": len(whole.episodes),
        "frames": int(whole.source.lengths.sum()),
        "trained_on": len(trained.episodes),
        "images": list(images.shape[1:]),
        "state": state,
        "actions": action,
        "constant_actions": np.flatnonzero(~samples.moments("action", horizon).moves).tolist(),
        "instruction": instruction,
    }
