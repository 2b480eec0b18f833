"""The variational likelihood of a sequence model. Its draws are those of the model itself."""

from typing import Any

from pymc.logprob.abstract import _logprob

from pymc_bnp.common.arrays import Tensor
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.solvers.conditional import gaussian_terms
from pymc_bnp.solvers.inducing.sequence import InducedSeries


class InducedRV(RegressionRV):
    """A row whose coefficient is left to its prior counts by its expected log-likelihood."""

    expansion: InducedSeries


@_logprob.register(InducedRV)
def _induced_logp(op: InducedRV, values: list, _: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    [y], (f, mean, sigma) = values, inputs
    index, log_weights = f.owner.op.design.index, f.owner.inputs[1]
    residuals = y - mean - f * (op.expansion.omitted[index] == 0)
    return gaussian_terms(residuals, sigma) - op.expansion.gaps(log_weights)[index] / 2
