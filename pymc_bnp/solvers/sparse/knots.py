"""A margin in space or time: Vecchia's regressions on the first sites in maximin order.

Those sites are its knots. Any other site is interpolated from the knots nearest to it.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.inputs import distinct_rows, find_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.protocols import radial_form, state_block
from pymc_bnp.solvers.radial.pairs import JITTER
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.sparse.margins import GridMargin, Regressions
from pymc_bnp.solvers.sparse.structure import is_stationary, learnt_shapes
from pymc_bnp.solvers.sparse.table import LatticeTable
from pymc_bnp.solvers.vecchia.conditionals import conditionals
from pymc_bnp.solvers.vecchia.ordering import maximin_order, nearby_order, nearest, nearest_earlier

# Saved draws rely on these, and on the numbers of neighbours below.
_SPACING = 0.2  # of the table, in the log of a hyperparameter
_NUGGET = 1e-8  # as a share of the variance, without which a smooth kernel's weights are huge
_STRETCHED_NUGGET = 1e-3
# Near neighbours hide less of a process with more inputs, or a smoother one. These go by the
# number of inputs, and then by the smoothness up to each of `_SMOOTHNESS`.
_SMOOTHNESS = 1.1, 1.7, 3.0, np.inf
_NEIGHBORS = {1: (10, 10, 12, 20), 2: (16, 16, 32, 64), 3: (24, 40, 128, 128)}
_IN_PRODUCT, _AFFORDED, _MAX_ENTRIES = 0.6, 40, 130_000
_CANDIDATES = 4  # sites for each knot, among which a new metric chooses
_APART, _TIE_BREAK = 1e3, 1e-8  # groups, and points on a grid, in units of the box

_FIRST_BANDWIDTH, _FIRST_NU = 5.0, 1.5
_PROBES = 400
_COARSE_ENOUGH, _BUILT_FINENESS, _MAX_FINENESS = 0.15, 2, 4


@dataclass(frozen=True, eq=False)
class KnotMargin(GridMargin):
    """`process` has unit scale, and the `learnt` hyperparameters at their reference values.

    `sites` holds the columns `axes` of inputs that have `width`. If `is_grouped`, the last of those
    numbers independent groups. The first `count` sites, once reordered, are the knots.
    """

    process: Any
    learnt: list[str]
    axes: list[int]
    width: int
    is_grouped: bool
    sites: Array
    count: int
    is_alone: bool  # in its term
    given_neighbors: int | None
    fineness: int = 0  # each step halves a smooth process's table, and cuts a nugget 16 times

    @classmethod
    def over(
        cls, factor: Process, points: Array, by: list[int], neighbors: int | None, is_alone: bool
    ) -> KnotMargin:
        """Return it with every site as a knot."""
        shapes, span = learnt_shapes(factor), factor.domain.span

        def first(name: str, value: Any) -> Any:
            if name not in shapes:
                return 1.0 if name == "scale" else value
            ls = (span if shapes[name] else span.max()) / (np.sqrt(2) * _FIRST_BANDWIDTH)
            usual = {"nu": _FIRST_NU, "bandwidth": _FIRST_BANDWIDTH, "ls": ls}[name]
            return usual * np.ones(shapes[name]) if shapes[name] else float(usual)

        axes = [*factor.input_axes, *by]
        sites = distinct_rows(points[:, axes])[0]
        fields = factor.map(first), list(shapes), axes, points.shape[1], bool(by), sites
        margin = cls(*fields, len(sites), is_alone, neighbors)
        fineness = _BUILT_FINENESS * (margin._is_table_fine or margin._may_stretch)
        return margin.evolve(sites=sites[maximin_order(margin.placed(sites))], fineness=fineness)

    @cached_property
    def neighbors(self) -> int:
        """The number of a knot's parents."""
        if self.given_neighbors or self._is_markov:
            return self.given_neighbors or 1
        inputs = self.process.domain.ndim
        usual = _NEIGHBORS[inputs][int(np.searchsorted(_SMOOTHNESS, self._smoothness))]
        if inputs == 1 and not self.is_alone:
            return int(_IN_PRODUCT * usual)
        return min(usual, max(_MAX_ENTRIES // self.count, _AFFORDED))

    @property
    def _smoothness(self) -> float:
        return self.process.hyperparameters.get("nu", np.inf)

    @property
    def _is_table_fine(self) -> bool:
        """A smooth process's weights change fast with the lengthscale."""
        return bool(self.learnt) and self._smoothness > _SMOOTHNESS[1]

    @property
    def _may_stretch(self) -> bool:
        """Where one input's lengthscale can grow far past another's, weights can grow too."""
        return any(np.size(self.process.hyperparameters[name]) > 1 for name in self.learnt)

    @property
    def _spacing(self) -> float:
        return _SPACING / 2 ** (self.fineness * self._is_table_fine)

    @property
    def nugget(self) -> float:
        """The share of the variance that is added at each node, as white noise."""
        least = _NUGGET * (self._is_stationary and ("nu" in self.learnt or self._smoothness > 2))
        return max(least, self._may_stretch * _STRETCHED_NUGGET / 16**self.fineness)

    def fineness_for(self, share: float) -> int:
        """Return the least that hides the table and the nugget, if the data leave this variance."""
        if not (self._is_table_fine or self._may_stretch):
            return self.fineness
        return int(np.clip(np.ceil(np.log2(_COARSE_ENOUGH / share) / 4), 0, _MAX_FINENESS))

    @property
    def _is_markov(self) -> bool:
        block = None if "nu" in self.learnt else state_block(self.process)
        return block is not None and block.size == 1

    @property
    def size(self) -> int:
        return self.count

    @cached_property
    def group_count(self) -> int:
        return len(np.unique(self.sites[:, -1])) if self.is_grouped else 1

    @cached_property
    def reference(self) -> Array:
        values = [np.ravel(self.process.hyperparameters[name]) for name in self.learnt]
        return np.log(np.concatenate([[], *values]))

    def process_at(self, logs: Array) -> Any:
        """Return the process at these logs of its learnt hyperparameters."""
        values = iter(np.exp(logs).tolist())

        def taken(name: str, value: Any) -> Any:
            if name not in self.learnt:
                return value
            return np.array([next(values) for _ in value]) if np.ndim(value) else next(values)

        return self.process.map(taken)

    def resized(self, count: int, reference: Array, fineness: int) -> KnotMargin:
        """Return it with at most `count` knots, chosen for these logs of the hyperparameters."""
        count = min(count, len(self.sites))
        return self._resized.get(
            (count, reference, fineness),
            lambda: self.evolve(count=count, process=self.process_at(reference), fineness=fineness),
        )

    @cached_property
    def _resized(self) -> Memo:
        return Memo(32)

    # Geometry

    def as_points(self, sites: Array) -> Array:
        """Return whole rows of inputs, which hold ones in the columns that it does not read."""
        points = np.ones((len(sites), self.width))
        points[:, self.axes] = sites
        return points

    def _coordinates(self, sites: Array) -> Array:
        form, points = radial_form(self.process), self.as_points(sites)
        return np.ascontiguousarray(
            (form.coordinates if form else self.process.domain.to_unit)(points)
        )

    @property
    def metric(self) -> Array:
        """The weights of the coordinates in a search for neighbours. The largest is 1."""
        rates = form.rates if (form := radial_form(self.process)) else np.ones(1)
        return (rates / rates.max()).clip(1e-6)

    def placed(self, sites: Array) -> Array:
        """Return positions whose distances say which sites are neighbours, with no ties."""
        found = self._coordinates(sites) * self.metric
        # Unlike a Generator's, this stream is the same in every release of NumPy.
        found += np.random.RandomState(0).uniform(0, _TIE_BREAK, found.shape)
        return np.c_[found, _APART * sites[:, -1]] if self.is_grouped else found

    @cached_property
    def knots(self) -> Array:
        """The sites that are nodes, in the nodes' order."""
        candidates = self.sites[: _CANDIDATES * self.count]
        knots = candidates[maximin_order(self.placed(candidates))[: self.count]]
        # A Markov process needs one parent if they are taken from left to right.
        return knots[np.lexsort(knots.T)] if self.neighbors == 1 else knots

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.placed(self.knots))

    def nearest_knots(self, sites: Array, count: int) -> Array:
        """Return a row of knots for each site."""
        order = nearby_order(placed := self.placed(sites))
        return nearest(self._tree, placed[order], count)[np.argsort(order)]

    # Regressions

    def _regressions(self, new: Array, members: Array, spacing: float) -> Regressions:
        """Regress the last entry of each row of `members` on the others, which it also pads."""
        sites, members = np.concatenate([self.knots, new]), members.astype(np.uint32)
        if self.is_grouped:
            groups = sites[members, -1]
            members = np.where(groups == groups[:, -1:], members, members[:, -1:])
        is_parent = members != members[:, -1:]
        function = partial(self._solve, sites, self._coordinates(sites), members, is_parent)
        starts = np.r_[0, is_parent.sum(axis=1).cumsum()]
        return Regressions(starts, members[is_parent], LatticeTable(function, spacing))

    def _solve(
        self, sites: Array, coordinates: Array, members: Array, is_parent: Array, logs: Array
    ) -> Array:
        process = self.process_at(logs)
        if self._is_stationary:
            nugget = np.full(len(sites), self.nugget)
            kernel = Terms(process).kernel(self.as_points(sites[:1]))
            root = conditionals(kernel, coordinates, nugget, members)
        else:
            root = _root_from_kernel(process, self.as_points(sites), members, is_parent)
        return np.concatenate([(root / -root[:, -1:])[is_parent], -np.log(root[:, -1])])

    @property
    def for_prediction(self) -> int:
        """The number of parents of a new node."""
        return max(5 * self.neighbors // 4, 12)

    @cached_property
    def _is_stationary(self) -> bool:
        return is_stationary(self.process)

    @cached_property
    def regressions(self) -> Regressions:
        members = nearest_earlier(self._tree.data, self.neighbors)
        return self._regressions(self.sites[:0], members, self._spacing)

    def _on_knots(self, new: Array, count: int, spacing: float) -> Regressions:
        members = np.c_[self.nearest_knots(new, count), self.count + np.arange(len(new))]
        return self._regressions(new, members, spacing)

    @property
    def _interpolating(self) -> int:
        """The number of knots that a site reads."""
        return min(max(self.neighbors // 2, 4 * self.process.domain.ndim), _AFFORDED)

    def _new_sites(self, points: Array) -> tuple[Array, Array]:
        """Return the distinct sites that are no knots, and each point's place among all."""
        own = points[:, self.axes]
        is_new = (index := find_rows(self.knots, own)) < 0
        new, places = distinct_rows(own[is_new]) if is_new.any() else (own[:0], index[:0])
        index[is_new] = self.count + places
        return new, index

    def is_fitted(self, points: Array) -> bool:
        return bool((find_rows(self.sites, points[:, self.axes]) >= 0).all())

    def loadings(self, points: Array) -> sparse.csr_array:
        new, index = self._new_sites(points)
        matrix = sparse.eye_array(self.count, format="csr")
        if len(new):
            starts, parents, table, _ = self._on_knots(new, self._interpolating, self._spacing)
            weights = table.function(self.reference)[: len(parents)]
            others = sparse.csr_array((weights, parents, starts), (len(new), self.count))
            matrix = sparse.vstack([matrix, others], format="csr")
        return matrix[index]

    def omitted_variance(self, logs: Array) -> float:
        """Return the mean variance that the interpolation leaves out at the sites."""
        if self.count == len(self.sites):
            return 0.0
        probes = self.sites[np.linspace(0, len(self.sites) - 1, _PROBES).astype(int)]
        new, index = self._new_sites(self.as_points(probes))
        if not len(new):
            return 0.0
        log_sd = self._on_knots(new, self._interpolating, self._spacing).table.function(logs)[
            -len(new) :
        ]
        return float(np.r_[np.zeros(self.count), np.exp(2 * log_sd)][index].mean())

    def extension(self, points: Array, joint: bool) -> tuple[Regressions, Array]:
        return self._extensions.get((points, joint), lambda: self._extension(points, joint))

    @cached_property
    def _extensions(self) -> Memo:
        return Memo()

    def _extension(self, points: Array, joint: bool) -> tuple[Regressions, Array]:
        new, index = self._new_sites(points)
        # An error in a new node is not handed on to the knots, so a coarser table serves.
        count, spacing = self.for_prediction, 2 * self._spacing
        if not len(new):
            return Regressions.independent(0), index
        if not joint:
            return self._on_knots(new, count, spacing), index
        order = maximin_order(placed := self.placed(new))
        members = nearest_earlier(np.r_[self._tree.data, placed[order]], count, self.count)
        places = np.r_[: self.count, self.count + np.argsort(order)]
        return self._regressions(new[order], members, spacing), places[index]


def _root_from_kernel(process: Process, points: Array, members: Array, is_parent: Array) -> Array:
    """As `conditionals`, for a process that has only a kernel, on few points."""
    root = np.zeros(members.shape)
    used = np.c_[is_parent[:, :-1], np.ones(len(root), dtype=bool)]
    for row, own, is_used in zip(root, members, used, strict=True):
        covariance = process.kernel(points[own[is_used]], points[own[is_used]])
        covariance += JITTER * max(covariance.max(), 1e-10) * np.eye(len(covariance))
        row[is_used] = np.linalg.inv(np.linalg.cholesky(covariance))[-1]
    return root
