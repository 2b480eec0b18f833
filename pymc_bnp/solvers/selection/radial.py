"""One draw of a selecting process, in the radial form that the solvers for large data take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import RadialForm
from pymc_bnp.processes.protocols import HasRadialForm
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.base import Observations


@dataclass(frozen=True, eq=False)
class _Mapped(HasRadialForm):
    leaf: Process
    form: RadialForm

    is_stationary = True

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {}

    @property
    def radial_form(self) -> RadialForm:
        return self.form

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self.leaf.kernel(a, b, da, db)


def mapping_of(process: Process, data: Observations) -> tuple[Any, Any]:
    """Return the `mapping` and the scale of the selecting term, which is the last."""
    leaf: Any = process.terms[-1]
    owners = leaf.coordinates(data.points[:1], np.arange(leaf.domain.ndim))[1]
    return leaf.mapping(owners), leaf.scale


def as_radial(process: Process, own: Array, scale: float, near: Array | None = None) -> Process:
    """Return the process at the mapping `own`. Neighbours may be sought after another, `near`."""
    terms: list[Any] = [*process.terms]
    leaf, inputs = terms[-1], np.arange(terms[-1].domain.ndim)
    # A last row of zeros leaves a coordinate to an empty pattern.
    own = np.vstack([own[own.any(axis=1)], 0 * own[0]])

    def after(mapping: Array) -> Callable[[Array], Array]:
        return lambda points: leaf.coordinates(points, inputs)[0] @ mapping.T

    form = RadialForm(
        after(own if near is None else near),
        np.ones(len(own)),
        scale**2,
        lambda squares: np.exp(-np.minimum(squares, 200)),
        warp=None if near is None else after(own),
    )
    return sum_of([*terms[:-1], _Mapped(leaf, form, domain=leaf.domain)], range(len(terms)))
