"""`octap doctor`: what works on this machine or with a backbone, and how to mend what does not."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from backbones import hardware
from backbones.base import Answer, GenerativeBackbone
from backbones.config import BackboneConfig
from backbones.registry import build_generative, family
from envs.benchmark import SimulatedBenchmark
from envs.collected import CollectedBenchmark
from envs.registry import get_benchmark
from envs.tabletop.benchmark import Tabletop
from envs.workers import start_workers
from experiments.commands.conformance import OBSERVATION, SHORT, SIZE, Conformance
from experiments.commands.gpu_report import check_gpu
from experiments.config.commands import DoctorCommand
from experiments.config.groups import GroupFiles
from experiments.config.options import Job
from experiments.config.sections import EvalConfig, configured, installation, require_options
from experiments.data.dataset import Dataset
from experiments.runtime.cores import usable_cores
from octap.console import Row, counted, print_table, say
from octap.errors import OctapError, chosen, explain, require
from policy.embodiments import build_embodiment

QUESTION = "What color is the square? Answer in one word."
RENDER_NOISE = 3  # grey levels by which two ray-traced images of one scene may differ on average


def doctor(job: Job[DoctorCommand]) -> None:
    command, files = job.config, GroupFiles(job.config_dir)
    if command.gpu:
        return check_gpu(command, files)
    device, dtype = hardware.pick(command.device, command.precision)
    rows = [_check("device", lambda: f"{device}, computing in {dtype}")]
    if command.benchmark or not command.backbone:
        rows += _benchmark_rows(command)
    if command.backbone:
        loads = len(rows)
        rows += _backbone_rows(command, command.backbone, device, dtype)
        speaks = issubclass(family(command.backbone.family), GenerativeBackbone)
        if rows[loads]["ok"] and speaks and command.backbone.init == "pretrained":
            config, card = command.backbone, files.card(command.backbone.name)
            rows.append(_check("answers about an image", lambda: _ask(config, card, device, dtype)))
    print_table(rows, command.format)
    failed = [row["check"] for row in rows if not row["ok"]]
    require(not failed, f"failed: {'; '.join(failed)}")


def judge(ask: Callable[[np.ndarray, str], Answer], card: dict[str, Any]) -> str:
    """Asks about two images with opposite answers, which a wrong weight mapping cannot fake."""
    said = []
    for first in (True, False):
        image = np.full((224, 224, 3), 255, np.uint8)
        if "pointing" in card:  # a grounder may answer any question in coordinates
            left = 20 if first else 140
            image[80:144, left : left + 64] = (220, 0, 0)
            text = ask(image, card["pointing"]).text
            found = re.search(r"<(\d+)>", text)
            right = bool(found and left - 10 <= int(found[1]) * 0.224 <= left + 64)
        else:
            image[48:176, 48:176] = (220, 0, 0) if first else (0, 0, 220)
            text = ask(image, card.get("question", QUESTION)).text
            right = set(re.findall(r"\b(red|blue)\b", text.lower())) == {"red" if first else "blue"}
        require(
            right, f"it gave the wrong answer {text!r}; the weights may be damaged or misplaced"
        )
        said.append(text.strip())
    return " / ".join(said)


def _check(name: str, check: Callable[[], str | None]) -> Row:
    say(f"Checking: {name}")
    try:
        return {"check": name, "ok": True, "detail": check() or ""}
    except OctapError as error:
        return {"check": name, "ok": False, "detail": explain(error).replace("\n", " ")}


def _benchmark_rows(command: DoctorCommand) -> Iterator[Row]:
    settings = asdict(command.benchmark) if command.benchmark else {"name": Tabletop.name}
    benchmark = configured(get_benchmark(settings), command.eval)

    def read() -> str:
        dataset = Dataset(settings, command.data.root, command.cache.root, usable_cores())
        lengths = np.concatenate([index.lengths for index in dataset.indexes])
        sizes = {"episode": len(lengths), "frame": lengths.sum(), "folder": len(dataset.folders)}
        return ", ".join(counted(size, what) for what, size in sizes.items())

    if command.data.root:
        yield _check("dataset", read)
    if isinstance(benchmark, SimulatedBenchmark):
        require_options(benchmark, command.eval)
        named = command.eval.tasks
        for task in chosen(
            "task", benchmark.tasks[:1] if named is None else named, benchmark.tasks
        ):
            name = f"{benchmark.name}, {task}" if named else benchmark.name
            yield _check(name, partial(_simulate, benchmark, command.eval, task))
    else:
        require(command.data.root, f"{benchmark.name} has no simulator; name its data.root")


def _simulate(benchmark: SimulatedBenchmark, config: EvalConfig, task: str) -> str:
    described, episode = benchmark.trial(installed := installation(config), task)
    episode = replace(episode, step_limit=config.step_limit or episode.step_limit)
    with start_workers(benchmark.simulator(described, installed), 1) as [worker]:
        first = (status := worker.call("reset", asdict(episode)))["observation"]
        # Unless it says otherwise, a state is also an action that it takes.
        worker.call("step", np.stack([status.get("idle", first["state"])] * 2))
        again = worker.call("reset", asdict(episode))["observation"]
        if isinstance(benchmark, CollectedBenchmark):
            solved = worker.call("demonstrate", asdict(episode))["success"]
            require(solved, "the expert failed; check the versions of the simulator's packages")
        if not described:  # a user's own arguments
            every = dict.fromkeys(benchmark.splits, benchmark.tasks)
            for other in benchmark.test_episodes(every, 1, 0, benchmark.published(), installed):
                worker.call("reset", asdict(replace(other, step_limit=episode.step_limit)))
        facts = (worker.versions or {}) | benchmark.identify(installed)
    if described:  # which refuses what a policy could not take
        (robot := build_embodiment(described)).images(first["images"]), robot.state(first["state"])
    images = [
        np.hstack([*map(np.ravel, seen["images"].values())]).astype(float)
        for seen in (first, again)
    ]
    require(images[0].std() > 1, "the images are blank; check the graphics driver")
    states = [seen["state"] for seen in (first, again)]
    require(
        np.allclose(states[0], states[1], atol=1e-3)
        and np.abs(images[0] - images[1]).mean() < RENDER_NOISE,
        "one seed gave two different scenes",
    )
    return f"it renders, steps, and repeats a scene ({', '.join(map(' '.join, facts.items()))})"


def _backbone_rows(
    command: DoctorCommand, config: BackboneConfig, device: torch.device, dtype: torch.dtype
) -> Iterator[Row]:
    suites = []

    def load() -> str:
        suites.append(suite := Conformance(config, command.policy, device, dtype))
        _, _, length, width = suite.taps([[0]], [SHORT]).states.shape
        size = (
            f"{suite.backbone.depth} blocks of width {width}; {length} "
            f"tokens for a {SIZE}-pixel image and '{SHORT}'"
        )
        say(size)  # at once, since too many tokens make the other checks slow
        suite.policy.act(OBSERVATION)
        return size

    yield _check("loads and acts", load)
    for check in suites[0].checks() if suites and command.conformance else ():
        yield _check(check.__name__.replace("_", " "), check)


def _ask(
    config: BackboneConfig, card: dict[str, Any], device: torch.device, dtype: torch.dtype
) -> str:
    vlm = hardware.place(build_generative(config), device, dtype)
    with torch.inference_mode(), hardware.autocast(device, dtype):
        verdict = judge(lambda image, question: vlm.answer(image, question, 32), card)
    return verdict
