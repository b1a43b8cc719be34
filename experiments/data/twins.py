"""Finds a recording that is in a dataset twice, whole or in part."""

import numpy as np
from scipy.sparse import csr_array

FEWEST = 4  # rows; fewer may agree by chance
# Twins share this much of the shorter one's distinct rows, leaving out the rows that more than the
# second share of all episodes have: those are a rest pose, or a script's fixed motion.
TESTS = ((1 / 3, 0.02), (0.9, 0.25))
COMMON = (4, 200)  # the least and most episodes that the second share may come to


def find_twins(episodes: list[np.ndarray], first: int) -> tuple[int, int] | None:
    """One of the `first` episodes and one of the others. Each is given by its rows' hashes."""
    others = {rows.tobytes(): n for n, rows in enumerate(episodes) if n >= first}
    for number, rows in enumerate(episodes[:first]):
        if twin := others.get(rows.tobytes()):
            return number, twin
    distinct = list(map(np.unique, episodes))
    sizes = np.array(list(map(len, distinct)))
    _, row, counts = np.unique(np.concatenate(distinct), return_inverse=True, return_counts=True)
    owner = np.repeat(np.arange(len(episodes)), sizes)
    for share, common in TESTS:
        rare = counts[row] <= np.clip(common * len(episodes), *COMMON)
        has = csr_array((np.ones(rare.sum()), (owner[rare], row[rare])), (len(sizes), len(counts)))
        shared = (has[:first] @ has[first:].T).tocoo()
        shorter = np.minimum(sizes[shared.row], sizes[shared.col + first])
        for found in np.flatnonzero(shared.data >= np.maximum(FEWEST, share * shorter))[:1]:
            return int(shared.row[found]), int(shared.col[found]) + first
    return None
