"""The commands, and what each accepts. `docs/commands.md` explains them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from backbones.config import BackboneConfig
from backbones.grounding import TASKS
from experiments.config.sections import (
    BenchmarkConfig,
    CacheConfig,
    CollectConfig,
    DataConfig,
    DataPlace,
    EvalConfig,
    TrainConfig,
)
from octap.errors import require, require_at_least, require_known
from octap.fields import option
from policy.config import HeadConfig


@dataclass(kw_only=True)
class PrintsTable:
    format: str = option("table", affects_result=False)

    def __post_init__(self) -> None:
        require_known("format", self.format, ("table", "json"))


@dataclass
class CollectCommand:
    benchmark: BenchmarkConfig
    eval: EvalConfig
    collect: CollectConfig = field(default_factory=CollectConfig)
    out: str = ""
    data: DataConfig = field(default_factory=DataConfig)  # unread: a benchmark's file may set it


@dataclass
class TrainCommand:
    backbone: BackboneConfig
    benchmark: BenchmarkConfig
    policy: HeadConfig
    train: TrainConfig
    data: DataConfig = field(default_factory=DataConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    seed: int = 0
    device: str = option("auto", affects_result=False)
    out: str = option("", affects_result=False)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed must be from 0 to 4294967295")
        require(
            self.data.stride <= self.policy.horizon,
            "data.stride cannot exceed policy.horizon: some actions would never be trained on",
        )
        require(
            all(age % self.data.stride == 0 for age in self.policy.ages),
            "policy.history_stride, by default the horizon, must be a multiple of data.stride",
        )


@dataclass
class EvalCommand(PrintsTable):
    eval: EvalConfig
    device: str = option("auto", affects_result=False)
    run: str = option("", affects_result=False)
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
    gpus: int | None = None
    gpu_gb: float | None = None

    def __post_init__(self) -> None:
        StudyCommand.__post_init__(self)
        PrintsTable.__post_init__(self)
        require_at_least("", self, rate=1e-6, eval_rate=1e-6, run_sd=0, gpus=1, gpu_gb=1)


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
        require_at_least("", self, episode=0, frame=0)


@dataclass
class ServeCommand:
    run: str = ""
    host: str = "127.0.0.1"
    port: int = 8000
    token: str = ""
    client: str = ""  # which of openpi's robots is calling
    cameras: list[str] = field(default_factory=list)
    prompt: str = ""
    max_batch: int = 16
    max_message_mb: float = 32
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        require_at_least("", self, max_batch=1, max_message_mb=0.001)
        require(
            self.client in ("", "aloha", "libero", "droid"), "client must be aloha, libero or droid"
        )
        require(0 <= self.port < 2**16, "port must be from 0 to 65535")


@dataclass
class DemoCommand(TrainCommand, PrintsTable):
    collect: CollectConfig = field(default_factory=CollectConfig)
    eval: EvalConfig = field(kw_only=True)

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
    gpu: bool = False
    backbones: list[str] | None = None  # this and the next two are for `gpu`
    quick: bool = False
    out: str = "gpu.json"
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.gpu and (self.backbone or self.benchmark)),
            "gpu=true takes no backbone= or benchmark=; choose with backbones=NAME,NAME",
        )
        plain = self.backbones is None and not self.quick and self.out == DoctorCommand.out
        require(self.gpu or plain, "backbones=, quick= and out= need gpu=true")
        require(self.out, "out must name a file")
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
        require_at_least("", self, max_tokens=1)


@dataclass
class StatusCommand(PrintsTable):
    run: str = ""


@dataclass
class CacheCommand(PrintsTable):
    cache: CacheConfig = field(default_factory=CacheConfig)
    prune: bool = False


class Command(NamedTuple):
    schema: Any  # the dataclass of its options
    needs: tuple[str, ...] = ()  # options that must not be empty
    reads: tuple[str, ...] = ()  # if it has keys of a section here, it takes no others of it


SIMULATOR = ("eval.python", "eval.root", "eval.planner", "eval.timeout")
COMMANDS = {
    "demo": Command(DemoCommand, ("out",)),
    "collect": Command(CollectCommand, ("out",), reads=("data.", *SIMULATOR)),
    "train": Command(TrainCommand, ("data.root", "out")),
    "eval": Command(EvalCommand, ("run",)),
    "plan": Command(PlanCommand, ("study",)),
    "study": Command(StudyCommand, ("study",)),
    "status": Command(StatusCommand, ("run",)),
    "cache": Command(CacheCommand),
    "inspect": Command(InspectCommand, ("data.root",)),
    "serve": Command(ServeCommand, ("run",)),
    "bench": Command(
        BenchCommand, reads=("eval.python", "eval.timeout", "eval.workers", "eval.precision")
    ),
    "backbones": Command(PrintsTable),
    "doctor": Command(
        DoctorCommand,
        reads=(
            "data.root",
            "cache.dir",
            "eval.seeds_dir",
            "eval.tasks",
            "eval.env",
            "eval.env_splits",
            "eval.instruction",
            "eval.step_limit",
            *SIMULATOR,
        ),
    ),
    "ground": Command(GroundCommand, ("image", "out")),
}
