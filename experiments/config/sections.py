"""The sections of settings that commands share. Their values come from `conf/`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf._utils import get_yaml_loader
from platformdirs import user_cache_path, user_data_path

from envs.benchmark import STOCK_PLANNER, Benchmark, Installation
from envs.gym.benchmark import Gym
from experiments.config.groups import read_yaml
from octap.errors import require, require_at_least, require_at_most, require_known
from octap.fields import option

MOST_EPISODES = 100_000  # of a task; their list is made before any is rolled out
MICRO_BATCH = 32  # where memory allows; a larger one is hardly faster
CONTROLS = ("none", "blank_image", "wrong_instruction")


@dataclass
class BenchmarkConfig:
    name: str
    scenes: str | None = option(None, absent=None)  # robotwin
    actions: str | None = option(None, absent=None)
    cameras: list[str] | None = option(None, absent=None)  # custom
    image_size: int | None = option(None, absent=None)
    holdout: float | None = option(None, absent=None)
    state_columns: list[str] | None = option(None, absent=None)
    action_columns: list[str] | None = option(None, absent=None)
    instruction: str | None = option(None, absent=None)


@dataclass
class CollectConfig:
    episodes: int | None = None  # of each task
    tasks: list[str] | None = None
    randomised: bool = False
    image_size: int = 112  # tabletop
    stride: int = 1  # robotwin
    seed: int = 0
    workers: int | None = option(None, affects_result=False)

    def __post_init__(self) -> None:
        require_at_least("collect.", self, episodes=1, image_size=32, stride=1, seed=0, workers=1)
        require_at_most("collect.", self, episodes=10**7, image_size=4096, workers=1024)
        require(self.image_size % 2 == 0, "collect.image_size must be even")


@dataclass
class DataPlace:
    root: str = option("", affects_result=False)


@dataclass
class DataConfig(DataPlace):
    percent: int = option(100, absent=100)
    stride: int = 1
    augment: bool = False
    weights: list[float] | None = option(None, absent=None)

    def __post_init__(self) -> None:
        require(
            self.weights is None or (self.weights and all(0 < w < math.inf for w in self.weights)),
            "data.weights must be numbers above 0, one for each dataset",
        )
        require(1 <= self.percent <= 100, "data.percent must be from 1 to 100")
        require_at_least("data.", self, stride=1)


@dataclass
class CacheConfig:
    dir: str = option("", affects_result=False)
    max_gb: float = option(50, affects_result=False)

    def __post_init__(self) -> None:
        require_at_least("cache.", self, max_gb=0)

    @property
    def root(self) -> Path:
        return Path(self.dir or user_cache_path("octap"))


@dataclass
class TrainConfig:
    updates: int
    batch_size: int
    repeats: int
    lr: float
    backbone_lr: float
    final_lr: float
    warmup: float  # as a share of the updates
    betas: list[float]
    weight_decay: float
    clip_norm: float
    checkpoint_every: int = option(affects_result=False)
    log_every: int = option(affects_result=False)
    workers: int = option(affects_result=False)
    precision: str = "auto"
    ema: float = option(0.0, absent=0.0)
    init: str = option("", affects_result=False)  # a run keeps the policy's digest, not its place
    keep_every: int | None = option(None, affects_result=False)
    # A run chooses these two, to fit its GPUs.
    micro_batch_size: int | None = option(None, affects_result=False)
    parallel: str | None = option(None, affects_result=False)
    trackers: list[str] = option([], affects_result=False)
    project: str = option("octap", affects_result=False)

    def parts(self, ranks: int) -> int:
        """Micro-batches that each rank accumulates for an update."""
        parts = -(-self.batch_size // ((self.micro_batch_size or MICRO_BATCH) * ranks))
        require(
            parts * ranks <= self.batch_size,
            f"train.batch_size={self.batch_size} cannot give {ranks} processes {parts} "
            f"micro-batches each; make it a multiple of {ranks}",
        )
        return parts

    def __post_init__(self) -> None:
        require_known("train.parallel", self.parallel or "ddp", ("ddp", "fsdp"))
        for name in self.trackers:
            require_known("tracker", name, ("tensorboard", "wandb"))
        require_at_least("train.", self, updates=1, batch_size=1, micro_batch_size=1, repeats=1)
        require_at_least("train.", self, checkpoint_every=1, keep_every=1, log_every=1, workers=0)
        require_at_least("train.", self, lr=0, backbone_lr=0, final_lr=0, weight_decay=0)
        require_at_most("train.", self, updates=10**8, batch_size=2**20, repeats=1024)
        require(0 <= self.ema < 1, "train.ema must be at least 0 and below 1")
        require(self.clip_norm > 0, "train.clip_norm must be above 0")
        require(0 <= self.warmup < 1, "train.warmup is a share of the updates, from 0 to below 1")
        require(
            len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas),
            "train.betas must be two numbers from 0 to below 1",
        )


@dataclass
class EvalConfig:
    seed: int
    control: str
    videos: int = option(affects_result=False)
    episodes: int | None = None  # of each task in each split
    execute: int | None = None
    step_limit: int | None = None
    delay: int = option(0, absent=0)
    rtc: bool = option(False, absent=False)
    checkpoints: list[str] | None = option(None, affects_result=False)
    splits: list[str] | None = option(None, affects_result=False)
    tasks: list[str] | None = None
    precision: str = "auto"
    workers: int | None = option(None, affects_result=False)
    python: str | None = option(None, affects_result=False)
    root: str | None = option(None, affects_result=False)
    planner: str = "curobo"  # robotwin
    env: str | None = option(None, absent=None)  # gym
    instruction: str | None = option(None, absent=None)
    env_splits: str | None = option(None, affects_result=False)  # a split's protocol covers it
    seeds_dir: str | None = option(None, affects_result=False)
    shard: str | None = option(None, affects_result=False)
    timeout: float = option(600, affects_result=False)

    def __post_init__(self) -> None:
        require_at_least("eval.", self, episodes=1, seed=0, videos=0, workers=1)
        require_at_most("eval.", self, episodes=MOST_EPISODES, workers=1024)
        require_known("eval.control", self.control, CONTROLS)
        require_known("eval.planner", self.planner, ("curobo", "kinematic"))
        require_at_least("eval.", self, execute=1, step_limit=1, timeout=1, delay=0)
        require(
            re.fullmatch("[0-9]+/[0-9]+", self.shard or "1/1")
            and 1 <= self.share[0] <= self.share[1],
            "eval.shard must be like 2/8, for the second of eight",
        )

    @property
    def share(self) -> tuple[int, int]:
        number, shards = (self.shard or "1/1").split("/")
        return int(number), int(shards)


def installation(config: EvalConfig) -> Installation:
    seeds = Path(config.seeds_dir or user_data_path("octap") / "robotwin")
    root = Path(config.root) if config.root else None
    return Installation(config.python, root, seeds, config.timeout, config.planner)


def configured[B: Benchmark](benchmark: B, config: EvalConfig) -> B:
    """As this evaluation plays it."""
    if not isinstance(benchmark, Gym):
        for key in ("env", "instruction", "env_splits"):
            require(getattr(config, key) is None, f"eval.{key} needs benchmark=gym")
        return benchmark
    splits = _read_splits(Path(config.env_splits)) if config.env_splits else {}
    return (
        benchmark.playing(config.env, config.instruction or "", splits) if config.env else benchmark
    )


def _read_splits(file: Path) -> dict[str, Any]:
    splits = read_yaml(file, get_yaml_loader())
    require(
        isinstance(splits, dict)
        and all(
            re.fullmatch(r"\w+", str(name), re.ASCII) and isinstance(name, str) for name in splits
        )
        and all(isinstance(arguments, dict) for arguments in splits.values()),
        f"{file} must map each split's name, of letters, digits and _, to its arguments",
    )
    return dict(splits)


def require_options(benchmark: Benchmark, config: EvalConfig) -> None:
    require(
        config.control != "wrong_instruction" or benchmark.has_wrong_instructions,
        f"{benchmark.name} has no wrong_instruction control",
    )
    require(
        config.planner == STOCK_PLANNER or benchmark.has_planner,
        f"eval.planner does nothing on {benchmark.name}",
    )
