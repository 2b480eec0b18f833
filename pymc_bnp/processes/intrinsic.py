"""A spectrum at a Laplacian's eigenvalues: a stationary process on a manifold or a graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.domains.manifold import Eigenbasis, Space, Spectrum
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.composite import Wrapper
from pymc_bnp.processes.forms import BasisRequest, RadialForm
from pymc_bnp.processes.protocols import HasRadialForm, HasSizing, HasSpectrum, covers
from pymc_bnp.processes.smoothness import rough_size

_GRID_STEP = 1.25
_FEWEST = 64
_MOST = 20_000  # past every solver's limit
# The shares of a smooth process's variance that a basis may leave out: when its lengthscale is
# known, when lengthscales are compared, and before it is called too small.
_UNSEEN, _SLIGHT, _TOLERATED = 1e-7, 1e-5, 0.02
_REACH = 6.0  # in bandwidths, as for a box
_ABSENT = 30.0  # nats by which a variance is lowered to leave its function out
_ON_ARC = 1024  # functions
# Eigenfunctions span the whole manifold, so a patch needs 1 / occupied**d times as many. These are
# the least shares that they serve, by dimension.
_LEAST_OCCUPIED = {1: 0.05, 2: 0.15}
_FEW = 1_000  # places or functions, for which a gradient is cheap


class Wavenumbers(NamedTuple):
    """Eigenvalues in the form of a box's `SpectralBasis`, whose weights are then the spectrum."""

    frequencies: Array
    log_cells: float = 0.0
    floor: float = 0.0

    @classmethod
    def of(cls, eigenvalues: Array, space: Space) -> Wavenumbers:
        """Lay the square roots of the eigenvalues along the first axis of the unit cube."""
        return cls(np.outer(np.sqrt(eigenvalues), space.span * np.eye(space.ndim)[0]))


