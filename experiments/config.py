"""What each command accepts. Values come from `conf/`; `docs/commands.md` explains them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from math import inf
from pathlib import Path

from omegaconf import MISSING
from platformdirs import user_cache_path

from backbones.config import BackboneConfig
from backbones.grounding import TASKS
from octap.errors import require
from policy.config import HeadConfig

CONTROLS = ("none", "blank_image", "wrong_instruction")


def require_known(what: str, name: str, known: Iterable[str]) -> None:
    known = list(known)
    if name not in known:
        # A key typed without its section (`updates`) is nearest to the one that ends with it.
        near = [k for k in known if k.endswith(f".{name}")] or get_close_matches(name, known, n=1)
        hint = f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(known)}"
        require(False, f"unknown {what} '{name}'; {hint}")


def chosen(what: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names` in their standard order, so that two spellings of one choice are one setting."""
    require(names, f"name at least one {what}")
    for name in names:
        require_known(what, name, known)
    return [name for name in known if name in names]


def usable_cores() -> int:
    # A cluster job may be confined to a few of its node's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's share


def _at_least(section: str, config: object, **least: float) -> None:
    for name, bound in least.items():
        value = getattr(config, name)
        require(value is None or bound <= value < inf, f"{section}{name} must be at least {bound}")


@dataclass
class BenchmarkConfig:
    name: str
    scenes: str | None = None  # robotwin
    actions: str | None = None
    cameras: list[str] | None = None  # custom
    image_size: int | None = None
    holdout: float | None = None


@dataclass
class CollectConfig:
    episodes: int = 2000  # of each task
    tasks: list[str] | None = None
    randomised: bool = False
    image_size: int = 112
    seed: int = 0
    workers: int | None = None

    def __post_init__(self) -> None:
        _at_least("collect.", self, episodes=1, image_size=32, seed=0, workers=1)
        require(self.image_size % 2 == 0, "collect.image_size must be even")


@dataclass
class DataPlace:
    root: str = ""


@dataclass
class DataConfig(DataPlace):
    percent: int = 100
    stride: int = 1
    augment: bool = False

    def __post_init__(self) -> None:
        require(1 <= self.percent <= 100, "data.percent must be from 1 to 100")
        _at_least("data.", self, stride=1)


@dataclass
class CacheConfig:
    dir: str = ""
    max_gb: float = 50

    def __post_init__(self) -> None:
        _at_least("cache.", self, max_gb=0)

    @property
    def root(self) -> Path:
        return Path(self.dir or user_cache_path("octap"))


