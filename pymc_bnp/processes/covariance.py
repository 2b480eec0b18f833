"""PyMC's covariance functions, as processes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import walk

from pymc_bnp.bridge.gp_covariances import operands
from pymc_bnp.bridge.graphs import current, interpret, is_data, is_random, mutable_data
from pymc_bnp.common.arrays import Array, Numeric, Tensor, double, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import OPERATORS, Orders, Process
from pymc_bnp.processes.matern import Matern
from pymc_bnp.processes.sqexp import SqExp

# Each as a Matérn smoothness, and a multiple of its lengthscale.
_NATIVE = {
    cov.ExpQuad: (np.inf, 1),
    cov.Matern52: (2.5, 1),
    cov.Matern32: (1.5, 1),
    cov.Matern12: (0.5, 1),
    cov.Exponential: (0.5, 2),
}


def as_process(value: Any) -> Process:
    """Return a process as it is, and a `pm.gp.cov` covariance as the process that it describes.

    Multiples of `ExpQuad` and the Matérn kernels become `SqExp` and `Matern`, so that every solver
    serves them. The terms of a sum are converted one by one.
    """
    if isinstance(value, Process):
        return value
    if not isinstance(value, cov.BaseCovariance):
        raise TypeError(
            "process must be a process such as bnp.SqExp(), or a pm.gp.cov covariance; got "
            f"{value!r}."
        )
    if type(value) is cov.Add and all(isinstance(t, cov.BaseCovariance) for t in operands(value)):
        return OPERATORS["+"](*map(as_process, operands(value)))
    return _native(value) or Covariance.of(value)


def _native(function: Any) -> Process | None:
    factors = operands(function) if type(function) is cov.Prod else [function]
    kernels = [one for one in factors if isinstance(one, cov.BaseCovariance)]
    numbers = [one for one in factors if not isinstance(one, cov.BaseCovariance)]
    if len(kernels) != 1 or type(kernels[0]) not in _NATIVE or any(map(np.ndim, numbers)):
        return None
    [kernel], variance = kernels, _plain(reduce(mul, numbers)) if numbers else 1.0
    (nu, multiple), ls = _NATIVE[type(kernel)], _plain(kernel.ls)
    if np.ndim(ls) and getattr(ls, "type", ls).shape == (1,):
        ls = ls[0]
    options = {
        "ls": ls if multiple == 1 else multiple * ls,
        "scale": namespace(variance).sqrt(variance),
        "active_dims": kernel.active_dims.tolist(),
    }
    process = SqExp(**options) if nu == np.inf else Matern(nu, **options)
    return process.evolve(timed=None)


def _plain(value: Any) -> Any:
    """Return a constant tensor as numbers."""
    is_constant = isinstance(value, Variable) and is_data(value) and not mutable_data([value])
    return np.asarray(current(value), dtype=float) if is_constant else value


@dataclass(frozen=True, eq=False)
class Formula(Storable):
    """A covariance's graphs, in stand-ins. It has no fields, as saved draws cannot hold a graph."""

    @classmethod
    def of(cls, function: Any) -> tuple[Self, list[Tensor]]:
        """Also return the random variables and the `pm.Data` that it reads."""
        a, b, formula = pt.dmatrix(), pt.dmatrix(), cls()
        graphs = [double(one) for one in (function(a, b), function(a), function(a, diag=True))]
        reached = walk(graphs, lambda v: None if not v.owner or is_random(v) else v.owner.inputs)
        read = [one for one in reached if is_random(one) or (not one.owner and mutable_data([one]))]
        stand_ins = [one.type() for one in read]
        graphs = graph_replace(graphs, dict(zip(read, stand_ins, strict=True)), strict=False)
        vars(formula).update(inputs=[a, b, *stand_ins], graphs=graphs)
        return formula, read

    @cached_property
    def _functions(self) -> dict[int, Callable]:
        return {}

    def __call__(self, which: int, *arguments: Numeric) -> Numeric:
        """Evaluate the cross-covariance, the covariance or the variance: 0, 1 or 2."""
        inputs, graph = vars(self)["inputs"], vars(self)["graphs"][which]
        pairs = list(zip(inputs, arguments, strict=True))
        if namespace(*arguments) is pt:
            values = {one: pt.as_tensor(value).astype(one.dtype) for one, value in pairs}
            return graph_replace(graph, values, strict=False)
        if which not in self._functions:
            self._functions[which] = interpret(inputs, [graph])
        return self._functions[which](*(np.asarray(value, one.dtype) for one, value in pairs))[0]


@dataclass(frozen=True, eq=False)
class Covariance(Process):
    """Any `pm.gp.cov` covariance, on x in its own units. Dates count in days from the first."""

    formula: Formula
    parameters: dict[str, Any]
    width: int | None

    needs_model = True

    def __post_init__(self) -> None:
        """PyMC has checked the parameters, which need not be positive."""

    @classmethod
    def of(cls, function: Any) -> Self:
        """Wrap a covariance. The variables that it reads become the hyperparameters."""
        formula, read = Formula.of(function)
        parameters = {one.name or f"parameter{i}": one for i, one in enumerate(read)}
        return cls(formula, parameters, getattr(function, "input_dim", None))

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.parameters

    def map(self, function: Callable[[str, Any], Any]) -> Self:
        return self.evolve(parameters={k: function(k, v) for k, v in self.parameters.items()})

    def place(self, schema: Schema, points: Array) -> Self:
        if self.width not in (None, inputs := len(schema.columns)):
            raise ValueError(
                f"The covariance has input_dim={self.width}, and x has {inputs}. Make them equal."
            )
        return self.evolve(domain=Box.fit(schema, points, None, allow_constant=True))

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        if derivative is not None:
            raise ValueError(
                "derivative= is refused for this pm.gp.cov covariance, whose smoothness is "
                "unknown. Use SqExp or Matern."
            )

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        axes = self.domain.axes
        return self.formula(int(a is b), a[:, axes], b[:, axes], *self.parameters.values())

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        own = points[:, self.domain.axes]
        return self.formula(2, own, own, *self.parameters.values())

    def _lacks(self, method: str) -> Exception:
        """Say what to use in place of a basis, the only thing that solvers require and it lacks."""
        return ValueError(
            "Of pm.gp.cov's covariances, only multiples of ExpQuad and the Matérn kernels have a "
            "basis. Use solver='exact' on at most 5,000 distinct rows, or give the spectral "
            "density to bnp.Stationary."
        )
