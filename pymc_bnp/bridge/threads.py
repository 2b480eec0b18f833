"""Share a loop among the cores that no other chain is using."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.bridge.linalg import FAST_MATH

# numba's own pool is not safe under both nutpie's threads and PyMC's forks.
unlocked = cached_jit(nogil=True, fastmath=FAST_MATH, error_model="numpy")

_callers: list[None] = []  # appending and popping are atomic


def cores() -> int:
    """A worker process keeps to one core, since its siblings run the other chains."""
    if multiprocessing.parent_process() is not None:
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    usable = numba.config.NUMBA_NUM_THREADS
    return min(usable, int(limit) or usable) if limit.isdigit() else usable


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "pymc_bnp")


def in_pieces[T](work: Callable[[int, int], T], count: int, size: int) -> list[T]:
    """Return `work(start, stop)` for each piece. The pieces do not depend on the cores."""
    starts = range(0, count, size)
    results: dict[int, T] = {}

    def run(start: int) -> None:
        results[start] = work(start, min(start + size, count))

    _callers.append(None)
    try:
        # All callers queue on one pool, so together they use no more threads than it has.
        is_shared = len(starts) > 1 and len(_callers) < cores()
        list((_pool(os.getpid()).map if is_shared else map)(run, starts))
    finally:
        _callers.pop()
    return [results[start] for start in starts]
