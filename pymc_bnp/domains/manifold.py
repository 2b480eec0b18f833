"""What a manifold or a graph gives a process: its Laplacian's eigenpairs, and quadrature."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import roots_sh_legendre

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.extent import patch_share
from pymc_bnp.domains.inputs import Schema

type Keys = Sequence[int | str] | None
type Orders = Sequence[int] | None  # of a derivative, one for each encoded column
type Spectrum = Callable[[Array], Numeric]  # log variances, up to a constant, at eigenvalues

_SUMMED = {1: 128}  # eigenvalues that a trace takes one by one, by dimension
_SUMMED_OTHERWISE = 1024
_NEGLIGIBLE = 1e-18
_TAIL_NODES, _TAIL_WEIGHTS = roots_sh_legendre(48)
_TAIL_REACH = 40.0  # in the log of the rank
_PLOTTED_FUNCTIONS = 4096


class Manifold:
    """A `domain=` that has a Laplacian."""

    # Whether it is an interval whose ends meet, so that it can stand beside terms on an interval.
    is_wrapped_interval: ClassVar[bool] = False
    _is_whole = False

    def as_whole(self) -> Self:
        """Return a copy that any inputs occupy in full, for a density, which needs f everywhere."""
        whole = copy(self)
        object.__setattr__(whole, "_is_whole", True)
        return whole

    def occupied(self, ambient: Array, diameter: float, span: float) -> float:
        """Return the share of `span` that inputs at these ambient coordinates occupy."""
        return 1.0 if self._is_whole else patch_share(ambient, diameter, span)

    def selection(self, keys: Keys) -> Any:
        """Return the keys of the columns to read, or a function that reads them from a frame."""
        return keys

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Space:
        """Return the manifold on the columns that `keys` select, as the draws will hold it."""
        raise NotImplementedError

    def for_sample(self, schema: Schema) -> Schema:
        """Return how a density on this domain reads its sample."""
        return schema

    def example(self) -> Any:
        """Return some inputs, for a model that observes nothing at a point."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Eigenbasis(Storable):
    """A space's first eigenfunctions."""

    eigenvalues: Array

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.eigenvalues)


