"""What is scored: a backbone on a benchmark, with the settings that its variant spells out."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from unicodedata import normalize

from experiments.runs.records import Record

IN_DISTRIBUTION = "in_distribution"
SPLIT_ORDER = (IN_DISTRIBUTION, "clean2random")  # then the rest by name
PERCENT = "data.percent"


@cache
def plain(name: str) -> str:
    """Names that look the same are one name."""
    return normalize("NFC", name).strip()


class Condition(NamedTuple):
    benchmark: str
    backbone: str
    variant: str

    @classmethod
    def of(cls, record: Record) -> "Condition":
        return cls(*(plain(record[key]) for key in cls._fields))

    @property
    def name(self) -> str:
        return f"{self.backbone} ({self.variant})" if self.variant else self.backbone

    @property
    def settings(self) -> dict[str, str]:
        """A variant from elsewhere need not be `key=value,…`: its text is then one setting."""
        parts = filter(None, re.split(r",(?=[\w.]+=)", self.variant))
        return dict(part.split("=", 1) if "=" in part else ["variant", part] for part in parts)

    @property
    def evaluation(self) -> dict[str, str]:
        return {key: value for key, value in self.settings.items() if under(key, "eval")}

    @property
    def trained(self) -> "Condition":
        """The same, less its evaluation's settings."""
        return self._replace(variant=re.sub(r"(^|,)eval(\.\w+)?=[^,]*", "", self.variant))


def under(key: str, *groups: str) -> bool:
    return any(key == group or key.startswith(f"{group}.") for group in groups)


def split_order(split: str) -> tuple[int, str]:
    return (*SPLIT_ORDER, split).index(split), split


def listing(items: Iterable[object], most: int = 5, between: str = ", ") -> str:
    names = list(map(str, items))
    return between.join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
