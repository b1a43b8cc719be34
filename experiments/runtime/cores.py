"""How many cores this process may keep busy."""

import os


def usable_cores() -> int:
    # A cluster job may be confined to a few of its node's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's share
