"""Which inputs matter, under `SqExp(select=)` or `Deep`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors import Subspace
from pymc_bnp.posterior.deep import effective_rates
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.joint_densities import JointDensityPosterior
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.selection import Projected, Selected, Sparse
from pymc_bnp.processes.sum import without_intercept

# One slope says little about its own prior variance, so an idle input's can reach 3 or 4.
_STANDARD_ERRORS = 5.0
_SHUFFLED_ROWS = 40


def inclusion(
    idata: xr.DataTree,
    name: str,
    threshold: float | None = None,
    *,
    term: str | None = None,
    by_chain: bool = False,
    model: Any = None,
) -> xr.DataArray:
    """Return the posterior probability that each input matters, labelled by column.

    Parameters
    ----------
    idata, name, model
        As for `predict`.
    threshold : float, optional
        An input counts where its bandwidth (an inverse lengthscale, on its own range) is above
        this. By default a pattern's indicator decides. The other priors never give exactly 0, so
        there an input counts where its bandwidth gives it an effect of five standard errors.
    term : str, optional
        Where several terms select, which one.
    by_chain : bool
        Keep a `chain` dimension.

    Returns
    -------
    DataArray
        With the dimension `input`.

    Examples
    --------
    >>> chances = bnp.inclusion(selected, "y")
    >>> bool(chances.sel(input="signal") > 0.9)
    True
    """
    included = indicators(Draws(idata, name, model), threshold, term)
    return included.mean("draw" if by_chain else ("chain", "draw")).rename("inclusion")


def top_patterns(
    idata: xr.DataTree,
    name: str,
    count: int = 10,
    *,
    threshold: float | None = None,
    term: str | None = None,
    model: Any = None,
) -> pd.DataFrame:
    """Return the `count` most probable sets of `inputs`, with each one's `probability`.

    Parameters
    ----------
    idata, name, threshold, term, model
        As for `inclusion`.
    count : int

    Returns
    -------
    DataFrame
        The most probable set comes first.

    Examples
    --------
    >>> bnp.top_patterns(selected, "y").columns.tolist()
    ['inputs', 'probability']
    """
    included = indicators(Draws(idata, name, model), threshold, term)
    labels = included["input"].to_numpy()
    sets = [tuple(labels[row].tolist()) for row in included.to_numpy().reshape(-1, len(labels))]
    shares = pd.Series(sets, name="inputs").value_counts(normalize=True).head(count)
    return shares.rename("probability").reset_index()


def selecting_terms(draws: Draws) -> list[str]:
    """Return the labels of the terms that have a bandwidth or an indicator for each input."""
    found = leaves(without_intercept(draws.field.process)).items()
    return [label for label, leaf in found if isinstance(leaf, Selected)]


def selector_names(draws: Draws) -> Iterator[str]:
    """Name each pattern, whose indicators rarely change, and frame, which is not identified."""
    for leaf in leaves(draws.field.process).values():
        if isinstance(leaf, Sparse | Projected):
            yield getattr(leaf.hyperparameters[leaf.selector], "name", "")


def indicators(draws: Draws, threshold: float | None, term: str | None) -> xr.DataArray:
    """Return whether each input counts in each draw."""
    labels = [one for one in selecting_terms(draws) if term in (None, one)]
    if len(labels) != 1:
        raise ValueError(
            f"{draws.name!r} must have one SqExp(select=) or Deep, or term= must name one; it has "
            f"{len(labels)}."
        )
    if threshold is not None and not threshold >= 0:
        raise ValueError(f"threshold must not be negative; got {threshold!r}.")
    versions: list[Any] = [
        leaves(without_intercept(process))[labels[0]] for process in draws.processes
    ]
    first = versions[0]
    if threshold is not None or "pattern" in first.hyperparameters:
        included = np.array([version.rates for version in versions]) > (threshold or 0)
    else:
        posterior = posterior_of(draws)
        if not np.any(information := posterior.information()):
            raise ValueError(f"No data informed these draws of {draws.name!r}, so give threshold=.")
        if isinstance(posterior, JointDensityPosterior):
            effects = posterior.column_effects()
        else:
            points = draws.typical_inputs(_SHUFFLED_ROWS)
            rates = np.array([effective_rates(version, points) for version in versions])
            scales = np.array([version.scale for version in versions])[:, None]
            effects = scales**2 * _own_shares(first, rates, draws.inputs) * information
            if isinstance(first, Projected):
                effects = np.minimum(effects, _loadings(versions))
        included = effects > _STANDARD_ERRORS**2
    coords = draws.coords | {"input": np.array([column.label for column in first.columns])}
    return xr.DataArray(included.reshape(*draws.shape, -1), coords, list(coords))


def _loadings(versions: list[Projected]) -> Array:
    """Return each input's squared loading, in units of its usual deviation over the draws.

    The prior's slopes can be far steeper than f's, and would then magnify an idle input's loading.
    """
    projections = np.array([Subspace.projection(one.frame, one.dimension) for one in versions])
    squares = ((projections - np.median(projections, axis=0)) ** 2).sum(axis=1)
    return projections.diagonal(axis1=1, axis2=2) / np.median(squares, axis=0).clip(1e-300)


def _own_shares(process: Selected, rates: Array, inputs: Array) -> Array:
    """Return the share of the prior's variance in each input's main effect."""
    values, owners = process.coordinates(inputs, np.arange(rates.shape[1]))
    # The mean correlation along each input, were its values normal.
    kept = (1 + 4 * rates**2 * np.bincount(owners, values.var(axis=0))) ** -0.5
    return (1 / kept - 1) * kept.prod(axis=1, keepdims=True)
