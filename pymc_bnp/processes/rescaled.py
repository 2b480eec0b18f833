"""Smooth stationary processes, whose spectrum falls so fast that a basis holds nearly all of it."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasSizing
from pymc_bnp.processes.stationary_base import REACH, StationaryBase

# The largest bandwidth that a basis serves when the response is unknown, by number of inputs.
_FASTEST = {1: 200.0, 2: 13.0, 3: 2.0}
# A basis for one input costs so little that it always serves the default prior's usual range.
_USUAL = 50.0
_GRID_STEP = 1.25


class Rescaled(StationaryBase, HasSizing):
    """A subclass gives `kernel`, `log_weights` and `_top_needed`."""

    @property
    def has_lean_basis(self) -> bool:
        # Most of a basis would be spent on the gaps, unless the bandwidth is known to be low.
        is_learnt = not isinstance(getattr(self, self.roughness), float | np.ndarray)
        is_sparse = self._occupied**self.domain.ndim < 0.1
        return self.domain.ndim <= 2 and not (is_learnt and is_sparse)

    def generous_basis(self, request: BasisRequest) -> SpectralBasis:
        ndim = self.domain.ndim
        if not isinstance(self._rate, Variable):
            return self._basis(request, np.min(self._rate), 1.5 * REACH * np.max(self._rate))
        designed = max(_USUAL / self._occupied, 0.6 * request.sites ** (1 / ndim))
        # Short axes need few frequencies, which leaves room for more along the long ones.
        cap = _FASTEST.get(ndim, 2.0) * max(self._stretch.prod(), 0.1) ** (-0.5 / ndim)
        return self._basis(request, self._slowest, REACH * min(designed, cap))

    def narrower_basis(self, basis: SpectralBasis, multiple: float) -> SpectralBasis:
        return SpectralBasis.build(multiple * basis.floor, basis.top, self._stretch, basis.floor)

    def trials(self, request: BasisRequest) -> Iterator[tuple[Self, SpectralBasis]]:
        if not isinstance(self._rate, Variable):
            yield self.evolve(scale=1.0), self.generous_basis(request)
            return
        rate = max(self._slowest, 0.1)
        # Past this, neighbouring inputs are independent and the process is white noise.
        while rate * self._occupied < max(2 * _USUAL, 3 * request.sites ** (1 / self.domain.ndim)):
            longest = self.domain.span.max() / (np.sqrt(2) * rate)
            shape = longest if self.ls is not None and self._keeps_proportions else rate
            if self.ls is not None and not self._keeps_proportions:
                shape = self.domain.span / (np.sqrt(2) * rate)
            trial = self.evolve(scale=1.0, **{self.roughness: shape})
            yield trial, SpectralBasis.build(rate, 7 * rate + 2, self._stretch, rate)
            rate *= _GRID_STEP if rate > 1 else _GRID_STEP**2

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Self], information: float, tight: bool
    ) -> SpectralBasis:
        if not isinstance(self._rate, Variable):
            return self.generous_basis(request)
        top = _GRID_STEP * max(version._top_needed(0.01 / information) for version in plausible)
        slowest = min(np.min(version._rate) for version in plausible) / _GRID_STEP
        one_input = self.domain.ndim == 1
        if self._rate.ndim:  # the trials moved all inputs together, and the pilot may refine it
            tight = False
        if not tight or (one_input and slowest < _USUAL / 2):
            slowest = self._slowest
        return self._basis(
            request, max(slowest, self._slowest), max(top, REACH * _USUAL if one_input else 0)
        )

    def shortfall(self, basis: SpectralBasis, information: float, sites: int) -> str | None:
        fastest, slowest = np.max(self._rate), np.min(self._rate)
        if (needed := self._top_needed(1 / information)) > basis.top:
            return (
                f"The data call for a bandwidth (inverse lengthscale) of {fastest:.3g} or more, "
                "which the basis does not resolve. Pass solver=bnp.solvers.Basis("
                f"max_bandwidth={1.5 * needed / REACH:.0f}) or, outside a density, "
                "solver='exact'. If such detail is noise, let the likelihood allow for it, or "
                "bound the bandwidth's prior."
            )
        if slowest < basis.slowest / 1.001 and basis.slowest > self._slowest:
            return (
                f"The data call for a bandwidth (inverse lengthscale) under {basis.slowest:.3g}, "
                "the least that the basis serves. Pass solver=bnp.solvers.Basis("
                f"min_bandwidth={self._slowest})."
            )
        return None

    def _top_needed(self, variance: float) -> float:
        """The frequency past which a feature has less than this variance, and all have little."""
        raise self._lacks("_top_needed")
