"""Priors for areal data: Besag's intrinsic autoregression, and the BYM2 model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pymc as pm
from scipy import sparse

from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.domains.graph import Graph
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.numerics.autoregression import Autoregression
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.protocols import HasBasis, HasSparseRoots, SparseRoot


@dataclass(frozen=True, eq=False)
class Areal(HasSparseRoots):
    """The scaled autoregression on a graph and, given a second scale, independent effects."""

    scale: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.hyperparameters.items():
            check_single(name, value)
        if self.domain is not None:
            self._graph()

    def _graph(self) -> Graph:
        if not isinstance(self.domain, Graph):
            raise ValueError(
                f"{type(self).__name__} needs domain=bnp.Graph(...), which says which areas are "
                "neighbours. For coordinates, use Matern."
            )
        return self.domain

    def place(self, schema: Schema, points: Array) -> Self:
        return self.evolve(domain=self._graph().fit_areas(schema, self.active_dims))

    def require[T: Process](self, protocol: type[T]) -> T:
        if protocol is HasBasis:
            raise ValueError(
                f"{type(self).__name__} has no basis, which solver='basis' and densities need. "
                "Use solver='auto' or, in a density, Heat or Matern on the Graph."
            )
        return super().require(protocol)

    @property
    def is_rough(self) -> bool:
        return True

    def nodes(self, points: Array) -> Array:
        return self.domain.locate(points)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        if da or db:  # along another input
            return np.zeros((len(a), len(b)))
        a, b = self.nodes(a), self.nodes(b)
        structured, *independent = self.root_scales
        found = structured**2 * self.domain.autoregression.covariance(a, b)
        return sum((scale**2 * (a[:, None] == b) for scale in independent), found)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        structured, *independent = self.root_scales
        found = structured**2 * self.domain.autoregression.variances[self.nodes(points)]
        return (found + sum(scale**2 for scale in independent)) * (not derivative)


@lru_cache(4)
def _roots(one: Autoregression) -> tuple[SparseRoot, SparseRoot]:
    """Return the structured root and the independent one, the same objects for every draw."""
    count = len(one.position)
    nothing = sparse.csr_array((count, count))
    return (
        SparseRoot(one.weights, one.log_sd, one.position, one.component),
        SparseRoot(nothing, np.zeros(count), np.arange(count), np.full(count, -1)),
    )


@dataclass(frozen=True, eq=False)
class Besag(Areal):
    """The intrinsic conditional autoregression (ICAR): an area is near its neighbours' mean.

    Its precision is the graph's Laplacian. Each component sums to zero, and is scaled so that the
    geometric mean of its variances is scale². An island is normal, with that variance.

    Parameters
    ----------
    scale : optional
        The standard deviation of a typical area. Left out, it is half-Cauchy.
    domain : `Graph`
    active_dims : a position or a column's name, optional
        The column that holds the areas' labels.

    References
    ----------
    Besag, York and Mollié (1991), *Bayesian image restoration, with two applications in spatial
    statistics*.

    Examples
    --------
    >>> pair = bnp.Graph.from_edges([("a", "b")], nodes=["a", "b", "island"])
    >>> bnp.Besag(scale=1, domain=pair).covariance(["a", "b", "island"]).round(3).tolist()
    [[1.0, -1.0, 0.0], [-1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"scale": self.scale}

    @property
    def sparse_roots(self) -> Sequence[SparseRoot]:
        return _roots(self.domain.autoregression)[:1]

    @property
    def root_scales(self) -> Sequence[Numeric]:
        return [self.scale]


@dataclass(frozen=True, eq=False)
class BYM2(Areal):
    """f = scale · (√share · u + √(1 − share) · v), with u a unit `Besag` and v standard normal.

    It is the usual prior for a disease map: the model of Besag, York and Mollié, in the
    parameters of Riebler and others (2016).

    Parameters
    ----------
    scale : optional
        The standard deviation of a typical area. Left out, it is half-Cauchy.
    share : optional
        The share of the variance that is spatially structured, between 0 and 1. Left out, it is
        uniform.
    domain : `Graph`
    active_dims : a position or a column's name, optional
        The column that holds the areas' labels.

    References
    ----------
    Riebler, Sørbye, Simpson and Rue (2016), *An intuitive Bayesian spatial model for disease
    mapping that accounts for scaling*.

    Examples
    --------
    >>> pair = bnp.Graph.from_edges([("a", "b")])
    >>> bnp.BYM2(scale=1, share=0.25, domain=pair).covariance(["a", "b"]).round(3).tolist()
    [[1.0, -0.25], [-0.25, 1.0]]
    """

    share: Any = None

    def __post_init__(self) -> None:
        is_fixed = isinstance(self.share, float | int | np.number | np.ndarray)
        if is_fixed and not np.all((self.share > 0) & (self.share < 1)):
            raise ValueError(
                f"share must lie strictly between 0 and 1; got {self.share!r}. For 1 use Besag, "
                "and for 0 use Effects."
            )
        super().__post_init__()

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"scale": self.scale, "share": self.share}

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {"share": lambda: pm.Beta.dist(1.0, 1.0)}

    @property
    def sparse_roots(self) -> Sequence[SparseRoot]:
        return _roots(self.domain.autoregression)

    @property
    def root_scales(self) -> Sequence[Numeric]:
        return [self.scale * self.share**0.5, self.scale * (1 - self.share) ** 0.5]
