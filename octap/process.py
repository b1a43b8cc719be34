"""Settings for a process that is Octap's own. A program that imports Octap keeps its own."""

import ctypes
import os
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for `mallopt`


def tune() -> None:
    """Before torch is imported. None of this changes a result."""
    # A thread that spins for a descheduled peer holds the core that the peer needs.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update returns its activations to the kernel, and faults them in again.
        library = ctypes.CDLL(None)
        library.mallopt(MMAP_THRESHOLD, 2**25)
        library.mallopt(TRIM_THRESHOLD, 2**30)
