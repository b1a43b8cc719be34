"""The GPU memory that a study's runs will take, on GPUs that need not be here."""

import torch

from backbones.hardware import PRECISIONS
from envs.robocasa_gr1.benchmark import RobocasaGr1
from envs.robotwin.benchmark import RoboTwin
from experiments.config.commands import PlanCommand
from experiments.data.roots import read_roots
from experiments.study.design import Design, StudyCondition
from experiments.training.memory.choice import DoesNotFit, Hardware, capacity, fit_layout
from experiments.training.memory.footprint import GB, Shapes
from octap.console import Row, say
from octap.errors import OctapError
from policy.embodiments import aloha, gr1

USUAL = Hardware(8, 80 * GB)
IMAGES = {
    RoboTwin.name: (1, aloha.HEAD[0] + aloha.WRIST[0], aloha.HEAD[1]),
    RobocasaGr1.name: (1, gr1.SIZE, gr1.SIZE),
}


def assumed(design: Design, command: PlanCommand) -> Hardware:
    """What is given; else what `octap study` would use on this machine's GPUs; else the usual."""
    ranks, size = design.launcher.ranks, USUAL.capacity
    if torch.cuda.is_available() and not design.launcher.on_slurm:
        size = capacity(torch.device("cuda"))
    elif ranks == 1 and not design.launcher.on_slurm:
        ranks = min(
            USUAL.ranks,
            *(condition.train.config.train.batch_size for condition in design.conditions),
        )
    return Hardware(command.gpus or ranks, command.gpu_gb * GB if command.gpu_gb else size)


def memory_columns(condition: StudyCondition, hardware: Hardware) -> Row:
    command = condition.train.config
    dtype = PRECISIONS.get(command.train.precision, torch.bfloat16)
    row: Row = {"gpus": hardware.ranks, "gpu_memory_gb": None, "layout": None}
    try:
        layout, need = fit_layout(command, Shapes(_images(condition)), dtype, hardware)
    except DoesNotFit as error:
        say(f"{condition.name}: {error}")
        return row | {"gpu_memory_gb": error.need / GB, "layout": "does not fit"}
    except OctapError as error:  # a plan can do without a backbone's files
        say(f"{condition.name}: no estimate of GPU memory: {str(error).splitlines()[0]}")
        return row
    recomputes = ", checkpointing" * bool(layout.gradient_checkpointing)
    chosen = f"{layout.parallel}, micro-batch {layout.micro_batch_size}{recomputes}"
    return row | {"gpu_memory_gb": need and need / GB, "layout": chosen}


def _images(condition: StudyCondition) -> tuple[int, int, int]:
    if condition.benchmark.name in IMAGES:
        return IMAGES[condition.benchmark.name]
    if condition.collect:
        return (
            1,
            condition.collect.config.collect.image_size,
            condition.collect.config.collect.image_size,
        )
    options = condition.train.config.benchmark
    if condition.has_data:
        robot = read_roots(condition.benchmark, condition.root)[0].embodiment
        return len(robot["cameras"]), robot["image_size"][0], robot["image_size"][1]
    if options.cameras and options.image_size:
        return len(options.cameras), options.image_size, options.image_size
    raise OctapError("the images are not known without data.root")
