"""Fractional posteriors: a likelihood raised to a power."""

from numbers import Real

import numpy as np
import pymc as pm
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_bnp.common.arrays import Tensor
from pymc_bnp.inference.integrated import IntegratedRV
from pymc_bnp.inference.tempering import POTENTIAL, RHO
from pymc_bnp.models.saving import store_constant


def read_rho(rho: float) -> float:
    """Return the power of a likelihood, which must lie in (0, 1]."""
    if not (isinstance(rho, Real) and 0 < rho <= 1):
        raise ValueError(f"rho must be a number in (0, 1]; got {rho!r}.")
    return float(rho)


def temper(observed_rv: Tensor, rho: float) -> Tensor:
    """Raise the likelihood of any observed variable, given its parameters, to the power `rho`.

    It adds the Potential `{name}_tempering` and returns it; `rho=1` adds nothing. Both predictives
    stay untempered, so PyMC's warning that they ignore Potentials does not apply. Use `bnp.loo` in
    place of `pm.compute_log_likelihood` and `az.loo`.

    Parameters
    ----------
    observed_rv : TensorVariable
        An observed variable of the model in the context.
    rho : float in (0, 1]

    Returns
    -------
    TensorVariable
        The Potential.

    References
    ----------
    L'Huillier, Travis, Castillo and Ray (2023), *Semiparametric inference using fractional
    posteriors*.

    Examples
    --------
    >>> with pm.Model():
    ...     counts = pm.Poisson("count", pm.Exponential("rate", 0.1), observed=count)
    ...     bnp.temper(counts, 0.5)
    count_tempering
    """
    model, rho = pm.modelcontext(None), read_rho(rho)
    if observed_rv not in model.observed_RVs:
        raise ValueError(
            "observed_rv must be an observed variable of this model. For one with missing values, "
            "pass model['{name}_observed']."
        )
    if observed_rv.name + RHO in model.named_vars:
        raise ValueError(
            f"The model already has '{observed_rv.name}{RHO}'. Temper a variable only once."
        )
    if rho == 1:
        return None
    if isinstance(observed_rv.owner.op, IntegratedRV):
        raise ValueError(
            f"With f integrated out, temper {observed_rv.name!r} by passing rho= to Regression."
        )
    # Deriving a density may copy the graph, which would cut it off from the model's variables.
    parents = ancestors(observed_rv.owner.inputs, blockers=model.basic_RVs)
    stand_ins = {parent: parent.type() for parent in parents if parent in model.basic_RVs}
    value, detached = observed_rv.type(), graph_replace(observed_rv, stand_ins, strict=False)
    terms = pm.logp(detached, value, warn_rvs=False)
    # The variable stands for its own data, so the Potential follows `pm.observe`.
    originals = {stand_in: parent for parent, stand_in in stand_ins.items()} | {value: observed_rv}
    total = graph_replace(terms, originals, strict=False).sum()
    with model.root:
        store_constant(model.root, observed_rv.name + RHO, rho)
        return pm.Potential(observed_rv.name + POTENTIAL, np.float64(rho - 1) * total)