@dataclass(frozen=True, eq=False, init=False)
class Intrinsic(Wrapper, HasSizing, HasRadialForm):
    """Scaled so that the variance, averaged over each component of the manifold, is scale²."""

    places: int = 0  # that the data visit
    has_constant: bool = True  # or else the other eigenfunctions share all the variance

    @classmethod
    def wrap(cls, placed: HasSpectrum, points: Array) -> Intrinsic:
        """Return the process of a spectrum whose domain has been fitted to `points`."""
        return cls({"": placed}).evolve(domain=placed.domain, places=placed.domain.distinct(points))

    @property
    def _scale(self) -> Numeric:
        return self.hyperparameters["scale"]

    @property
    def _spectrum(self) -> Spectrum:
        spectrum = self.inner.evolve(scale=1.0).log_spectrum
        if self.has_constant:
            return spectrum
        lowest = self.domain.eigenvalues(2)[1]
        return lambda values: spectrum(values.clip(lowest)) - _ABSENT * (values < lowest / 2)

    @property
    def _learnt_shapes(self) -> list[Tensor]:
        return self.inner.evolve(scale=1.0).values(Variable)

    @property
    def is_rough(self) -> bool:
        return self.inner.is_rough and bool(np.isinf(self.domain.capacity))

    @property
    def has_lean_basis(self) -> bool:
        space = self.domain
        if np.isfinite(space.capacity):
            return True
        if self.inner.is_rough or space.ndim > 2:
            return False
        if space.occupied == 1:
            return True
        if not self._learnt_shapes:
            return self._needed(_UNSEEN) <= _FEW
        is_cheaper = space.ndim == 1 or self.places > _FEW
        return is_cheaper and space.occupied >= _LEAST_OCCUPIED[space.ndim]

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        self.domain.check(b)
        found = self.domain.correlation(self._spectrum, a, b, da, db)
        if namespace(found, self._scale) is np:
            return np.multiply(found, self._scale**2, out=found)
        return self._scale**2 * found

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return self._scale**2 * self.domain.variance(self._spectrum, points, derivative)

    @property
    def radial_form(self) -> RadialForm | None:
        if (correlation := self.domain.radial(self._spectrum)) is None:
            return None
        # The lengthscale shapes the correlation here, so a learnt one counts as a smoothness.
        shape, *_ = [*self._learnt_shapes, self.hyperparameters.get("nu", np.inf)]
        rates = np.ones(self.domain.ndim + 1)
        return RadialForm(self.domain.to_unit, rates, self._scale**2, correlation, shape)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        return self.domain.functions(basis.size, points, derivative)

    def bandlimit(self, basis: Any) -> float:
        return self.domain.bandlimit(basis)

    def covers(self, points: Array) -> Array:
        return covers(self.inner, points)

    def log_weights(self, basis: Eigenbasis) -> Numeric:
        counts, logs = self.domain.log_shares(self._spectrum, basis.size)
        own = logs[np.searchsorted(counts.cumsum(), np.arange(basis.size), "right")]
        return own / 2 + namespace(self._scale).log(self._scale)

    def _needed(self, share: float, variance: float = np.inf) -> float:
        """Count the functions that hold all but `share`, and all with more than `variance`."""
        counts, logs = self.domain.log_shares(self._spectrum, 4096)
        is_needed = np.cumsum((counts * np.exp(logs))[::-1])[::-1] > share
        if np.isfinite(variance):
            is_needed |= logs > np.log(variance / self._scale**2)
        return float(counts[: 1 + np.flatnonzero(is_needed).max(initial=0)].sum())

    def _sites(self, sites: int) -> int:
        return min(sites, self.places)

    def generous_basis(self, request: BasisRequest) -> Any:
        space = self.domain
        if request.size or request.max_bandwidth:
            top = (_REACH * (request.max_bandwidth or 0) / space.span.max()) ** 2
            reached = np.searchsorted(space.eigenvalues(_MOST), top) + 1 if top else 0
            return space.first(max(request.size or 0, reached))
        if not (self._learnt_shapes or self.inner.is_rough):
            return space.first(self._needed(_UNSEEN), _MOST)
        size = rough_size(BasisRequest(self._sites(request.sites)), space.ndim)
        # The default priors reach this far in two dimensions, however few the data.
        usual = 1024 if np.isfinite(space.capacity) else 0 if space.ndim == 1 else 625
        if space.ndim == 1:  # only the waves within the occupied arc tell inputs apart
            size = min(size / space.occupied, _ON_ARC)
        return space.first(max(size, usual) + space.component_count - 1)

    @property
    def is_sized_by_response(self) -> bool:
        return not self.inner.is_rough

    def trials(self, request: BasisRequest) -> Iterator[tuple[Any, Any]]:
        if not self._learnt_shapes:
            yield self.around(self.inner.evolve(scale=1.0)), self.generous_basis(request)
            return
        space = self.domain
        # On a patch, a much longer lengthscale than its width is all but a constant.
        longest = np.sqrt(space.mixing_time) * min(1, 8 * space.occupied)
        # Past this, neighbouring inputs are independent and the process is white noise.
        enough = max(4 * self._sites(request.sites), _FEWEST) / space.occupied**space.ndim
        highest = space.levels()[0][-1]
        for length in longest * _GRID_STEP ** -np.arange(60.0):
            version = self.around(self.inner.at_length(length))
            yield version, space.first(max(version._needed(_SLIGHT), 3), _MOST)
            if version._needed(0.5) > enough or length**2 * highest < 0.25:
                return

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Any], information: float, tight: bool
    ) -> Any:
        if not self._learnt_shapes:
            return self.generous_basis(request)
        needed = max(one._needed(_TOLERATED / 10, 0.01 / information) for one in plausible)
        needed *= (_GRID_STEP if tight else _GRID_STEP**2) ** min(self.domain.ndim, 2)
        return self.domain.first(max(needed, _FEWEST), _MOST)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        # It takes this many functions on the whole manifold to tell the inputs apart.
        space, resolved = self.domain, self._sites(sites) / self.domain.occupied**self.domain.ndim
        needed = self._needed(1.0 if self.inner.is_rough else _TOLERATED, 1 / information)
        if needed >= space.capacity:
            needed += min(space.unlisted, needed)
        # Well past the data's own number, a function only repeats lower ones there.
        needed = min(needed, resolved if self.inner.is_rough else 3 * resolved)
        if needed <= basis.size:
            return None
        remedy = space.remedy(min(1.5 * needed, space.capacity + space.unlisted))
        if space.occupied < 1 and needed > _FEW:
            remedy = "x lies in a small part of the domain, so pass solver='exact'."
        return (
            f"The data call for about {needed:.0f} eigenfunctions, and the basis has {basis.size}. "
            f"{remedy} If such detail is noise, let the likelihood allow for it, or bound the "
            "lengthscale's prior."
        )
