"""The unit of a `Latent`'s default scale, which only the finished model's likelihood can tell.

It is a robust spread of y where f shifts y in its own units, and 1 under a link.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.model import BaseModel
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from scipy.stats import iqr

from pymc_bnp.bridge.callers import calling_model
from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.bridge.graphs import current, interpret, is_data
from pymc_bnp.common.arrays import Tensor, double
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.evaluation import AtInputs


class Unit(Interpreted):
    """A constant that is found from the calling model, or else is the one last found."""

    def __init__(self, coefficients: str) -> None:
        self.coefficients, self.last, self._known = coefficients, 1.0, Memo()

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.dscalar()])

    def value(self) -> float:
        """Return the unit, for the model on whose behalf a graph is being built or compiled."""
        with suppress(NotImplementedError):  # outside a model
            model = calling_model(lambda model: self.coefficients in model.named_vars)
            responses = {
                rv: current(y)
                for rv in model.observed_RVs
                if rv.dtype.startswith("float") and is_data(y := model.rvs_to_values[rv])
            }
            self.last = self._known.get(
                (*responses, *responses.values()),
                lambda: _unit(model, model[self.coefficients], responses),
            )
        return self.last

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = np.asarray(self.value())

    def __str__(self) -> str:
        return "Unit"


def known_units(graphs: list[Tensor]) -> dict[Tensor, Tensor]:
    """Return a constant for each unit in the graphs."""
    units = [one for one in ancestors(graphs) if isinstance(one.owner_op, Unit)]
    return {one: double(np.float64(one.owner.op.value())) for one in units}


def with_known_units(graph: Tensor) -> Tensor:
    """Put in each unit's value, since the graph may be compiled away from its model."""
    return graph_replace(graph, values) if (values := known_units([graph])) else graph


def _unit(model: BaseModel, coefficients: Tensor, responses: dict[Tensor, Any]) -> float:
    spreads = []
    for rv, y in responses.items():
        spread = iqr(y, scale="normal") or np.std(y)
        if spread > 0 and _is_shifted(model, coefficients, rv, y, spread):
            spreads.append(spread)
    return float(np.median(spreads)) if spreads else 1.0


def _is_shifted(model: BaseModel, coefficients: Tensor, rv: Tensor, y: Any, step: float) -> bool:
    """Return whether moving f and y together leaves the likelihood as it is, at most rows."""
    read = ancestors(rv.owner.inputs, blockers=model.basic_RVs)
    functions = [one for one in read if isinstance(one.owner_op, AtInputs | Readout)]
    if not any(f.owner.inputs[0] is coefficients for f in functions):
        return False
    f_shift, y_shift = pt.dscalar(), pt.dscalar()
    levels = {
        f: pt.full(_rows(f), f_shift * float(f.owner.inputs[0] is coefficients)) for f in functions
    }
    parents = set(ancestors(rv.owner.inputs, blockers=functions))
    others = [one for one in model.free_RVs if one in parents]
    if any(type(one.owner.op).__module__.startswith(__package__) for one in others):
        return False  # their starts would wait for the pilot, which waits for this
    starts = make_initial_point_expression(
        free_rvs=others, rvs_to_transforms={}, initval_strategies={}
    )
    given = {one: model.rvs_to_values[one] for one in model.observed_RVs if one in parents}
    try:
        # First, since PyMC may rewrite the graph, and would then ask for this unit again.
        alone = graph_replace(
            rv, levels | given | dict(zip(others, starts, strict=True)), strict=False
        )
        evaluate = interpret([f_shift, y_shift], [pm.logp(alone, y + y_shift, warn_rvs=False)])
        with np.errstate(all="ignore"):
            [base], [together], [apart] = evaluate(0, 0), evaluate(step, step), evaluate(0, step)
            is_same = [np.abs(together - base) < 1e-3 * np.abs(apart - base)]
            [opposed] = evaluate(-step, step)
            is_same.append(np.abs(opposed - base) < 1e-3 * np.abs(apart - base))
    except ValueError, NotImplementedError:  # f at zero is outside a parameter's range
        return False
    return bool(max(map(np.mean, is_same)) > 0.25)


def _rows(f: Tensor) -> int:
    return f.type.shape[0] or len(f.owner.op.points(current(f.owner.inputs[2])))
