"""Intercepts, slopes and factors: the terms that a model matrix holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.protocols import HasBasis

INTERCEPT = "Intercept"
# How a column of a model matrix reads an input, where it is no indicator of a level's code.
VALUE, UNUSED = -1, -2
_ALIASED = 1e-9  # the share of a column that earlier ones leave
_MAX_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class FewFeatures(HasBasis):
    """Independent coefficients of one `scale`, on features that are the whole process."""

    scale: Any = None

    is_series = False
    is_finite = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_single("scale", self.scale)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"scale": self.scale}

    @property
    def _size(self) -> int:
        return 1

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        return ProductBasis([], np.zeros((self._size, 0), dtype=int))

    def log_weights(self, basis: ProductBasis) -> Numeric:
        return namespace(self.scale).log(self.scale) + np.zeros(basis.size)

    def _at(self, points: Array, derivative: Orders) -> Array:
        return self.features(self.generous_basis(BasisRequest(0)), points, derivative)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self.scale**2 * (self._at(a, da).T @ self._at(b, db))

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return self.scale**2 * (self._at(points, derivative) ** 2).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Constant(FewFeatures):
    """One normal number, the same at every input."""

    @property
    def selections(self) -> list[Any]:
        return []

    def place(self, schema: Schema, points: Array) -> Self:
        return self.evolve(domain=Box([], np.zeros(0), np.zeros(0)))


@dataclass(frozen=True, eq=False)
class Parametric(FewFeatures):
    """Column j of a model matrix is a product over the domain's axes, as `readings[j]` says.

    The prior is on those columns once each has been made orthogonal to the earlier ones, and
    scaled, so it depends on no unit or origin. A first column labelled `INTERCEPT` only serves
    that. The matrix's coefficients are `loadings` times the weights.
    """

    labels: Sequence[str] = ()  # of each column's term
    readings: Any = None
    loadings: Any = None

    @classmethod
    def of(cls, columns: Sequence[tuple[str, dict[int, int]]], points: Array, scale: Any) -> Self:
        """Build it from each column's label and its reading of each axis that it uses."""
        if len(columns) > _MAX_COLUMNS:
            raise ValueError(
                f"The slopes and factors have {len(columns):,} coefficients, and the limit is "
                f"{_MAX_COLUMNS}. Give a factor of many levels as group effects, with re(...)."
            )
        axes = sorted({axis for _, own in columns for axis in own})
        readings = np.array([[own.get(axis, UNUSED) for axis in axes] for _, own in columns])
        domain = Box(axes, np.zeros(len(axes)), np.ones(len(axes)))
        labels = [label for label, _ in columns]
        return cls(scale, labels, readings, domain=domain).standardised(points)

    def matrix(self, points: Array, derivative: Orders = None) -> Array:
        """Return the model matrix, or its derivative, with a row for each of its columns."""
        found = np.ones((len(self.labels), len(points)))
        orders, elsewhere = self.domain.split(derivative or [0] * points.shape[1])
        each = zip(points.T[self.domain.axes], self.readings.T, orders, strict=True)
        for x, readings, order in each:
            found[readings >= 0] *= np.equal.outer(readings[readings >= 0], x)
            found[readings == VALUE] *= (x, 1, 0)[min(order, 2)]
            found[readings != VALUE] *= not order
        return found * (not elsewhere)

    def axes_of(self, labels: Sequence[str]) -> list[int]:
        """Return the encoded columns that the terms with these labels read."""
        is_read = (self.readings[np.isin(self.labels, labels)] != UNUSED).any(axis=0)
        return np.array(self.domain.axes)[is_read].tolist()

    def standardised(self, points: Array) -> Self:
        _, index = distinct_rows(points[:, self.domain.axes])
        first, counts = np.unique(index, return_index=True, return_counts=True)[1:]
        columns = self.matrix(points[first]) * np.sqrt(counts)
        return self.standardised_by(columns, (columns != 0) @ counts, len(points))

    def standardised_by(self, columns: Array, nonzero: Array, count: int) -> Self:
        """Take any vectors with the inner products of the matrix's columns over `count` rows.

        `nonzero` counts the rows in which each column is not zero.
        """
        units, loadings = np.zeros_like(columns), np.eye(len(columns))
        in_columns = np.zeros_like(loadings)  # each of the orthonormal `units`
        for j, column in enumerate(columns):
            left = column
            for _ in range(2):  # the second pass removes what rounding left
                overlaps = units[:j] @ left
                left, loadings[j] = (
                    left - overlaps @ units[:j],
                    loadings[j] - overlaps @ in_columns[:j],
                )
            if (length := np.linalg.norm(left)) > _ALIASED * np.linalg.norm(column):
                units[j], in_columns[j] = left / length, loadings[j] / length
            else:  # the data cannot tell its coefficient from the others
                length, loadings[j] = np.linalg.norm(column), np.eye(len(columns))[j]
            # A rare level is scaled on its own rows, so that its prior is like any other's.
            rows = nonzero[j] if (self.readings[j] >= 0).any() else count
            loadings[j] *= np.sqrt(rows) / length if length else 1.0
        return self.evolve(loadings=loadings[int(self.labels[0] == INTERCEPT) :].T)

    @property
    def _size(self) -> int:
        return self.loadings.shape[1]

    def features(self, basis: ProductBasis, points: Array, derivative: Orders = None) -> Array:
        return self.loadings.T @ self.matrix(points, derivative)

    def bandlimit(self, basis: ProductBasis) -> float:
        return np.inf if (self.readings >= 0).any() else 0.0
