"""The Gaussian process whose covariance is a product of others."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import comb, prod
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.manifold import Space
from pymc_bnp.processes.base import OPERATORS, Orders, Process
from pymc_bnp.processes.combination import Combination
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasBasis, covers, has_lean_basis

# Sizes multiply, so by default each factor gets a short range of bandwidths, or few terms.
_FACTOR_LIMITS: dict[str, Any] = {"size": 30, "min_bandwidth": 0.25, "max_bandwidth": 12.0}


@dataclass(frozen=True, eq=False)
class FactorBases(Storable):
    """Every product of one feature from each basis."""

    bases: Sequence[Any]

    @property
    def size(self) -> int:
        """The number of products."""
        return prod(basis.size for basis in self.bases)


class Product(Combination, HasBasis):
    """Made by `p * q`, or with labels as in `Product(drift=p, season=q)`.

    Only the product of the scales counts, so of those left out one is learnt and the rest are 1.

    Parameters
    ----------
    **factors : Process
        By label.

    Examples
    --------
    >>> drifting_season = bnp.Product(drift=bnp.SqExp(), season=bnp.SqExp(domain=bnp.Circle(12)))
    """

    is_series = False

    @property
    def terms(self) -> Sequence[Process]:
        choices = itertools.product(*(part.terms for part in self.parts.values()))
        return [self.evolve(parts=dict(zip(self.parts, one, strict=True))) for one in choices]

    def with_default_priors(self, amplitude: Numeric) -> Self:
        def priority(part: Process) -> tuple[bool, bool, bool]:
            scales = [leaf.hyperparameters.get("scale", 1.0) for leaf in leaves(part).values()]
            is_open = any(scale is None for scale in scales)
            return any(isinstance(s, Variable) for s in scales), is_open, len(part.terms) > 1

        def at_unit_scale(label: str, value: Any) -> Any:
            return 1.0 if value is None and label.endswith("scale") else value

        scaled = max(self.parts, key=lambda label: priority(self.parts[label]))
        parts = {
            label: part if label == scaled else part.map(at_unit_scale)
            for label, part in self.parts.items()
        }
        return self.evolve(parts=parts).each(lambda part: part.with_default_priors(amplitude))

    def _leibniz(self, derivative: Orders) -> Iterator[tuple[int, list[Orders]]]:
        """Yield each way to share a derivative among the factors, and how often it arises."""
        count = len(self.parts)
        by_axis = [
            [way for way in np.ndindex((order + 1,) * count) if sum(way) == order]
            for order in derivative or ()
        ]
        for ways in itertools.product(*by_axis):
            multiple = prod(comb(sum(way[k:]), way[k]) for way in ways for k in range(count))
            shares = [tuple(way[k] for way in ways) for k in range(count)]
            yield multiple, [share if any(share) else None for share in shares]

    def _differentiate(self, da: Orders, db: Orders, value: Callable) -> Numeric:
        return sum(
            m * n * prod(map(value, self.parts.values(), left, right, strict=True))
            for (m, left), (n, right) in itertools.product(self._leibniz(da), self._leibniz(db))
        )

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self._differentiate(da, db, lambda part, *orders: part.kernel(a, b, *orders))

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        if derivative is None:
            return np.prod([part.variance(points) for part in self.parts.values()], axis=0)
        return super().variance(points, derivative)

    @property
    def _factors(self) -> list[HasBasis]:
        return [part.require(HasBasis) for part in self.parts.values()]

    def _pairs(self, basis: FactorBases) -> zip:
        return zip(self._factors, basis.bases, strict=True)

    @property
    def has_lean_basis(self) -> bool:
        domains = [leaf.domain for leaf in leaves(self).values()]
        # A factor's few eigenfunctions cannot resolve a short arc.
        on_patch = any(isinstance(one, Space) and one.occupied < 1 for one in domains)
        has_few_inputs = sum(one.ndim for one in domains) <= 2
        return has_few_inputs and not on_patch and all(map(has_lean_basis, self.parts.values()))

    def generous_basis(self, request: BasisRequest) -> Any:
        limits = {name: getattr(request, name) or value for name, value in _FACTOR_LIMITS.items()}
        limited = replace(request, **limits)
        return FactorBases([part.generous_basis(limited) for part in self._factors])

    def finer_basis(self, basis: FactorBases, multiple: float) -> FactorBases:
        return FactorBases([part.finer_basis(own, multiple) for part, own in self._pairs(basis)])

    def log_weights(self, basis: FactorBases) -> Numeric:
        parts = (part.log_weights(own) for part, own in self._pairs(basis))
        return reduce(lambda a, b: (a[:, None] + b[None, :]).ravel(), parts)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        total = np.zeros((basis.size, len(points)))
        for multiple, shares in self._leibniz(derivative):
            pairs = zip(self._pairs(basis), shares, strict=True)
            parts = (part.features(own, points, share) for (part, own), share in pairs)
            total += multiple * reduce(
                lambda a, b: (a[:, None] * b).reshape(-1, len(points)), parts
            )
        return total

    def bandlimit(self, basis: Any) -> float:
        return sum(part.bandlimit(own) for part, own in self._pairs(basis))

    def covers(self, points: Array) -> Array:
        return np.all([covers(part, points) for part in self.parts.values()], axis=0)

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        """Scatter covered points about, since the factors vary on scales of their own."""
        rng, count = np.random.default_rng(0), 400
        anchors = points[rng.integers(len(points), size=count)]
        for part in self.parts.values():
            if not covers(part, points).all():
                box, near = part.domain, part.domain.to_unit(anchors).clip(0, 1)
                # Half lie close to the points' own edge of the box, and so show a season there.
                unit = near + (rng.random(near.shape) - near) * rng.random((count, 1))
                anchors[:, box.axes] = box.low + box.span * unit
        return anchors

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        scales = [part.hyperparameters.get("scale", 1.0) for part in self.parts.values()]
        largest = information * np.exp(2 * self.log_weights(basis).max())
        for (part, own), scale in zip(self._pairs(basis), scales, strict=True):
            # A feature whose signal is s times its noise adds s²/4 nats. Past the last one, s is
            # smaller than there, and adds up to less than the whole term's.
            logs = part.log_weights(own)
            last = largest * np.exp(2 * (logs[-2:].max() - logs.max()))
            if last * information * prod(scales) ** 2 / 4 < 1:
                continue
            # The other factors spread this one's variance over their own features.
            seen = information * (prod(scales) / scale) ** 2 * (own.size / basis.size) ** 0.5
            if message := part.shortfall(own, seen, sites):
                return message
        return None


OPERATORS["*"] = Product.of
