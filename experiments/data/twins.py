"""Finds a recording that is in a dataset twice, whole or in part."""

import numpy as np
from scipy.sparse import csr_array

SHARE = 1 / 3  # of the shorter episode's distinct rows
FEWEST = 4  # rows; fewer may agree by chance
# A row that more episodes have is a rest pose, or a script's fixed motion.
COMMON, COMMON_SHARE = 4, 0.02


def find_twins(episodes: list[np.ndarray], first: int) -> tuple[int, int] | None:
    """One of the `first` episodes and one of the others. Each is given by its rows' hashes."""
    others = {rows.tobytes(): n for n, rows in enumerate(episodes) if n >= first}
    for number, rows in enumerate(episodes[:first]):
        if twin := others.get(rows.tobytes()):
            return number, twin
    distinct = list(map(np.unique, episodes))
    sizes = np.array(list(map(len, distinct)))
    _, row, counts = np.unique(np.concatenate(distinct), return_inverse=True, return_counts=True)
    rare = counts[row] <= max(COMMON, COMMON_SHARE * len(episodes))
    owner = np.repeat(np.arange(len(episodes)), sizes)
    has = csr_array((np.ones(rare.sum()), (owner[rare], row[rare])), (len(sizes), len(counts)))
    shared = (has[:first] @ has[first:].T).tocoo()
    shorter = np.minimum(sizes[shared.row], sizes[shared.col + first])
    for found in np.flatnonzero(shared.data >= np.maximum(FEWEST, SHARE * shorter))[:1]:
        return int(shared.row[found]), int(shared.col[found]) + first
    return None
