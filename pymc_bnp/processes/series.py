"""The series prior: independent coefficients whose size falls as a power of their rank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.domains.bases import Legendre, ProductBasis, Waves, lowest_indices
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.circle import Circle
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Eigenbasis, Manifold
from pymc_bnp.domains.wavelets import CELLS, NAMES, Wavelets
from pymc_bnp.hyperpriors.mixing import Mixing
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import Composite
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.hyperparameters import Stored, check_single
from pymc_bnp.processes.protocols import HasSizing

# Each family, and how far the default domain extends past the data. Cosines are flat at both
# ends, and a Fourier series must also return to where it began.
_FAMILIES: dict[str, tuple[Callable[[int], Any], float]] = {
    "cosine": (Waves.cosine, 0.1),
    "fourier": (Waves.fourier, 0.2),
    "legendre": (Legendre, 0.05),
    "wavelet": (partial(Wavelets, "sym8"), 0.0),
    **{name: (partial(Wavelets, name), 0.0) for name in NAMES},
}
MAX_TERMS = 2048  # also the number that stands for the whole series in a covariance
_LATENT_TERMS = {1: 512}
_LATENT_TERMS_OTHERWISE = 1024
_FEWEST_TERMS = 64


@dataclass(frozen=True, eq=False)
class Series(HasSizing):
    """f = Σ scale · k**(-1/2 - alpha/d) · Z[k] · φ[k], with φ orthonormal on the domain.

    Parameters
    ----------
    alpha : optional
        The smoothness. Left out, it is Exp(1), which adapts to the smoothness of the truth.
        With `tails`, "oversmoothed" makes the scales exp(-log² k), which need no smoothness.
    scale : optional
        The standard deviation of the first coefficient. Left out, it is half-Cauchy.
    basis : "cosine", "fourier", "legendre", "wavelet" or an orthogonal PyWavelets name
        With several inputs, products of these are ranked by frequency. "wavelet" is "sym8", and
        the wavelets of one level share the rank of its first. The default is "cosine". Cosines
        are flat at the ends of a given `domain`, so there a Gaussian series whose `alpha` is left
        out takes "legendre", except in a `SequenceModel`.
    tails : float, optional
        Make the Z Student t with these degrees of freedom, such as 3, for a function with jumps
        or spikes. `pm.sample` then adds a step method, and uses PyMC's NUTS.
    domain : (low, high), a list of such pairs, or a manifold, optional
        The series is defined only here. The default is the data's box, padded. On a manifold or
        a graph, φ are the Laplacian's eigenfunctions.
    active_dims : positions or column names, optional

    References
    ----------
    Knapik, Szabó, van der Vaart and van Zanten (2016), *Bayes procedures for adaptive inference in
    inverse problems for the white noise model*.

    Agapiou and Castillo (2024), *Heavy-tailed Bayesian nonparametric adaptation*.

    Examples
    --------
    >>> textbook = bnp.Series(alpha=1, scale=1, domain=(0, 1))
    >>> jumps = bnp.Series(basis="wavelet", tails=3)
    """

    alpha: Any = None
    scale: Any = None
    basis: Any = None
    tails: Any = None
    mixing: Any = field(default=None, init=False, repr=False)  # the variance of each Z

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.basis is not None and self.basis not in _FAMILIES:
            raise ValueError(
                "basis must be one of ['cosine', 'fourier', 'legendre', 'wavelet'], or an "
                f"orthogonal wavelet of PyWavelets such as 'haar' or 'db4'; got {self.basis!r}."
            )
        if self.tails is not None:
            if not (isinstance(self.tails, Real) and 1 <= float(self.tails) < np.inf):
                raise ValueError(f"tails must be a number of at least 1; got {self.tails!r}.")
            object.__setattr__(self, "tails", float(self.tails))
        elif self._is_oversmoothed:
            raise ValueError("alpha='oversmoothed' needs heavy tails to adapt. Pass tails=3.")
        for name, value in self.hyperparameters.items():
            check_single(name, value)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        decay = {} if self._is_oversmoothed else {"alpha": self.alpha}
        return decay | {"scale": self.scale} | ({"mixing": self.mixing} if self.tails else {})

    @property
    def _is_oversmoothed(self) -> bool:
        return isinstance(self.alpha, str) and self.alpha == "oversmoothed"

    @property
    def roughness(self) -> str | None:  # type: ignore[override]
        """`alpha`, unless the scales have no smoothness to learn."""
        return None if self._is_oversmoothed else "alpha"

    @property
    def is_sized_by_response(self) -> bool:
        # A Gaussian fit would overlook the few large coefficients of a high rank.
        return not self.tails

    def covariance(self, x1: Any, x2: Any = None) -> Numeric:
        if not self.tails:
            return super().covariance(x1, x2)
        if self.tails <= 2:
            raise ValueError("A covariance needs tails above 2.")
        variances = np.full(MAX_TERMS, self.tails / (self.tails - 2))
        return Process.covariance(self.evolve(mixing=variances), x1, x2)

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {
            "alpha": lambda: pm.Exponential.dist(1.0),
            "mixing": lambda: Mixing.dist(self.tails, shape=MAX_TERMS),
        }

    @property
    def pace(self) -> float:
        return -float(self.alpha)

    def place(self, schema: Schema, points: Array) -> Any:
        if isinstance(self.domain, Circle) and is_wavelet(self.basis):
            return self.evolve(domain=self.domain.fit(schema, points, self.active_dims))
        if isinstance(self.domain, Manifold):
            return Eigenseries.of(self, schema, points)
        if self.basis is None:
            # Without padding, cosines would take any slope at an end for a smoothness of 3/2.
            must_slope = self.domain is not None and self.alpha is None and not self.tails
            return self.evolve(basis="legendre" if must_slope else "cosine").place(schema, points)
        padding = _FAMILIES[self.basis][1]
        if is_wavelet(self.basis):  # evenly spaced inputs then lie at the centres of cells
            distinct = max(len(np.unique(points[:, i])) for i in schema.locate(self.active_dims))
            padding = 0.5 / max(distinct - 1, 10)
        placed = self.evolve(domain=Box.fit(schema, points, self.active_dims, self.domain, padding))
        placed.check_points(points)
        return placed

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        inside = self.domain.contains(points)
        if not inside.all():
            raise ValueError(
                f"Row {np.argmin(inside)} of x is outside the domain on which the series is "
                "defined. Build the model with a wider domain=(low, high), or use SqExp."
            )
        # Along another term's input the series is constant, however rough.
        order = 0 if derivative is None or self.domain.split(derivative)[1] else sum(derivative)
        if order and not isinstance(self.alpha, Variable | Stored | str) and self.alpha <= order:
            raise ValueError(
                f"derivative={order} needs alpha > {order}, and alpha is {self.alpha:.3g}. Fix "
                "alpha higher, give it a prior above that, or use SqExp."
            )

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        self.check_points(b)
        basis = self._first(MAX_TERMS)
        variances = namespace(self.alpha, self.scale).exp(2 * self.log_weights(basis))
        return (variances * self.features(basis, a, da).T) @ self.features(basis, b, db)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        basis = self._first(MAX_TERMS)
        return np.exp(2 * self.log_weights(basis)) @ self.features(basis, points, derivative) ** 2

    def _ranks(self, basis: ProductBasis) -> Array:
        if not is_wavelet(self.basis):
            return 1.0 + np.arange(basis.size)
        lengths = np.linalg.norm(basis.frequencies, axis=1).round(6)
        return np.searchsorted(lengths, lengths).clip(1)

    def log_weights(self, basis: ProductBasis) -> Numeric:
        logs, base = np.log(self._ranks(basis)), np.log(2) if is_wavelet(self.basis) else 1.0
        decay = logs / base if self._is_oversmoothed else 0.5 + self.alpha / self.domain.ndim
        logs = namespace(self.scale).log(self.scale) - decay * logs
        if self.mixing is None:
            return logs
        return logs + namespace(self.mixing).log(self.mixing[: basis.size]) / 2

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        cap = _LATENT_TERMS.get(self.domain.ndim, _LATENT_TERMS_OTHERWISE)
        if self.tails and is_wavelet(self.basis):  # a jump needs every level
            cap = MAX_TERMS
        return self._first(request.size or min(self._enough(request.sites), cap))

    def trials(self, request: BasisRequest) -> Iterator[tuple[Self, ProductBasis]]:
        fixed = not isinstance(self.alpha, Variable)
        for alpha in [self.alpha] if fixed else np.geomspace(12, 0.1, 15):
            informed = request.sites ** (1 / (1 + 2 * alpha / self.domain.ndim))
            size = min(int(25 * informed) + _FEWEST_TERMS, self._enough(request.sites), MAX_TERMS)
            yield self.evolve(alpha=alpha, scale=1.0), self._first(size)

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Self], information: float, tight: bool
    ) -> ProductBasis:
        # A hundredth of the precision at which a coefficient starts to be learnt.
        needed = max(version._rank_at(0.01 / information) for version in plausible)
        size = min(max(needed, 2 * _FEWEST_TERMS), self._enough(request.sites), MAX_TERMS)
        return self._first(int(size))

    def shortfall(self, basis: ProductBasis, information: float, sites: int) -> str | None:
        needed = 0 if self._is_oversmoothed else min(self._rank_at(1 / information), sites)
        if needed <= basis.size or (is_wavelet(self.basis) and basis.size >= CELLS):
            return None
        return (
            f"The data inform about {needed:.0f} terms of the series, and the basis has "
            f"{basis.size}. Pass solver=bnp.solvers.Basis(size={min(2 * needed, sites):.0f})."
        )

    def _rank_at(self, variance: float) -> float:
        return (self.scale**2 / variance) ** (1 / (1 + 2 * self.alpha / self.domain.ndim))

    def _enough(self, sites: int) -> int:
        """As many terms as the design can tell apart, allowing for the padding."""
        count = max(int(sites * (1 + 2 * _FAMILIES[self.basis][1])), _FEWEST_TERMS)
        return 2 ** (count - 1).bit_length() if is_wavelet(self.basis) else count

    def _first(self, size: int) -> ProductBasis:
        if is_wavelet(self.basis):  # whole levels, or part of the domain would be smoother
            size = min(2 ** (size - 1).bit_length(), CELLS)
        return _first_terms(self.basis, self.domain.ndim, size)


@dataclass(frozen=True, eq=False)
class Eigenseries(Series):
    """A series on a manifold or a graph, where φ are the Laplacian's eigenfunctions.

    Those of one eigenspace share the rank of its first. Each component has a series of its own,
    scaled to the mean variance of the largest's.
    """

    @classmethod
    def of(cls, series: Series, schema: Schema, points: Array) -> Eigenseries:
        """Place a series whose domain is a manifold or a graph."""
        if series.basis not in (None, "cosine", "fourier"):
            raise ValueError(
                f"On a {type(series.domain).__name__} a series has the Laplacian's eigenfunctions. "
                f"Drop basis={series.basis!r}."
            )
        own = {field.name: getattr(series, field.name) for field in fields(series)}
        space = series.domain.fit(schema, points, series.active_dims)
        return cls().evolve(**own | {"domain": space, "basis": "cosine"})

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        self.domain.check(points, derivative)
        super().check_points(points[:0], derivative)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        return self.domain.functions(basis.size, points, derivative)

    def bandlimit(self, basis: Any) -> float:
        return self.domain.bandlimit(basis)

    def _ranks(self, basis: Any) -> Array:
        return self.domain.ranks(basis)

    def log_weights(self, basis: Any) -> Numeric:
        own = super().log_weights(basis)
        if self.domain.component_count == 1:
            return own
        # The shifts must depend neither on where the basis ends nor on the heavy tails' variances.
        whole = self.domain.first(max(basis.size, MAX_TERMS))
        plain = 2 * Series.log_weights(self.evolve(mixing=None), whole)
        return own + (self.domain.balanced(plain, whole.size) - plain)[: basis.size] / 2

    def _rank_at(self, variance: float) -> float:
        if self.domain.component_count == 1:
            return super()._rank_at(variance)
        logs = self.evolve(mixing=None).log_weights(self.domain.first(self.domain.capacity))
        return 1.0 + np.flatnonzero(2 * logs > np.log(variance)).max(initial=0)

    def generous_basis(self, request: BasisRequest) -> Any:
        return self.domain.first(request.size) if request.size else super().generous_basis(request)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        # The last eigenspace of a cap is left out whole.
        sites = int(min(sites, self.domain.capacity))
        return super().shortfall(basis, information, sites) if basis.size < 0.9 * sites else None

    def _enough(self, sites: int) -> int:
        # Nodes without data need their functions too.
        finite = np.isfinite(self.domain.capacity)
        return int(self.domain.capacity) if finite else super()._enough(sites)

    def _first(self, size: int) -> Eigenbasis:  # type: ignore[override]
        return self.domain.first(size + self.domain.component_count - 1, MAX_TERMS)


def on_cosines(process: Process) -> Process:
    """Give the cosine basis to each series that names none."""
    if isinstance(process, Composite):
        return process.each(on_cosines)
    is_open = isinstance(process, Series) and process.basis is None
    return process.evolve(basis="cosine") if is_open else process


def is_wavelet(basis: str | None) -> bool:
    """Return whether a value of `Series(basis=)` names wavelets."""
    return basis == "wavelet" or basis in NAMES


@cache
def _first_terms(family: str, ndim: int, size: int) -> ProductBasis:
    make = _FAMILIES[family][0]
    reach = min(size, 4 * int(size ** (1 / ndim)) + 4)
    index = lowest_indices([make(reach).frequency] * ndim, size)
    return ProductBasis([make(int(used) + 1) for used in index.max(axis=0)], index)
