"""Products and solves with a factor U, stored by rows as in `conditionals`."""

import numpy as np

from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array


@unlocked
def times(members: Array, factor: Array, x: Array) -> Array:
    """Return U x."""
    found = np.empty(len(members))
    for i in range(len(members)):
        total = 0.0
        for j in range(members.shape[1]):
            total += factor[i, j] * x[members[i, j]]
        found[i] = total
    return found


@unlocked
def transposed_times(members: Array, factor: Array, x: Array) -> Array:
    """Return Uᵀ x."""
    found = np.zeros(len(members))
    for i in range(len(members)):
        for j in range(members.shape[1]):
            found[members[i, j]] += factor[i, j] * x[i]
    return found


@unlocked
def solve(members: Array, factor: Array, x: Array, f: Array) -> Array:
    """Complete f, whose other points are known, so that U f = x. Parents come first."""
    last = members.shape[1] - 1
    for i in range(len(members)):
        total, f[members[i, last]] = x[i], 0.0
        for j in range(last):
            total -= factor[i, j] * f[members[i, j]]
        f[members[i, last]] = total / factor[i, last]
    return f


@unlocked
def transposed_solve(members: Array, factor: Array, x: Array) -> Array:
    """Return U⁻ᵀ x. Parents come first."""
    found, last = x.copy(), members.shape[1] - 1
    for i in range(len(members) - 1, -1, -1):
        solved = found[i] / factor[i, last]
        for j in range(last):
            found[members[i, j]] -= factor[i, j] * solved
        found[i] = solved
    return found


@unlocked
def add_outer(members: Array, target: Array, left: Array, right: Array) -> None:
    """Add the entries of left · rightᵀ that U has."""
    for i in range(len(members)):
        for j in range(members.shape[1]):
            target[i, j] += left[i] * right[members[i, j]]
