"""Refuse a job before it runs out of memory."""

import psutil

from pymc_bnp.solvers.base import TooLargeError

_SHARE = 0.5  # of the machine's memory


def check_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a `job` that needs more bytes than half of the machine's memory."""
    if needed > _SHARE * (total := psutil.virtual_memory().total):
        raise TooLargeError(
            f"{job} would take {needed / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} GB. "
            f"{remedy}"
        )
