"""Leave-one-out cross-validation that is right under tempering."""

from typing import Any

import arviz_stats
import pymc as pm
import xarray as xr

from pymc_bnp.bridge.psis import leave_out_weights
from pymc_bnp.inference.summed import pointwise_refusal, row_sums_of
from pymc_bnp.inference.tempering import RHO
from pymc_bnp.posterior.draws import Draws, finished_draws
from pymc_bnp.posterior.functions import FunctionPosterior
from pymc_bnp.posterior.kinds import POSTERIORS
from pymc_bnp.storage.records import SummedRecord
from pymc_bnp.storage.trees import PILOT, RECORD, changed_data, constants_of, piece_names, record_of


def loo(
    idata: xr.DataTree,
    var_name: str | None = None,
    *,
    pointwise: bool | None = None,
    model: Any = None,
) -> Any:
    """Return `az.loo`'s estimate, with importance weights that allow for `rho`.

    A tempered posterior holds only the power `rho` of each observation's likelihood, so only that
    much must be removed to leave it out. Pass a dictionary of results to `az.compare`.

    Parameters
    ----------
    idata : DataTree
    var_name : str, optional
        The observed variable, if there are several.
    pointwise : bool, optional
        By default ArviZ's `rcParams["stats.ic_pointwise"]`.
    model : Model, optional
        Needed, here or as the context, only if `idata` has no `log_likelihood` group.

    Returns
    -------
    ELPDData
        As from `az.loo`.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y, rho=0.5)
    ...     score = bnp.loo(pm.sample())
    >>> int(score.n_data_points)
    50
    """
    idata = finished_draws(idata)
    if "log_likelihood" not in idata.children:
        for name in piece_names(idata) if var_name is None else [var_name]:
            if isinstance(record_of(constants_of(idata), name), SummedRecord):
                raise pointwise_refusal(name, "loo")
        idata = _with_log_likelihood(idata, model or pm.Model.get_context(error_if_none=False))
    names = list(idata["log_likelihood"].data_vars)
    if var_name not in names and (var_name is not None or len(names) != 1):
        raise ValueError(f"var_name must be one of {names}; got {var_name!r}.")
    var_name = var_name or str(names[0])
    constants = constants_of(idata, model)
    rho = constants.get(var_name + RHO)
    # The chains' efficiency for these terms: the coefficients' own would say little about it.
    terms = idata["log_likelihood"].to_dataset()[var_name]
    efficiency = float(arviz_stats.ess(terms.sum(terms.dims[2:]), method="mean", relative=True))
    tempered = terms
    if rho is not None:
        # Any observed variable may be tempered, and only a piece has a record.
        kind = POSTERIORS.get(type(record_of(constants, var_name)), FunctionPosterior)
        tempered = kind.tempered_terms(terms, rho.item(), lambda: Draws(idata, var_name, model))
    log_weights, pareto_k = leave_out_weights(tempered, efficiency)
    return arviz_stats.loo(
        idata, pointwise, var_name, efficiency, log_weights=log_weights, pareto_k=pareto_k
    )


def _with_log_likelihood(idata: xr.DataTree, model: Any) -> xr.DataTree:
    if model is None:
        raise ValueError("idata has no log_likelihood. Pass model=, or call this inside the model.")
    if not (names := [rv.name for rv in model.observed_RVs if not row_sums_of(model, rv.name)]):
        raise ValueError("The model has no observed variable, so there is nothing to leave out.")
    ours = [piece + suffix for piece in piece_names(idata) for suffix in (PILOT, RECORD)]
    if changed := [one for one in changed_data(idata, model) if not one.startswith(tuple(ours))]:
        raise ValueError(
            f"The model's {changed} are not those that the draws were fitted to, so no row of "
            "them can be left out. Use the fitted model, and undo any pm.set_data."
        )
    return pm.compute_log_likelihood(idata.copy(), var_names=names, model=model, progressbar=False)
