"""A basis's sufficient statistics over the rows of a Dask frame, at any resolution.

A pass gathers them for somewhat finer bases than were asked for. Most later requests are then
for some of those features, and need no pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.input_grid import InputGrid
from pymc_bnp.domains.partitions import FittedRows
from pymc_bnp.numerics.interpolation import LEAD
from pymc_bnp.processes.protocols import HasBasis, is_finite
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.chunks import SharedFeatures
from pymc_bnp.solvers.basis.design import Features, as_dense
from pymc_bnp.solvers.basis.ops import Moments
from pymc_bnp.solvers.basis.parts import row_chunks

_MOST_FEATURES = 5_000
_SPARE, _MOST_SPARED = 2.0, 600  # a multiple of the top frequency, and a number of features
_SAME = 1e-9  # the root-mean-square difference of two features
_BINS = {1: 2**16, 2: 2**14}  # of residuals, by number of inputs
_FEWEST_BINS = 16  # along an input, within a group

type View = tuple[tuple[int, ...], int | None]  # some axes, and that of any groups


@dataclass(frozen=True, eq=False)
class _Signed:
    """A term's basis, with random projections that identify each feature of one group."""

    basis: Any
    signatures: Array
    count: int  # of groups

    @classmethod
    def of(cls, term: HasBasis, basis: Any, points: Array) -> _Signed:
        form = term.factorised(basis, points[:1])
        probes = np.random.default_rng(0).standard_normal((len(points), 2)) / np.sqrt(len(points))
        chunks = row_chunks(len(points), form.basis.size)
        signatures = np.sum([form.shared(points[rows]) @ probes[rows] for rows in chunks], axis=0)
        return cls(basis, signatures, form.count)

    def places_of(self, other: _Signed) -> Array | None:
        """Return where another's features stand among these, if they are all here."""
        distances, places = KDTree(self.signatures).query(other.signatures)
        if distances.max() > _SAME:
            return None
        return (len(self.signatures) * np.arange(self.count)[:, None] + places).ravel()


@dataclass(frozen=True, eq=False)
class _Gathered:
    signed: Sequence[_Signed]
    features: SharedFeatures
    moments: Moments


class RowSums:
    """The sums that one `Regression` needs, of its response less `centre` and less any offsets.

    `points` are encoded rows that have each input's levels, range and long gaps.
    """

    def __init__(
        self, rows: FittedRows, points: Array, offset: Callable[[Array], Array], centre: float
    ) -> None:
        self.rows, self.points, self.centre = rows, points, centre
        self._response = partial(_centred, offset, centre)
        self._gathered: _Gathered | None = None
        self._held = Memo(4)

    def moments(self, features: Features) -> Held:
        """Return the `Moments` of these features."""

        def select() -> Held:
            gathered, places = self._serving(features)
            gram, with_y, with_one, totals = gathered.moments
            own = gram[np.ix_(places, places)], with_y[places], with_one[places], totals
            return Held(partial(Moments, *own))

        return self._held.get(tuple(features.bases), select)

    def binned_residuals(
        self, features: Features, weights: Array, views: Sequence[View]
    ) -> dict[View, tuple[Array, Array]]:
        """Make a pass, and return for each view its bins' places and standardised residuals."""
        gathered, places = self._serving(features)
        shared = gathered.features
        bins = [_Bins.of(view, self.points) for view in views]
        each = partial(
            _residual_sums, shared, np.bincount(places, weights, shared.size), bins, self._response
        )
        sums = self.rows.fold("Searching the residuals for structure", each, rows=shared.rows)
        return {view: one.read(*own) for view, one, own in zip(views, bins, sums, strict=True)}

    def _serving(self, features: Features) -> tuple[_Gathered, Array]:
        """Return sums that hold these features, and their places there."""
        terms = [term.require(HasBasis) for term in features.terms]
        wanted = [
            _Signed.of(*pair, self.points) for pair in zip(terms, features.bases, strict=True)
        ]
        known = self._gathered.signed if self._gathered else [None] * len(terms)
        signed = [*map(self._holding, terms, wanted, known, strict=True)]
        if not self._gathered or signed != known:
            self._gathered = self._gather(terms, signed)
        starts = np.cumsum([0, *(one.basis.size for one in signed)])
        each = zip(starts, signed, wanted, strict=False)
        return self._gathered, np.concatenate([at + one.places_of(own) for at, one, own in each])

    def _holding(self, term: HasBasis, wanted: _Signed, known: _Signed | None) -> _Signed:
        """Return the basis to gather for. Spare features cost little where they are on a grid."""
        if known and known.places_of(wanted) is not None:
            return known
        core = term.factorised(wanted.basis, self.points[:1]).core
        is_cheap = len(core.input_axes) == wanted.count == 1 and wanted.basis.size < _MOST_SPARED
        if is_finite(core) or not is_cheap:
            return wanted
        finer = _Signed.of(term, term.finer_basis(wanted.basis, _SPARE), self.points)
        return wanted if finer.places_of(wanted) is None else finer

    def _gather(self, terms: Sequence[HasBasis], signed: list[_Signed]) -> _Gathered:
        features = Features(terms, [one.basis for one in signed])
        if features.size > _MOST_FEATURES:
            raise TooLargeError(
                f"The terms need {features.size:,} basis functions, and on a Dask frame the limit "
                f"is {_MOST_FEATURES:,}. Use fewer groups, or bound the bandwidths' priors."
            )
        shared = SharedFeatures.of(features, self.rows.schema, self.points)
        each = partial(_moments, shared, self._response)
        sums = self.rows.fold("Summing over the rows", each, rows=shared.rows)
        return _Gathered(signed, shared, Moments(*sums))


