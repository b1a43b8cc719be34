"""What is scored: a backbone on a benchmark, with the settings that its variant spells out."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from unicodedata import normalize

from experiments.config.settings import label
from experiments.runs.records import Record
from experiments.runs.upgrade import settings_of

IN_DISTRIBUTION = "in_distribution"
SPLIT_ORDER = (IN_DISTRIBUTION, "clean2random")  # then the rest by name
PERCENT = "data.percent"
EPISODES = "eval.episodes"


@cache
def plain(name: str) -> str:
    """Names that look the same are one name."""
    return normalize("NFC", name).strip()


@dataclass(frozen=True, order=True)
class Condition:
    benchmark: str
    backbone: str
    variant: str
    settings: dict[str, str] = field(compare=False)  # what the variant spells out

    @classmethod
    def of(cls, record: Record) -> "Condition":
        benchmark, backbone, variant = (record[key] for key in ("benchmark", "backbone", "variant"))
        settings = {key: plain(value) for key, value in settings_of(record).items()}
        return cls(plain(benchmark), plain(backbone), plain(variant), settings)

    @property
    def name(self) -> str:
        return f"{self.backbone} ({self.variant})" if self.variant else self.backbone

    @property
    def evaluation(self) -> dict[str, str]:
        return {key: value for key, value in self.settings.items() if under(key, "eval")}

    @property
    def trained(self) -> "Condition":
        """The same, less its evaluation's settings."""
        settings = {key: value for key, value in self.settings.items() if not under(key, "eval")}
        return Condition(self.benchmark, self.backbone, label(settings), settings)

    @property
    def at_any_length(self) -> "Condition":
        """Equal for those whose variants differ in `eval.episodes` alone."""
        parts = [part for part in self.variant.split(",") if not part.startswith(f"{EPISODES}=")]
        settings = {key: value for key, value in self.settings.items() if key != EPISODES}
        return Condition(self.benchmark, self.backbone, ",".join(parts), settings)


def under(key: str, *groups: str) -> bool:
    return any(key == group or key.startswith(f"{group}.") for group in groups)


def split_order(split: str) -> tuple[int, str]:
    return (*SPLIT_ORDER, split).index(split), split


def listing(items: Iterable[object], most: int = 5, between: str = ", ") -> str:
    names = list(map(str, items))
    return between.join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
