"""How far one result lies from another."""

from math import inf
from typing import Any

import torch


def relative_error(found: Any, expected: Any) -> float:
    """By norm, of arrays, tensors or numbers. Infinite between different shapes."""
    ours, theirs = (torch.as_tensor(x).detach().cpu().double() for x in (found, expected))
    return float((ours - theirs).norm() / theirs.norm()) if ours.shape == theirs.shape else inf