class Space(Box):
    """A manifold fitted to the columns `axes`. The longest `span` is its longest wavelength.

    Eigenvalues are in the user's units, and eigenfunctions have a mean square of 1.
    """

    label: ClassVar[str]
    # Whether lengths and areas are those of its coordinates, so that a box's rules serve it.
    is_flat: ClassVar[bool] = False

    @property
    def manifold(self) -> Space:
        return self

    @property
    def ndim(self) -> int:
        """The intrinsic dimension."""
        return len(self.span)

    @property
    def capacity(self) -> float:
        """The number of eigenpairs."""
        return np.inf

    @property
    def mixing_time(self) -> float:
        """The time in which heat evens out: (diameter / π)² on a circle, square torus or sphere."""
        return float(self.ndim * (self.span.max() / (2 * np.pi)) ** 2)

    @property
    def unlisted(self) -> float:
        """How many more the manifold has, which were not computed."""
        return 0

    @property
    def component_count(self) -> int:
        """The number of connected components. Each has a constant eigenfunction of its own."""
        return 1

    def eigenvalues(self, count: int) -> Array:
        """Return the lowest, in order. Those of one eigenspace are equal to the last bit."""
        raise NotImplementedError

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        """Return the first eigenfunctions, with shape (size, points)."""
        raise NotImplementedError

    def quadrature(self, size: int) -> tuple[Array, Array]:
        """Return nodes, on `axes` alone, and volumes exact for products of `size` functions."""
        raise NotImplementedError

    def in_convention_of(self, inputs: Array, nodes: Array) -> Array:
        """Return `nodes` as the user would write them, where a place has several coordinates."""
        return nodes

    def plot_nodes(self, inputs: Array, is_fine: bool) -> Array:
        """Return nodes, on `axes` alone, at which to plot a function fitted at `inputs`."""
        return self.quadrature(_PLOTTED_FUNCTIONS if is_fine else _PLOTTED_FUNCTIONS // 4)[0]

    def plot_coordinates(self, points: Array) -> Array:
        """Return where to draw each point, with shape (points, 2)."""
        raise ValueError(f"A {self.label} has no coordinates to plot in. Use bnp.predict.")

    @property
    def plot_edges(self) -> Array:
        """Lines to draw beneath the points, with shape (lines, 2 ends, 2)."""
        return np.zeros((0, 2, 2))

    def ambient(self, points: Array) -> Array:
        """Return coordinates in a Euclidean space, in the user's units."""
        raise ValueError(f"A {self.label} has no ambient coordinates. Drop extrinsic=True.")

    def check(self, points: Array, derivative: Orders = None) -> None:
        if derivative is not None and self.split(derivative)[0].any():
            raise ValueError(f"derivative= is not available on a {self.label}.")

    def contains(self, points: Array, margin: float = 0.0) -> Array:
        return np.ones(len(points), dtype=bool)

    def bandlimit(self, basis: Eigenbasis) -> float:
        """Return the top frequency, if the functions are waves in the input itself."""
        return np.inf

    def remedy(self, size: float) -> str:
        """Say how to get this many eigenpairs."""
        return f"Pass solver=bnp.solvers.Basis(size={size:.0f})."

    def distinct(self, points: Array) -> int:
        """Count the different places, up to rounding error."""
        return len(np.unique(self.to_unit(points).round(9) + 0.0, axis=0))

    def first(self, count: float, limit: float = np.inf) -> Eigenbasis:
        """Return the whole eigenspaces that hold `count` functions, or that fit in `limit`."""
        count = int(np.clip(count, 1, min(limit, self.capacity)))
        values = self.eigenvalues(2 * count + 64)
        size = np.searchsorted(values, values[count - 1], "right")
        if size > limit:
            size = np.searchsorted(values, values[count - 1]) or size
        return Eigenbasis(values[:size])

    def ranks(self, basis: Eigenbasis) -> Array:
        """Return, for each function, the rank in its component of the first in its eigenspace."""
        return 1 + np.searchsorted(basis.eigenvalues, basis.eigenvalues)

    def balanced(self, logs: Numeric, size: int) -> Numeric:
        """Shift the first `size` log variances to give each component the largest's variance."""
        return logs

    def log_shares(self, spectrum: Spectrum, size: int = 0) -> tuple[Array, Numeric]:
        """Return the multiplicities of `levels`, and each function's log share of the variance."""
        levels, counts = self.levels(size)
        logs = spectrum(levels)
        xp, logs = namespace(logs), logs - logs.max()
        return counts, logs - xp.log(xp.dot(xp.exp(logs), counts))

    def levels(self, size: int = 0) -> tuple[Array, Array]:
        """Return eigenvalues and multiplicities that sum a smooth function over the spectrum.

        They are exact for at least the first `size` functions.
        """
        size = max(size, _SUMMED.get(self.ndim, _SUMMED_OTHERWISE))
        if size not in self._levels:
            head = self.first(size)
            exact = np.unique(head.eigenvalues, return_counts=True)
            self._levels[size] = tuple(
                map(np.concatenate, zip(exact, self.tail(head), strict=True))
            )
        return self._levels[size]

    @cached_property
    def _levels(self) -> dict[int, Any]:
        return {}

    def tail(self, head: Eigenbasis) -> tuple[Array, Array]:
        """Return the same for what follows `head`, by Weyl's law."""
        edge = self.eigenvalues(head.size + 1)[-2:].mean()
        logs = _TAIL_REACH * _TAIL_NODES**2
        steps = 2 * _TAIL_REACH * _TAIL_NODES * _TAIL_WEIGHTS
        return edge * np.exp(2 * logs / self.ndim), head.size * np.exp(logs) * steps

    def correlation(
        self, spectrum: Spectrum, a: Array, b: Array, da: Orders = None, db: Orders = None
    ) -> Numeric:
        """Return Σ S(λ) φ(a) φ(b), scaled to a mean variance of 1."""
        raise NotImplementedError

    def _sum(self, shares: Numeric, a: Array, b: Array, da: Orders, db: Orders) -> Numeric:
        """Return Σ share · φ(a) φ(b) over the first functions. A tensor's length must be known."""
        if namespace(shares) is np:
            size = len(shares := without_negligible(shares))
        else:
            size = shares.type.shape[0]
        return (shares * self.functions(size, a, da).T) @ self.functions(size, b, db)

    def radial(self, spectrum: Spectrum) -> Callable[[Array], Numeric] | None:
        """Return `correlation` as a function of the squared distance in `to_unit`, if it is one."""
        return None

    def variance(self, spectrum: Spectrum, points: Array, derivative: Orders = None) -> Array:
        """Return the diagonal of `correlation`. Here, every point is like every other."""
        found = self.correlation(spectrum, points[:1], points[:1], derivative, derivative)
        return np.full(len(points), found[0, 0])


def without_negligible(shares: Array) -> Array:
    """Return the shares of the variance up to the last that counts."""
    return shares[: 1 + np.flatnonzero(shares > _NEGLIGIBLE * shares.max()).max(initial=0)]


def numeric_columns(schema: Schema, axes: Sequence[int], label: str) -> list[Column]:
    """Return the columns, which must hold plain numbers."""
    columns = [schema.columns[axis] for axis in axes]
    for column in columns:
        if column.kind != "numbers":
            raise ValueError(
                f"{column.describe()} holds {column.kind}, and a {label} takes numbers. Convert "
                "it, or pick other columns by active_dims=."
            )
    return columns
