"""exp and log without calls or branches, so that a loop over them vectorises.

The C library's take one number at a time, and are most of a large likelihood's cost. These agree
with them to a few units in the last place, and at 0, infinity and NaN.
"""

from math import factorial

import numba
import numpy as np

# Reordering the sums would undo the two-part log 2, and the rounding by `_SHIFT`.
_exactly = numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True)

_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_SHIFT = 1.5 * 2.0**52  # adding it rounds to a whole number, which the last bits then hold
_SHIFT_BITS = np.float64(_SHIFT).view(np.int64)
_HALF_ROOT_BITS = np.float64(0.5**0.5).view(np.int64)
_EXP_SERIES = tuple(1 / factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(21, 1, -2))


@_exactly
def _two_to(power: int) -> float:
    return np.int64((power + 1023) << 52).view(np.float64)


@_exactly
def exp(x: float) -> float:
    """Return eˣ, by a series without branches, so that a loop of it vectorises."""
    x = -750.0 if x < -750 else 710.0 if x > 710 else x
    shifted = x * (1 / np.log(2)) + _SHIFT
    rest, total = x - (shifted - _SHIFT) * _LOG2_HIGH - (shifted - _SHIFT) * _LOG2_LOW, 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    # Two factors reach the subnormal numbers and infinity.
    power = np.float64(shifted).view(np.int64) - _SHIFT_BITS
    return total * _two_to(power >> 1) * _two_to(power - (power >> 1))


@_exactly
def log(x: float) -> float:
    """Return the logarithm, by a series without branches."""
    lift = 64 if x < 2.0**-1000 else 0
    bits = np.float64(x * _two_to(lift)).view(np.int64)
    power = (bits - _HALF_ROOT_BITS) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    ratio, total = (near_one - 1) / (near_one + 1), 0.0
    for coefficient in _ATANH_SERIES:
        total = (total + coefficient) * (ratio * ratio)
    doublings = np.int64(power - lift + _SHIFT_BITS).view(np.float64) - _SHIFT
    found = doublings * _LOG2_HIGH + (2 * ratio + (2 * ratio * total + doublings * _LOG2_LOW))
    return float(found) if 0 < x < np.inf else -np.inf if x == 0 else np.nan if x < 0 else x


@_exactly
def log1p(x: float) -> float:
    """Return log(1 + x), corrected for the rounding of 1 + x."""
    whole = 1 + x
    lost = (x - (whole - 1)) / whole  # to rounding
    return log(whole) + (lost if (whole > 0) & (whole < np.inf) else 0.0)
