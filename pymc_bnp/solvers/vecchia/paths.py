"""Continue the radial terms from noisy or exact values at the sites."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.conditioning import continue_locally
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia import triangular
from pymc_bnp.solvers.vecchia.conditionals import conditionals
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.ordering import maximin_order, nearby_order, nearest, nearest_earlier

_MAX_GAIN = 8.0  # the sum of a point's absolute weights on earlier new points
_DAMPING = 1e-3  # white noise at the new points, as a share of that at the sites


def _stable_factor(
    rule: Rule, kernel: Kernel, coordinates: Array, nugget: Array, members: Array
) -> Array:
    """Return U for the new points, with a little noise at them if their recursion could blow up.

    Each sees other noisy sites, so a drawn path is not quite as smooth as a smooth kernel expects.
    Its huge weights on close, exact parents would amplify that from one point to the next.
    """
    factor = conditionals(kernel, coordinates, np.r_[nugget, np.zeros(len(members))], members)
    if not (rule.damps_paths and nugget.any()) or members.shape[1] >= len(coordinates):
        return factor
    gains = np.abs(factor[:, :-1] * (members[:, :-1] >= len(nugget))).sum(axis=1) / factor[:, -1]
    if gains.max() <= _MAX_GAIN:
        return factor
    damping = np.full(len(members), _DAMPING * np.median(nugget))
    return conditionals(kernel, coordinates, np.r_[nugget, damping], members)


class Continuation:
    """Joint paths take the new points in maximin order, each given its nearest sites and earlier
    points. Pointwise draws use the sites alone. Successive draws share what they can.
    """

    def __init__(self, rule: Rule, terms: Terms, sites: Array) -> None:
        self.rule, self.sites, self.coordinates = rule, sites, terms.coordinates(sites)
        self._plans, self._factors = Memo(), Memo()

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.coordinates * self.rule.metric)

    def _neighbours(self, coordinates: Array) -> Array:
        if not len(self.sites):
            return np.zeros((len(coordinates), 0), dtype=int)
        return nearest(self._tree, coordinates * self.rule.metric, self.rule.for_prediction)

    def draw(
        self,
        terms: Terms,
        kernel: Kernel,
        values: Array,
        nugget: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        """Draw at the target, given `values` at the sites with noise variances `nugget`."""
        if not (terms.part(target.terms) and len(target.points)):
            return np.zeros(len(target.points))
        if not terms.is_tabulated(target):
            return self._densely(terms, values, nugget, target, rng)
        key = target.points, target.joint
        coordinates, members, index = self._plans.get(key, lambda: self._plan(terms, *key))
        if terms.is_warped:
            first_rows = np.unique(index, return_index=True)[1]
            coordinates = terms.positions(np.concatenate([self.sites, target.points[first_rows]]))
        factor = self._factors.get(
            (*key, *kernel, nugget, *[coordinates] * terms.is_warped),
            lambda: _stable_factor(self.rule, kernel, coordinates, nugget, members),
        )
        normals = rng.standard_normal(len(members))
        return triangular.solve(members, factor, normals, np.r_[values, 0 * normals])[index]

    def _plan(self, terms: Terms, points: Array, joint: bool) -> tuple[Array, Array, Array]:
        """Return the sites' and then the points' coordinates, the members, and each row's place."""
        known, count, metric = len(self.sites), self.rule.for_prediction, self.rule.metric
        check_memory(
            24 * count * len(points),
            f"Joint paths at {len(points):,} points",
            "Pass joint=False, which works in chunks.",
        )
        new, index = distinct_rows(terms.coordinates(points))
        order = (maximin_order if joint else nearby_order)(new * metric)
        coordinates = np.concatenate([self.coordinates, new[order]])
        if joint:
            members = nearest_earlier(coordinates * metric, count, known)
        else:
            members = np.c_[self._neighbours(new[order]), known + np.arange(len(new))]
        return coordinates, members.astype(np.uint32), known + np.argsort(order)[index]

    def _densely(
        self,
        terms: Terms,
        values: Array,
        nugget: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        whole = terms.part()
        assert whole
        chosen = target.terms and [k for k, i in enumerate(terms.radial) if i in target.terms]
        coordinates = terms.coordinates(target.points)
        given = whole, self.sites, values, nugget, self._neighbours(coordinates), coordinates
        return continue_locally(*given, replace(target, terms=chosen), rng)
