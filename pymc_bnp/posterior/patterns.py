"""New patterns of events from a `PointProcess`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Seed
from pymc_bnp.common.numbers import read_count
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.intensities import IntensityPosterior
from pymc_bnp.storage.records import PointProcessRecord

_MAX_EVENTS = 20_000_000


def point_patterns(
    idata: xr.DataTree, name: str, draws: int = 20, *, random_seed: Seed = None, model: Any = None
) -> pd.DataFrame:
    """Return the events of some new patterns from a `PointProcess`.

    The counts in the cells are those of the posterior predictive, or for draws from the prior those
    of the prior predictive. If `idata` has no such group, they are drawn here. Each event is then
    placed uniformly in its cell.

    Parameters
    ----------
    idata, name, model
        As for `predict`.
    draws : int
        The number of patterns, from draws that are evenly spaced over the chains.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        A row for each event, with its `chain`, its `draw` and its coordinates. The first two are
        the levels of the index. A pattern without events has no row.

    Examples
    --------
    >>> with pm.Model():
    ...     arrivals = bnp.PointProcess("t", bnp.SqExp(), observed={"t": waits}, domain=(0, 15))
    ...     idata = pm.sample()
    >>> events = bnp.point_patterns(idata, "t", draws=5, random_seed=0)
    >>> len(events.groupby(["chain", "draw"])["t"].max())
    5
    """
    fitted, rng = Draws(idata, name, model), np.random.default_rng(random_seed)
    if not isinstance(record := fitted.record, PointProcessRecord):
        raise ValueError(f"name must be a PointProcess, and {name!r} is not one.")
    group = "posterior_predictive" if "posterior" in idata.children else "prior_predictive"
    is_drawn = group in idata.children and name in idata[group]
    samples = idata[group].to_dataset()[[name]] if is_drawn else fitted.samples
    labels = pd.MultiIndex.from_product([samples.indexes[dim] for dim in ("chain", "draw")])
    count = min(read_count("draws", draws), len(labels))
    labels = labels[np.linspace(0, len(labels) - 1, count).astype(int)]
    chosen = xr.concat(
        [samples.sel(chain=[i], draw=[j]).drop_vars(["chain", "draw"]) for i, j in labels], "draw"
    )
    if is_drawn:
        means = counts = chosen[name].to_numpy()[0]
    else:
        fitted.samples = chosen
        logs = IntensityPosterior(fitted).predict_rows(fitted.inputs, random_seed=rng)
        means = np.exp(logs.to_numpy()[0]) * record.cells.volumes
    if not means.sum(dtype=float) <= _MAX_EVENTS:
        raise ValueError(
            f"These patterns have {means.sum(dtype=float):.3g} events, and the limit is "
            f"{_MAX_EVENTS:,}. Ask for fewer draws or, for the prior, give scale= a lighter tail."
        )
    counts = counts if is_drawn else rng.poisson(means)
    patterns, cells = np.divmod(np.arange(counts.size).repeat(counts.ravel()), counts.shape[1])
    order = np.argsort([column.position for column in record.coordinates.columns]).tolist()
    places = record.cells.draw(cells, rng)[:, order]
    columns = record.coordinates.only(order).coordinates(places)
    return pd.DataFrame({key: values for key, (_, values) in columns.items()}, labels[patterns])
