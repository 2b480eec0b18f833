"""The squared-exponential process, rescaled by a bandwidth."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import RadialForm
from pymc_bnp.processes.gram import GramByInput, correlation
from pymc_bnp.processes.protocols import HasRadialForm
from pymc_bnp.processes.rescaled import Rescaled
from pymc_bnp.processes.selection import NAMED, place_selected


@dataclass(frozen=True, eq=False)
class SqExp(Rescaled, HasRadialForm):
    """The process with covariance scale² · exp(-A² ‖s - t‖²) on the unit cube.

    Parameters
    ----------
    bandwidth : optional
        A, an *inverse* lengthscale on the domain scaled to the unit cube: one value, or one for
        each input. Left out, each input learns its own. `GammaBandwidth.dist(d)` is the theory's
        shared prior, and the default for one input or with `isotropic`.
    ls : optional
        In place of `bandwidth`, the lengthscale of `pm.gp.cov.ExpQuad` in the units of x. With
        dates, give a `Timedelta`, or a variable in days.
    scale : optional
        The standard deviation. Left out, it is half-Cauchy.
    isotropic : bool
        Scale all inputs by the longest range, so that they keep their proportions, as a map
        needs. A single `ls` does so too.
    extrinsic : bool
        For inputs on a curve or a surface: take straight distances between them, and give the
        bandwidth the prior for their intrinsic dimension, which is estimated without a `domain`.
    domain : (low, high), a list of such pairs, or a manifold, optional
        The box that is scaled to the unit cube; by default the data's. Paths extend beyond it.
        On a manifold or a graph, the process is `Heat` with time = ls² / 2.
    active_dims : positions or column names, optional
    select : "pattern", "horseshoe", "exponential" or "subspace", optional
        Learn which inputs, or directions, matter. It may also be your own `SparsityPattern` or
        `Subspace`, or a prior for each input's bandwidth, such as a `HalfHorseshoe`.
    dimension : int, variable or `.dist()`, optional
        Of the subspace. Left out, it is uniform from 1 to at most 10.

    References
    ----------
    van der Vaart and van Zanten (2009), *Adaptive Bayesian estimation using a Gaussian random field
    with inverse Gamma bandwidth*.

    Examples
    --------
    >>> adaptive = bnp.SqExp()
    >>> informed = bnp.SqExp(ls=pm.InverseGamma.dist(3, 6), scale=1)
    >>> informed.draw(x, draws=3).dims
    ('draw', 'point')
    """

    select: Any = field(default=None, kw_only=True)
    dimension: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        select, dimension = self.select, self.dimension
        if select is None and dimension is not None:
            raise ValueError("dimension= needs select='subspace'.")
        if select is not None and (self.extrinsic or isinstance(self.domain, Manifold)):
            raise ValueError("select= works in a box, without extrinsic=True or a manifold.")
        if select is not None and self.ls is not None:
            raise ValueError("select= works with bandwidth (an inverse lengthscale), not with ls.")
        if not isinstance(dimension, Variable | None):
            read_count("dimension", dimension)
        if not isinstance(select, Variable | None):
            object.__setattr__(self, "select", _read_select(select))

    def place(self, schema: Schema, points: Array) -> Any:
        if self.select is None:
            return super().place(schema, points)
        return place_selected(self, schema, points)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        box, s, t = self.domain, self._centred(a), self._centred(b)
        rates = self._rate * np.ones(box.ndim)
        if isinstance(rates, Variable) and a is b:
            return GramByInput(s, np.arange(box.ndim))(rates, self.scale)
        if isinstance(rates, Variable):
            return self.scale**2 * pt.exp(-self._squares(s, t))
        slopes = np.zeros((box.ndim, a.shape[1]))
        slopes[:, box.axes] = np.diag(rates * self._stretch / box.span)
        return self.scale**2 * correlation(rates * s, rates * t, slopes, da, db)

    @property
    def radial_form(self) -> RadialForm:
        return self._in_lengthscales(lambda squares: np.exp(-np.minimum(squares / 2, 200)))

    def log_weights(self, basis: SpectralBasis) -> Numeric:
        xp, ndim = namespace(self._rate, self.scale), self.domain.ndim
        # The quadrature fails below this bandwidth, where a path is all but constant.
        rate = xp.maximum(self._rate, basis.floor)
        squares = (basis.frequencies / self._stretch) ** 2 / 8
        fixed = (basis.log_cells - np.log(2 * np.sqrt(np.pi) * self._stretch).sum()) / 2
        if getattr(rate, "ndim", 0):
            return fixed + xp.log(self.scale) - xp.log(rate).sum() / 2 - xp.dot(squares, rate**-2)
        return fixed + (xp.log(self.scale) - ndim / 2 * xp.log(rate)) - squares.sum(1) / rate**2

    def _top_needed(self, variance: float) -> float:
        share = np.prod(np.minimum(1, 2 / (self._rate * self._stretch)))
        exponent = np.log(self.scale**2 * share / variance)
        return float(2 * np.max(self._rate) * np.sqrt(max(exponent, 4.0)))


def _read_select(select: Any) -> Any:
    if isinstance(select, str) and select in NAMED:
        return select
    values = np.asarray(select)
    if values.dtype.kind in "biuf":
        is_pattern = values.ndim == 1 and np.isin(values, (0, 1)).all()
        if is_pattern or (values.ndim == 2 and np.linalg.matrix_rank(values) == values.shape[1]):
            return values.astype(float)
    raise ValueError(
        f"select must be one of {list(NAMED)}, a distribution, a vector of 0s and 1s, or a matrix "
        f"of independent columns; got {select!r}."
    )
