"""A process on its own domain, with no data, seen from the unit cube."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.circle import Circle
from pymc_bnp.domains.columns import call_on_columns
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.models.data import check_process
from pymc_bnp.processes import Process, Series
from pymc_bnp.processes.composite import Composite, leaves, with_domain
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import is_series


class UnresolvedError(ValueError):
    """The answer depends on detail finer than the grid or than rounding error."""


@dataclass(frozen=True, eq=False)
class Placed:
    """Norms are for the uniform law on `box`, under which a series' basis is orthonormal."""

    process: Any
    schema: Schema
    box: Box

    @classmethod
    def read(cls, process: Process) -> Placed:
        """Check a user's process, and place it on its own domain, or else on (0, 1)."""
        domains = [leaf.domain for leaf in leaves(check_process(process)).values()]
        periods = [(0 * one.period, one.period) for one in domains if isinstance(one, Circle)]
        boxes = [one for one in domains if not isinstance(one, Circle | None)]
        domain: Any = [*boxes, *periods, (0, 1)][0]
        pairs = [domain] if np.shape(domain) == (2,) else domain
        if np.shape(pairs)[1:] != (2,):
            raise ValueError(
                "The process's domain must be (low, high), a list of those, or a Circle."
            )
        corners = dict(enumerate(map(list, pairs)))
        schema = Schema.read(corners)
        points = schema.encode(corners, "domain")
        box = Box.fit(schema, points, None, domain)
        return cls(with_domain(process, domain).place(schema, points), schema, box)

    def holding(self, process: Process) -> Placed:
        """Return another version of the process on the same domain."""
        return Placed(process, self.schema, self.box)

    @property
    def ndim(self) -> int:
        """The number of inputs."""
        return self.box.ndim

    @property
    def is_series(self) -> bool:
        """Whether the whole process is diagonal in one orthonormal basis of the box."""
        whole = not isinstance(self.process, Composite) and self.process.active_dims is None
        return whole and is_series(self.process)

    @property
    def tails(self) -> float | None:
        """The fewest degrees of freedom of any Student t coefficients."""
        found = [getattr(leaf, "tails", None) for leaf in leaves(self.process).values()]
        return min(filter(None, found), default=None)

    def basis(self, size: int) -> Any:
        """Return about `size` functions of a series' own basis, or else of the cosine basis."""
        series = self.process if self.is_series else Series(basis="cosine").evolve(domain=self.box)
        return series.generous_basis(BasisRequest(size, size))

    def features(self, basis: Any, unit: Array) -> Array:
        """Return a row for each function of a `basis`, at points of the unit cube."""
        points = self.box.low + self.box.span * unit
        return self.process.features(basis, points) if self.is_series else basis(unit)

    def log_sds(self, size: int) -> Array:
        """Return those of a series' first `size` coefficients."""
        return self.process.log_weights(self.basis(size))[:size]

    def kernel(self, unit: Array) -> Array:
        """Return the covariance matrix at points of the unit cube."""
        points = self.box.low + self.box.span * unit
        return self.process.kernel(points, points)

    def evaluate(self, function: Callable, unit: Array, argument: str) -> Array:
        """Call a user's function with an array for each input, in the user's units."""
        points = self.box.low + self.box.span * unit
        values = call_on_columns(function, self.schema.columns, points)
        if np.shape(values) not in ((), (len(unit),)) or not np.isfinite(values).all():
            raise ValueError(
                f"{argument} must take an array for each input, and return a finite number for "
                "each entry, everywhere on the process's domain."
            )
        return np.broadcast_to(np.asarray(values, dtype=float), len(unit))

    def product(self, nodes: Array) -> Array:
        """Return every combination of `nodes`, one for each input."""
        return grid_of([nodes] * self.ndim)

    def midpoints(self, count: int) -> Array:
        """Return the centres of about `count` equal cells."""
        side = round(count ** (1 / self.ndim))
        return self.product((np.arange(side) + 0.5) / side)
