"""Read a solver's sizes, and refuse a job before it runs out of memory."""

from numbers import Integral
from typing import Any

from pymc_bnp.backend import resources
from pymc_bnp.solvers.base import TooLargeError

_SHARE = 0.5  # of the machine's memory


def read_count(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
    return int(value)


def check_memory(needed: float, job: str, remedy: str) -> None:
    if needed > _SHARE * (total := resources.memory()):
        raise TooLargeError(
            f"{job} would take {needed / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} GB. "
            f"{remedy}"
        )
