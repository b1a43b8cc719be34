"""Run folders with made-up results, laid out as training and evaluation leave them."""

import json

import numpy as np

from experiments.config.settings import label
from experiments.runs.run import Run
from octap.formats import digest, write_json, write_lines


def write_run(folder, backbone, seed, changes=None, benchmark="b", randomised=False, tasks=("t",)):
    changes = changes or {}
    settings = {
        "backbone.name": backbone,
        "backbone.model.path": f"hub/{backbone}",
        "backbone.taps": 8,
        "backbone.mode": "frozen",
        "benchmark.name": benchmark,
        "policy.width": 32,
        "train.updates": 100,
        "seed": seed,
    }
    contents = {"data.root": "1a2b3c4d5e", "backbone": digest(backbone)}
    if "data.percent" in changes:
        contents["episodes"] = digest(changes["data.percent"])
    run = Run(
        settings | changes,
        contents,
        label(changes | {"data": "1a2b3c4d"}),
        "float32",
        {"model": "c0ffee"},
        list(tasks),
        randomised,
        {"torch": "2.15.0"},
        digest([backbone, seed, changes])[:16],
    )
    folder.mkdir(parents=True, exist_ok=True)
    run.write(folder)
    noise = np.random.default_rng(seed).lognormal(0, 0.05, 50)
    lines = ({"update": 2 * n + 2, "loss": wobble / (n + 1)} for n, wobble in enumerate(noise))
    write_lines(folder / "metrics.jsonl", lines)
    return run


def identity(run, evaluation=None):
    return {
        "format_version": 1,
        "benchmark": run.settings["benchmark.name"],
        "backbone": run.settings["backbone.name"],
        "variant": ",".join(filter(None, [run.variant, label(evaluation or {})])),
        "seed": run.settings["seed"],
        "training": run.training,
        "weights": run.policy,
        "precision": ["float32", "float32"],
    }


def write_episodes(folder, wins, episodes=100, evaluation=None, **changes):
    """`wins` are the numbers of successes, by split and task."""
    common = identity(Run.read(folder), evaluation)
    path = folder / "eval" / (label(evaluation or {}) or "default") / "episodes.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for split, tasks in wins.items():
            protocol = digest([split, sorted(tasks), episodes, evaluation])[:16]
            listed = {"split": split, "planned": episodes * len(tasks), "protocol": protocol}
            for task, count in tasks.items():
                for number in range(episodes):
                    played = {
                        "task": task,
                        "episode": number,
                        "success": bool(number < count),
                        "steps": 40,
                        "instruction": f"do the task that is called {task}",
                        "simulator": {"mujoco": "3.3.7", "robosuite": "1.5.1", "numpy": "2.2.6"},
                        "video": None,
                    }
                    file.write(json.dumps(common | listed | played | changes) + "\n")
    return path


def write_study(folder, varies, arms, pairs=None, name="a study"):
    usual = {"benchmark": "b", "splits": None, "evaluation": {}}
    content = {"name": name, "varies": varies, "arms": [usual | a for a in arms], "pairs": pairs}
    write_json(folder / "study.json", {"format_version": 1, **content})
