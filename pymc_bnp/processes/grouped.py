"""An independent copy of a process for each group, with shared hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.forms import BasisRequest, RadialForm
from pymc_bnp.processes.parametric import Constant
from pymc_bnp.processes.protocols import Factorised, HasRadialForm, covers, radial_form
from pymc_bnp.processes.varying import Varying
from pymc_bnp.processes.wrapped_basis import BasisWrapper


@dataclass(frozen=True, eq=False)
class Copies(Storable):
    """One basis, once for each group."""

    basis: Any
    count: int

    @property
    def size(self) -> int:
        """The number of features of all the groups."""
        return self.count * self.basis.size


def copies_of(basis: Any) -> Copies:
    """Return any basis as copies, of which there may be one."""
    return basis if isinstance(basis, Copies) else Copies(basis, 1)


@dataclass(frozen=True, eq=False, init=False)
class Grouped(BasisWrapper, HasRadialForm):
    """An independent function for each level of the column `by`, with shared hyperparameters.

    In a formula it is `s(x, by=g)`. A level that was not fitted is drawn from the prior.

    Parameters
    ----------
    process : Process
    by : name or position of a column of x
        It holds labels of any type. Terms without `active_dims` do not read it.

    Examples
    --------
    >>> process = bnp.Grouped(bnp.SqExp(ls=1, scale=1), "subject")
    >>> process.covariance({"day": [0, 1, 1], "subject": ["a", "a", "b"]})[0].round(2).tolist()
    [1.0, 0.61, 0.0]
    """

    count: int = 0  # numbers from this one up are groups that were not fitted
    by: Any = -1  # a `Predictor` until it is placed, and then the axis that numbers the groups

    def __init__(self, process: Process, by: Any) -> None:
        super().__init__({"": as_process(process)})
        self.__dict__["by"] = Predictor(by, "groups")

    @staticmethod
    def wrap(process: Process, count: int, axis: int = -1) -> Grouped:
        """Return `count` independent copies of a placed process."""
        return Grouped(process, axis).evolve(count=count, by=axis, domain=process.domain)

    @property
    def selections(self) -> list[Any]:
        return [*self.inner.selections, self.by]

    @property
    def input_axes(self) -> list[int]:
        return sorted({*self.inner.input_axes, self.by})

    def place(self, schema: Schema, points: Array) -> Any:
        axis = self.by.axis(schema)
        levels: Any = schema.columns[axis].levels
        return self.wrap(self.inner.place(schema, points), len(levels), axis)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self.inner.kernel(a, b, da, db) * np.equal.outer(a[:, self.by], b[:, self.by])

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return self.inner.variance(points, derivative)

    @property
    def radial_form(self) -> RadialForm | None:
        """Groups lie too far apart, along one more coordinate, to be correlated."""
        if (form := radial_form(self.inner)) is None or form.warp:
            return None
        return replace(
            form,
            coordinates=lambda points: np.c_[form.coordinates(points), 1e3 * points[:, self.by]],
            rates=namespace(form.rates).concatenate([form.rates, np.ones(1)]),
        )

    def log_weights(self, basis: Copies) -> Numeric:
        logs = self.copied.log_weights(basis.basis)
        return namespace(logs).tile(logs, self.count)

    def factorised(self, basis: Any, points: Array, derivative: Orders = None) -> Factorised:
        inner = self.copied.factorised(basis.basis, points, derivative)
        if inner.groups is not None:
            inner = Factorised(self.copied, basis.basis)
        return replace(inner, groups=points[:, self.by].astype(int), count=self.count)

    def bandlimit(self, basis: Any) -> float:
        return np.inf  # groups cannot be interpolated

    def covers(self, points: Array) -> Array:
        return covers(self.inner, points) & (points[:, self.by] < self.count)

    def anchors(self, draws: Sequence[Any], points: Array) -> Array:
        groups, found = points[:, self.by], [points[:0]]
        for group in np.unique(groups[groups < self.count]):
            found.append(super().anchors(draws, points[groups == group]))
            found[-1][:, self.by] = group
        return np.concatenate(found)

    def generous_basis(self, request: BasisRequest) -> Any:
        each = replace(request, sites=-(-request.sites // self.count))
        return Copies(super().generous_basis(each), self.count)

    def finer_basis(self, basis: Copies, multiple: float) -> Copies:
        return Copies(super().finer_basis(basis.basis, multiple), self.count)

    def narrower_basis(self, basis: Copies, multiple: float) -> Copies:
        return Copies(super().narrower_basis(basis.basis, multiple), self.count)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        # Curves that no group's data can tell from zero need no detail, whatever their bandwidth.
        if np.sum(np.exp(2 * self.copied.log_weights(basis.basis))) * information < 1:
            return None
        return super().shortfall(basis.basis, information, -(-sites // self.count))


def groupings(process: Process) -> dict[str, int]:
    """Return the axis of the groups of each simple process that has a copy for each."""
    axes = {
        id(leaf): term.by
        for term in process.terms
        if isinstance(term, Grouped)
        for leaf in leaves(term).values()
    }
    return {key: axes[id(leaf)] for key, leaf in leaves(process).items() if id(leaf) in axes}


class Effects(Grouped):
    """A normal intercept, or slope, for each level of the column `by`.

    In a formula it is `re(g)` or `re(g, x)`.

    Parameters
    ----------
    by : name or position of a column of x
    slope : name or position of a column of x, optional
        The column that each level's effect multiplies.
    scale : optional
        The effects' standard deviation. Left out, it is half-Cauchy.

    Examples
    --------
    >>> bnp.Effects("school", scale=2).covariance({"school": ["a", "b", "a"]})[0].tolist()
    [4.0, 0.0, 4.0]
    """

    def __init__(self, by: Any, slope: Any = None, *, scale: Any = None) -> None:
        each = Constant(scale)
        super().__init__(each if slope is None else Varying(each, slope), by)
