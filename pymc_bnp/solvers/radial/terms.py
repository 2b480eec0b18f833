"""A process as radial terms, which a solver approximates, and finite ones, which it keeps whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.lookup import from_powers, tabulate, to_powers
from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasBasis, is_finite, radial_form
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.base import Observations, Target
from pymc_bnp.solvers.radial.pairs import Kernel, Sums

type Parameters = tuple[Numeric, Numeric, Numeric]  # rates, variances and tabulated correlations


def obstacle(process: Process, solver: str, has_features: bool = True) -> str | None:
    """Say why a solver for large data cannot serve the process."""
    if not all(radial_form(term) or is_finite(term) for term in process.terms):
        return (
            f"solver={solver!r} serves Matern, SqExp, Linear and their sums, in a box or on a "
            "Sphere, and process has another term or domain. Use solver='basis' or 'exact'."
        )
    if all(is_finite(term) for term in process.terms):
        return f"solver={solver!r} needs a Matern or SqExp term in process. Use solver='basis'."
    if not has_features and not all(radial_form(term) for term in process.terms):
        return (
            f"Under solver={solver!r}, process can have a Linear term only in a Regression whose "
            "mean and sigma are not random vectors. Add the slopes as variables of the model."
        )
    return None


@dataclass(frozen=True, eq=False)
class Layout:
    """What a kernel needs besides its parameters."""

    edges: Array
    learns_shape: Array

    def kernel(self, rates: Array, variances: Array, tables: Array) -> Kernel:
        """Return the kernel at these numbers."""
        return Kernel(self.edges, rates, variances, to_powers(tables), self.learns_shape)


def gradients(kernel: Kernel, parts: Sequence[Sums]) -> list[Array]:
    """Return the cotangents of the `Parameters`."""
    log_rates, variances, powers = (reduce(np.add, column) for column in zip(*parts, strict=True))
    return [log_rates.sum(axis=1) / kernel.rates, variances.sum(axis=1), from_powers(powers)]


class Terms:
    """Without `has_features` an intercept counts as a radial term."""

    def __init__(self, process: Process, has_features: bool = True) -> None:
        self.all = list(process.terms)
        self.finite = [i for i, term in enumerate(self.all) if is_finite(term) and has_features]
        self.radial = [i for i in range(len(self.all)) if i not in self.finite]
        self.forms = [form for i in self.radial if (form := radial_form(self.all[i]))]
        self.is_warped = any(form.warp for form in self.forms)
        self._bases = {
            i: self.all[i].require(HasBasis).generous_basis(BasisRequest(0)) for i in self.finite
        }

    def coordinates(self, points: Array) -> Array:
        """Return the radial terms' coordinates side by side, before any warping."""
        return np.ascontiguousarray(np.hstack([form.coordinates(points) for form in self.forms]))

    def positions(self, points: Array) -> Numeric:
        """Return what the kernel reads: the coordinates, but for a deep term its hidden layer."""
        parts = [(form.warp or form.coordinates)(points) for form in self.forms]
        joined = namespace(*parts).concatenate(parts, axis=1)
        return joined if isinstance(joined, Variable) else np.ascontiguousarray(joined)

    def moving(self, points: Array) -> list[Numeric]:
        """Return the positions as an Op's further input, if hyperparameters move them."""
        return [self.positions(points)] if self.is_warped else []

    def part(self, chosen: Sequence[int] | None = None) -> Process | None:
        """Return the sum of the radial terms among those `chosen`, if there are any."""
        positions = [i for i in self.radial if chosen is None or i in chosen]
        return sum_of(self.all, positions) if positions else None

    def is_tabulated(self, target: Target) -> bool:
        """The tables give neither a derivative nor one radial term of several."""
        is_whole = target.terms is None or set(self.radial) <= set(target.terms)
        return is_whole and not target.derivative

    def columns(self, data: Observations) -> Array:
        """Return the rows that `Weights` takes. y is centred, against cancellation."""
        return np.vstack([self.features(data.points), np.ones(len(data.y)), data.y - data.y.mean()])

    def layout(self, points: Array) -> Layout:
        """Return the kernel's layout, for inputs with these columns."""
        widths = [form.width(points) for form in self.forms]
        learnt = [isinstance(form.smoothness, Variable) for form in self.forms]
        return Layout(np.cumsum([0, *widths]), np.array(learnt))

    def metric(self, points: Array) -> Array:
        """Weigh the coordinates for a search: by their rates, if no term's are learnt."""
        if self.is_warped or any(isinstance(form.rates, Variable) for form in self.forms):
            return np.ones(self.coordinates(points[:1]).shape[1])
        return self._rates

    @property
    def _rates(self) -> Numeric:
        return _joined([form.rates for form in self.forms])

    @cached_property
    def parameters(self) -> Parameters:
        """Those of the radial terms, as numbers or as tensors."""
        variances = _joined([form.variance * np.ones(1) for form in self.forms])
        return self._rates, variances, _joined([tabulate(form.correlation) for form in self.forms])

    def kernel(self, points: Array) -> Kernel:
        """Return the sum of the radial terms, whose hyperparameters must be numbers."""
        return self.layout(points).kernel(*self.parameters)

    @property
    def log_scales(self) -> Numeric:
        """Those of the finite terms' weights."""
        return _joined(
            [self.all[i].require(HasBasis).log_weights(basis) for i, basis in self._bases.items()]
        )

    @property
    def scales(self) -> Array:
        """The prior standard deviations of the finite terms' weights."""
        return np.exp(self.log_scales)

    def features(
        self, points: Array, derivative: Orders = None, chosen: Sequence[int] | None = None
    ) -> Array:
        """Return a row for each of the finite terms' features. Those not `chosen` are zero."""
        rows = [
            self.all[i].require(HasBasis).features(basis, points, derivative)
            * (chosen is None or i in chosen)
            for i, basis in self._bases.items()
        ]
        return np.concatenate([np.zeros((0, len(points))), *rows])


def _joined(parts: list[Numeric]) -> Numeric:
    if len(parts) == 1:
        return parts[0]
    return namespace(*parts).concatenate(parts) if parts else np.zeros(0)
