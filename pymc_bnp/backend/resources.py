"""How much memory there is."""

import os
from contextlib import suppress
from pathlib import Path


def memory() -> float:
    """Return the bytes that this machine or its container has."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=16e9)