@dataclass
class TrainConfig:
    updates: int
    batch_size: int
    micro_batch_size: int
    repeats: int
    lr: float
    backbone_lr: float
    final_lr: float
    warmup: float  # as a share of the updates
    betas: list[float]
    weight_decay: float
    clip_norm: float
    checkpoint_every: int
    log_every: int
    workers: int
    precision: str = "auto"
    parallel: str = "ddp"
    trackers: list[str] = field(default_factory=list)
    project: str = "octap"

    def parts(self, ranks: int) -> int:
        """Micro-batches that each rank accumulates for an update."""
        parts = -(-self.batch_size // (self.micro_batch_size * ranks))
        require(
            parts * ranks <= self.batch_size,
            f"train.batch_size={self.batch_size} cannot give {ranks} processes {parts} "
            f"micro-batches each; make it a multiple of {ranks}",
        )
        return parts

    def __post_init__(self) -> None:
        require_known("train.parallel", self.parallel, ("ddp", "fsdp"))
        for name in self.trackers:
            require_known("tracker", name, ("tensorboard", "wandb"))
        _at_least("train.", self, updates=1, batch_size=1, micro_batch_size=1, repeats=1)
        _at_least("train.", self, checkpoint_every=1, log_every=1, workers=0)
        _at_least("train.", self, lr=0, backbone_lr=0, final_lr=0, weight_decay=0)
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
    videos: int
    episodes: int | None = None  # of each task in each split
    execute: int | None = None
    step_limit: int | None = None
    splits: list[str] | None = None
    tasks: list[str] | None = None
    precision: str = "auto"
    workers: int | None = None
    python: str | None = None
    root: str | None = None
    seeds_dir: str | None = None
    shard: str | None = None
    timeout: float = 600

    def __post_init__(self) -> None:
        _at_least("eval.", self, episodes=1, seed=0, videos=0, workers=1)
        require_known("eval.control", self.control, CONTROLS)
        _at_least("eval.", self, execute=1, step_limit=1, timeout=1)
        require(
            re.fullmatch("[0-9]+/[0-9]+", self.shard or "1/1")
            and 1 <= self.share[0] <= self.share[1],
            "eval.shard must be like 2/8, for the second of eight",
        )

    @property
    def share(self) -> tuple[int, int]:
        number, shards = (self.shard or "1/1").split("/")
        return int(number), int(shards)


@dataclass(kw_only=True)
class PrintsTable:
    format: str = "table"

    def __post_init__(self) -> None:
        require_known("format", self.format, ("table", "json"))


@dataclass
class CollectCommand:
    benchmark: BenchmarkConfig
    collect: CollectConfig = field(default_factory=CollectConfig)
    out: str = ""


@dataclass
class TrainCommand:
    backbone: BackboneConfig
    benchmark: BenchmarkConfig
    policy: HeadConfig
    train: TrainConfig
    data: DataConfig = field(default_factory=DataConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    seed: int = 0
    device: str = "auto"
    out: str = ""

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed must be from 0 to 4294967295")
        require(
            self.data.stride <= self.policy.horizon,
            "data.stride cannot exceed policy.horizon: some actions would never be trained on",
        )


@dataclass
class EvalCommand(PrintsTable):
    eval: EvalConfig
    device: str = "auto"
    run: str = ""
    data: DataPlace = field(default_factory=DataPlace)
    cache: CacheConfig = field(default_factory=CacheConfig)


@dataclass
class StudyCommand:
    study: str = ""
    out: str = ""
    backbones: list[str] | None = None
    seeds: list[str] | None = None
    reference: list[str] | None = None

    def __post_init__(self) -> None:
        require(self.seeds != [] != self.backbones, "a study needs a backbone and a seed")


@dataclass
class PlanCommand(StudyCommand, PrintsTable):
    trial: bool = False
    rate: float | None = None
    eval_rate: float | None = None
    run_sd: float = 2

    def __post_init__(self) -> None:
        StudyCommand.__post_init__(self)
        PrintsTable.__post_init__(self)
        _at_least("", self, rate=1e-6, eval_rate=1e-6, run_sd=0)


@dataclass
class BenchCommand(PrintsTable):
    eval: EvalConfig
    only: list[str] | None = None
    quick: bool = False
    device: str = "auto"


@dataclass
class InspectCommand(PrintsTable):
    benchmark: BenchmarkConfig
    policy: HeadConfig
    data: DataConfig = field(default_factory=DataConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    episode: int | None = None
    frame: int = 0
    dump: str = ""
    out: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_least("", self, episode=0, frame=0)


@dataclass
class ServeCommand:
    run: str = ""
    host: str = "127.0.0.1"
    port: int = 8000
    token: str = ""
    max_batch: int = 16
    max_message_mb: float = 32
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        _at_least("", self, max_batch=1, max_message_mb=0.001)
        require(0 <= self.port < 2**16, "port must be from 0 to 65535")


@dataclass
class DemoCommand(TrainCommand, PrintsTable):
    collect: CollectConfig = field(default_factory=CollectConfig)
    eval: EvalConfig = MISSING

    def __post_init__(self) -> None:
        TrainCommand.__post_init__(self)
        PrintsTable.__post_init__(self)


@dataclass
class DoctorCommand(PrintsTable):
    policy: HeadConfig
    eval: EvalConfig
    backbone: BackboneConfig | None = None
    benchmark: BenchmarkConfig | None = None
    data: DataConfig = field(default_factory=DataConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    conformance: bool = False
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.backbone or not self.conformance, "conformance=true needs backbone=NAME")
        require(self.benchmark or not self.data.root, "data.root needs benchmark=NAME")


@dataclass
class GroundCommand(PrintsTable):
    backbone: BackboneConfig
    image: str = ""
    query: str = ""
    task: str = "boxes"
    max_tokens: int = 4096
    device: str = "auto"
    precision: str = "auto"
    out: str = "runs/ground"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("task", self.task, TASKS)
        _at_least("", self, max_tokens=1)
