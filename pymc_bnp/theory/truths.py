"""A fixed function, as a user gives it and as the tools need it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.fft import dctn, idctn
from scipy.special import roots_sh_legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_number
from pymc_bnp.domains.bases import Legendre, ProductBasis
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.theory.placement import Placed

MAX_TERMS = 65_536
_PROJECTED_TERMS = {1: 2048, 2: 512, 3: 256}  # of a function, by number of inputs
_CHUNK = 4_000_000


@dataclass(frozen=True)
class PowerLaw:
    """A truth of smoothness `beta`, with the coefficients scale · sin(k) · k**(-1/2 - beta/d).

    The basis is a `Series`' own, and for any other process the cosine basis. The function is
    self-similar: it looks equally smooth at every resolution. It has 65,536 terms.

    Parameters
    ----------
    beta : float
    scale : float

    Examples
    --------
    >>> rough = bnp.theory.PowerLaw(beta=0.5)
    >>> bnp.theory.rkhs_norm(bnp.Series(alpha=2, scale=1), rough)
    inf
    """

    beta: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            read_number(name, value)

    def coefficients(self, d: int = 1) -> Array:
        """Return them for a function of `d` inputs."""
        k = np.arange(1.0, MAX_TERMS + 1)
        return self.scale * np.sin(k) * k ** (-0.5 - self.beta / d)


@dataclass(frozen=True, eq=False)
class Projection:
    """A truth of which only the coefficients are kept."""

    leading: Array
    rest: float

    def coefficients(self) -> tuple[Array, float]:
        """Return them as `Truth.coefficients` does."""
        return self.leading, self.rest


@dataclass(frozen=True, eq=False)
class Truth:
    """A function of the inputs, a `PowerLaw`, or a vector of coefficients."""

    given: Callable | PowerLaw | Array
    placed: Placed
    argument: str

    @classmethod
    def read(cls, given: Any, placed: Placed, argument: str) -> Truth:
        """Check what the user gave as `argument`."""
        if not (callable(given) or isinstance(given, PowerLaw)):
            if not np.ndim(given):
                raise ValueError(
                    f"{argument} must be a function, a vector of coefficients or a "
                    f"bnp.theory.PowerLaw; got {given!r}."
                )
            given = read_response(given, argument)
            if np.isnan(given).any() or len(given) > MAX_TERMS:
                raise ValueError(f"{argument} may have {MAX_TERMS:,} coefficients, none missing.")
        return cls(given, placed, argument)

    @property
    def is_power_law(self) -> bool:
        """Whether the coefficients go on without end, by a formula."""
        return isinstance(self.given, PowerLaw)

    def portable(self) -> Truth | Projection:
        """Return a form that gives the coefficients in a worker, without the user's function."""
        # A power law is far smaller to send than its coefficients.
        return self if self.is_power_law else Projection(*self.coefficients())

    def values(self, unit: Array) -> Array:
        """Return the function at points of the unit cube."""
        if callable(self.given):
            return self.placed.evaluate(self.given, unit, self.argument)
        coefficients = self.coefficients()[0]
        basis = self.placed.basis(len(coefficients))
        chunks = np.array_split(unit, 1 + len(unit) * basis.size // _CHUNK)
        tables = (self.placed.features(basis, chunk)[: len(coefficients)] for chunk in chunks)
        return np.concatenate([coefficients @ table for table in tables])

    def on_cells(self, count: int, response: Callable = np.asarray) -> tuple[Array, float]:
        """Return values at `midpoints(count)`, and the squared norm of the detail that they omit.

        Plain values would fold that detail into lower frequencies. The norm is of `response(f)`.
        """
        ndim, truth, beyond = self.placed.ndim, self, 0.0
        side, parts = round(count ** (1 / ndim)), max(round(8 ** (1 / ndim)), 2)
        if not callable(self.given):
            coefficients, beyond = self.coefficients()
            leading, later = np.split(coefficients, [4 * count])
            truth, beyond = replace(self, given=leading), beyond + later @ later
        fine = truth.values(self.placed.midpoints((parts * side) ** ndim))
        waves = dctn(fine.reshape([parts * side] * ndim), norm="ortho") / np.sqrt(fine.size)
        low = (slice(side),) * ndim
        values = idctn(waves[low], norm="ortho").ravel() * side ** (ndim / 2)
        waves[low] = 0
        detail = idctn(waves, norm="ortho").ravel() * np.sqrt(fine.size)
        lost, size = np.mean((response(fine) - response(fine - detail)) ** 2), np.mean(detail**2)
        return values, float(lost + beyond * (lost / size if lost else 1.0))

    def coefficients(self) -> tuple[Array, float]:
        """Return the leading coefficients, and the squared norm of what they leave."""
        if not callable(given := self.given):
            whole = given.coefficients(self.placed.ndim) if isinstance(given, PowerLaw) else given
            leading, rest = np.split(whole, [self.placed.basis(len(whole)).size])
            return leading, float(rest @ rest)
        if self.placed.ndim not in _PROJECTED_TERMS:
            raise ValueError(f"With over 3 inputs, {self.argument} must be its coefficients.")
        basis = self.placed.basis(_PROJECTED_TERMS[self.placed.ndim])
        nodes, weights = _rule(basis)
        unit, weights = self.placed.product(nodes), self.placed.product(weights).prod(axis=1)
        values, features = self.values(unit), self.placed.features(basis, unit)
        coefficients = features @ (weights * values)
        return coefficients, float(weights @ (values - coefficients @ features) ** 2)


def _rule(basis: Any) -> tuple[Array, Array]:
    """Return nodes and weights along one axis. Wavelets need dyadic cells, which suit waves too."""
    is_product = isinstance(basis, ProductBasis)
    count = int(basis.index.max()) + 1 if is_product else basis.size
    if is_product and isinstance(basis.families[0], Legendre):
        return roots_sh_legendre(2 * count + 16)
    cells, (nodes, weights) = 2 ** int(np.ceil(np.log2(count))), roots_sh_legendre(2)
    nodes = np.add.outer(np.arange(2 * cells), nodes).ravel()
    return nodes / (2 * cells), np.tile(weights, 2 * cells) / (2 * cells)
