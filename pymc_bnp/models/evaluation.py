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
from pymc_bnp.processes.outputs import without_outputs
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

    Returns
    -------
    TensorVariable
        A vector with a value for each row of x.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    ...     slope = pm.Normal("slope", bnp.evaluate(f, [0.0], derivative=1), 0.1, observed=[1.0])
    """
    model, mean, has_row_means = pm.modelcontext(None), None, False
    if isinstance(f, Variable) and f.owner and isinstance(f.owner.op, RegressionRV):
        if isinstance(f.owner.op, SummedRV):
            raise rows_needed(f.name, "A model with evaluate", "Use bnp.predict on the draws.")
        _, f, mean, _ = f.owner.inputs
        has_row_means, mean = mean.ndim and "mean" not in vars(f.tag), getattr(f.tag, "mean", mean)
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
    if has_row_means:
        raise ValueError("f has a mean for each row, which is unknown at x. Use Latent for it.")
    field = coefficients.owner.op.field
    given = read_data(x, "x")
    points, orders = field.encode(given), field.schema.orders(derivative)
    if mutable_data([x]) and not np.array_equal(field.encode(current(x)), points):
        raise ValueError("As pm.Data, x must have its columns in the order of the fitted ones.")
    field.process.check_points(points, orders)
    field.readout(points, orders)  # refuses now what a sampler could not use later
    values = field.shaped(field_at(coefficients, x, points, orders))
    process, rows = without_outputs(field.process), field.schema.encode(given)
    if (offset := offset_of(process, Inputs(x, field.schema, rows))) is not None:
        offset = formula_of(process).offset(rows, None, orders) if orders else offset  # type: ignore[union-attr]
        values += offset[:, None] if values.ndim > 1 else offset
    return values if mean is None or orders else mean + values