def _centred(offset: Callable, centre: float, points: Array, y: Array) -> Array:
    return y - centre - offset(points)


def _moments(features: SharedFeatures, response: Callable, points: Array, y: Array) -> list[Array]:
    design, y, ones = features.design(points), response(points, y), np.ones(len(y))
    with_y, with_one = design.adjoint(np.column_stack([y, ones])).T
    return [as_dense(design.gram(ones, design)), with_y, with_one, np.r_[len(y), y.sum(), y @ y]]


@dataclass(frozen=True, eq=False)
class _Bins:
    """The cells of a grid along some axes, within each of `count` groups."""

    view: View
    grids: Sequence[InputGrid]
    count: int
    width: int  # of an encoded row

    @classmethod
    def of(cls, view: View, points: Array) -> _Bins:
        axes, by = view
        count = 1 if by is None else int(points[:, by].max()) + 1
        side = max(int((_BINS[min(len(axes), 2)] / count) ** (1 / len(axes))), _FEWEST_BINS)
        grids = [InputGrid.over(points[:, axis], side) for axis in axes]
        return cls(view, grids, count, points.shape[1])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, *(grid.size for grid in self.grids)

    def sums(self, points: Array, residuals: Array) -> Array:
        """Return each bin's number of rows, and the sum of their residuals."""
        (axes, by), size = self.view, int(np.prod(self.shape))
        index: Any = 0 if by is None else points[:, by].astype(np.int64)
        for axis, grid in zip(axes, self.grids, strict=True):
            index = index * grid.size + grid.locate(points[:, axis])[0]
        return np.array([np.bincount(index, own, size) for own in (None, residuals)])

    def read(self, counts: Array, sums: Array) -> tuple[Array, Array]:
        """Return a row of inputs for each bin that has rows, and its sum on one row's scale."""
        (axes, by), filled = self.view, np.flatnonzero(counts)
        groups, *cells = np.unravel_index(filled, self.shape)
        points = np.zeros((len(filled), self.width))
        for axis, grid, cell in zip(axes, self.grids, cells, strict=True):
            points[:, axis] = grid.nodes[cell + LEAD]
        if by is not None:
            points[:, by] = groups
        centred = sums - counts * sums.sum() / counts.sum()
        return points, centred[filled] / np.sqrt(counts[filled])


def _residual_sums(
    features: SharedFeatures,
    weights: Array,
    bins: Sequence[_Bins],
    response: Callable,
    points: Array,
    y: Array,
) -> list[Array]:
    residuals = response(points, y) - features.design(points).apply(weights)
    return [one.sums(points, residuals) for one in bins]
