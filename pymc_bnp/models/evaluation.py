"""The same function at other inputs, as a tensor."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.common.arrays import Tensor
from pymc_bnp.domains.partitions import rows_needed
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.inference.integrated import ConditionalDraw
from pymc_bnp.inference.summed import SummedRV
from pymc_bnp.inference.variables import CoefficientsRV
from pymc_bnp.models.data import Inputs, read_data
from pymc_bnp.models.formulas import offset_of
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.evaluation import AtInputs, field_at


def evaluate(f: Tensor, x: Any, derivative: Any = 0) -> Tensor:
    """Return a function of the model at other inputs, to observe it through any operator.

    Parameters
    ----------
    f : tensor
        What `Latent`, `Regression` or `SequenceModel` returned.
    x : in any form that the piece accepts
        Within the piece's domain. Build it with a wider `domain=` to reach further.
    derivative : int, sequence or mapping
        As for `predict`.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    ...     slope = pm.Normal("slope", bnp.evaluate(f, [0.0], derivative=1), 0.1, observed=[1.0])
    """
    model, mean = pm.modelcontext(None), None
    if isinstance(f, Variable) and f.owner and isinstance(f.owner.op, RegressionRV):
        if isinstance(f.owner.op, SummedRV):
            raise rows_needed(f.name, "A model with evaluate", "Use bnp.predict on the draws.")
        _, f, mean, _ = f.owner.inputs
    elif f in model.deterministics:
        [f, *_] = f.owner.inputs
    f = getattr(getattr(f, "tag", None), "without_offset", f)
    op = isinstance(f, Variable) and f.owner and f.owner.op
    if isinstance(op, ConditionalDraw):
        raise ValueError("This Regression's f is integrated out. Use Latent, or solver='basis'.")
    if not isinstance(op, Readout | AtInputs):
        raise ValueError("f must be what Latent, Regression or SequenceModel returned, unchanged.")
    coefficients = f.owner.inputs[0]
    assert isinstance(coefficients.owner.op, CoefficientsRV)
    if mean is not None and mean.ndim:
        raise ValueError("f has a mean for each row, which is unknown at x. Use Latent for it.")
    field = coefficients.owner.op.field
    given = read_data(x, "x")
    points, orders = field.schema.encode(given), field.schema.orders(derivative)
    if mutable_data([x]) and not np.array_equal(field.schema.encode(current(x)), points):
        raise ValueError("As pm.Data, x must have its columns in the order of the fitted ones.")
    field.process.check_points(points, orders)
    field.readout(points, orders)  # refuses now what a sampler could not use later
    values = field_at(coefficients, x, points, orders)
    if (offset := offset_of(field.process, Inputs(x, field.schema, points))) is not None:
        values += formula_of(field.process).offset(points, None, orders) if orders else offset  # type: ignore[union-attr]
    return values if mean is None or orders else mean + values
