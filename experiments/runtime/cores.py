"""How many cores this process may keep busy."""

import os

CORES = "OCTAP_CORES"  # set for a run that shares its machine with others of its study


def usable_cores() -> int:
    if share := os.environ.get(CORES):
        return int(share)
    # A cluster job may be confined to a few of its node's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's share
