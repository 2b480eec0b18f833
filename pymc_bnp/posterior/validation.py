"""Leave-one-out cross-validation that is right under tempering."""

from typing import Any

import arviz_stats
import pymc as pm
import xarray as xr

from pymc_bnp.posterior.draws import constants_of


def loo(
    idata: xr.DataTree, var_name: str | None = None, *, pointwise: bool = True, model: Any = None
) -> Any:
    """Return `az.loo`'s estimate, with importance weights that allow for `rho`.

    A tempered posterior holds only the power `rho` of each observation's likelihood, so only that
    much must be removed to leave it out. Pass a dictionary of results to `az.compare`.

    Parameters
    ----------
    idata : DataTree
    var_name : str, optional
        The observed variable, if there are several.
    pointwise : bool
    model : Model, optional
        Needed, here or as the context, only if `idata` has no `log_likelihood` group.
    """
    if "log_likelihood" not in idata.children:
        model = model or pm.Model.get_context(error_if_none=False)
        if model is None:
            raise ValueError(
                "idata has no log_likelihood. Pass model=, or call pm.compute_log_likelihood."
            )
        idata = pm.compute_log_likelihood(idata.copy(), model=model, progressbar=False)
    names = list(idata["log_likelihood"].data_vars)
    if var_name not in names and (var_name is not None or len(names) > 1):
        raise ValueError(f"var_name must be one of {names}; got {var_name!r}.")
    var_name = var_name or str(names[0])
    rho = constants_of(idata, model).get(f"{var_name}_rho")
    # The chains' efficiency for these terms: the coefficients' own would say little about it.
    terms = idata["log_likelihood"].to_dataset()[var_name]
    efficiency = float(arviz_stats.ess(terms.sum(terms.dims[2:]), method="mean", relative=True))
    tempered = terms if rho is None else rho.item() * terms
    log_weights, pareto_k = tempered.azstats.psislw(r_eff=efficiency, dim=["chain", "draw"])
    return arviz_stats.loo(
        idata, pointwise, var_name, efficiency, log_weights=log_weights, pareto_k=pareto_k
    )
