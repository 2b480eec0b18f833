"""The search for the columns of a joint density.

Columns can depend on each other and have flat margins, so adding one at a time would miss them.
Every column, pair and triple is screened by a smooth test, and the most promising are fitted.
"""

from itertools import combinations

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.bases import Waves
from pymc_bnp.solvers.joint.evidence import Evidence, JointFit

# The numbers of cosines along each axis that are tested, by the number of columns.
_ORDERS = {1: (2, 4, 8, 16, 32), 2: (1, 2, 4, 7), 3: (1, 2, 3)}
_SCREENED_ROWS = 10_000
_FITTED = 4  # patterns of each size
_COLUMN_NATS = 1.0  # by which a test overrates each column, since it chooses its own prior

type Gains = dict[tuple[int, ...], float]


def smooth_test(squares: Array, count: int) -> Array:
    """Return the log Bayes factor of `count` scores with this sum of squares, at its best prior."""
    ratio = np.maximum(squares / count, 1)
    return count * (ratio - 1 - np.log(ratio)) / 2


def screen(levels: Array, rho: float, largest: int) -> Gains:
    """Return roughly the nats that each set of columns gains, beyond those that its subsets do."""
    rng, width = np.random.default_rng(0), levels.shape[1]
    levels = rng.permutation(levels)[:_SCREENED_ROWS]
    # Ranks keep a column's own shape out of its interactions. The shuffle has broken their ties.
    ranks = (levels.argsort(axis=0, kind="stable").argsort(axis=0) + 0.5) / len(levels)
    found: Gains = {}
    for size in range(1, largest + 1):
        top, values = _ORDERS[size][-1], levels if size == 1 else ranks
        waves = Waves.cosine(top + 1)(values.T.ravel())[1:].reshape(top, width, -1).swapaxes(0, 1)
        for first in combinations(range(width), size - 1):
            products, start = np.ones((1, len(levels))), max(first, default=-1) + 1
            for column in first:
                products = (products[:, None] * waves[column]).reshape(-1, len(levels))
            sums = (waves[start:] @ products.T).reshape(-1, *[top] * size)
            squares, axes = rho * sums**2 / len(levels), tuple(range(1, size + 1))
            tests = [
                smooth_test(squares[:, *[slice(order)] * size].sum(axis=axes), order**size)
                for order in _ORDERS[size]
            ]
            found |= {(*first, j): gain for j, gain in enumerate(np.max(tests, axis=0), start)}
    return found


def fit_patterns(evidence: Evidence) -> list[JointFit]:
    """Return the fits of the empty pattern and of the promising ones."""
    prior, levels = evidence.prior, evidence.sample.coordinates
    if prior.selection is None:
        chosen = _shortlist(screen(levels, evidence.rho, len(prior.log_sizes) - 1), prior.log_sizes)
    else:
        chosen = [tuple(np.flatnonzero(prior.selection).tolist())] * bool(prior.selection.any())
    empty, *starts = (evidence.flat(one, np.eye(levels.shape[1])[[*one]]) for one in [(), *chosen])
    return [empty, *map(evidence.scan, starts)]


def _shortlist(gains: Gains, log_sizes: Array) -> list[tuple[int, ...]]:
    """Return the best patterns of each size, of those that beat all their subsets."""
    best: Gains = {(): log_sizes[0]}
    worthwhile: dict[int, Gains] = {}
    for members in gains:  # the smaller come first
        size = len(members)
        parts = (part for k in range(1, size + 1) for part in combinations(members, k))
        own = sum(map(gains.__getitem__, parts)) + log_sizes[size] - _COLUMN_NATS * size
        rival = max(map(best.__getitem__, combinations(members, size - 1)))
        best[members] = max(own, rival)
        if own > rival:
            worthwhile.setdefault(size, {})[members] = own
    each = (sorted(own, key=own.__getitem__)[-_FITTED:] for own in worthwhile.values())
    return [members for own in each for members in own]
