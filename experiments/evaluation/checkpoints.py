"""Which of the policies that a run kept on its way are scored."""

from collections.abc import Collection, Sequence

from experiments.analysis.conditions import listing
from octap.errors import require


def chosen_updates(wanted: Sequence[str] | None, kept: Collection[int], final: int) -> list[int]:
    """`wanted` is `eval.checkpoints`. The final policy is always scored, and is not listed."""
    if not wanted:
        return []
    every = list(wanted) == ["all"]
    require(
        every or all(map(str.isdecimal, wanted)),
        "eval.checkpoints must be all, or updates such as 500,1000",
    )
    require(
        kept,
        "eval.checkpoints needs the policies that train.keep_every keeps before the last update, "
        "and this run has none",
    )
    updates = sorted(kept if every else set(map(int, wanted)) - {final})
    absent = [update for update in updates if update not in kept]
    require(
        not absent,
        f"no policy is kept of update {listing(absent)}; choose from {listing(kept, 20)}",
    )
    return updates
