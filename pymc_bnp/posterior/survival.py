"""The probability of no event by some times."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.domains.follow_up import read_elapsed
from pymc_bnp.domains.frames import as_frame
from pymc_bnp.domains.subjects import TIME
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.hazards import SurvivalPosterior
from pymc_bnp.posterior.prediction import read_some_columns
from pymc_bnp.storage.records import SurvivalRecord

_MAX_VALUES = 500_000_000  # 4 GB


def survival_curve(
    idata: xr.DataTree,
    name: str,
    x: Any,
    times: Any,
    *,
    random_seed: Seed = None,
    model: Any = None,
) -> xr.DataArray:
    """Return draws of the probability that a subject has had no event by each time.

    Parameters
    ----------
    idata, random_seed, model
        As for `predict`.
    name : str
        Of a `Survival`.
    x : table or None
        A row of covariates for each subject, with its stratum if there are strata. `None` stands
        for the fitted subjects, or for one curve if the model has no covariates.
    times : one or more numbers, or durations if the fitted times were
        Past the last fitted time, each hazard keeps its last value. If every fitted subject
        entered late, a curve is conditional on survival to the first entry.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, point, time).

    Examples
    --------
    >>> curves = bnp.survival_curve(hazards, "t", {"age": 60, "arm": ["a", "b"]}, [6, 12, 24])
    >>> curves.dims
    ('chain', 'draw', 'point', 'time')
    >>> standardised = bnp.survival_curve(hazards, "t", trial.assign(arm="b"), 12).mean("point")
    """
    draws = survival_draws(idata, name, model)
    (points, coords), when = read_subjects(draws, x), read_times(draws, times)
    if draws.count * len(points) * len(when) > _MAX_VALUES:
        raise ValueError(
            f"{draws.count:,} draws for {len(points):,} rows at {len(when):,} times would pass the "
            f"limit of {_MAX_VALUES:,} values. Ask in parts, or thin the draws with idata.isel."
        )
    rng = None if random_seed is None else np.random.default_rng(random_seed)
    coords |= draws.coords | {TIME: draws.record.schema.time.decode(when)}
    dims = "chain", "draw", "point", TIME
    return xr.DataArray(survival_at(draws, points, when, rng), coords, dims, name)


def survival_draws(idata: xr.DataTree, name: str, model: Any) -> Draws:
    """Return the draws of a piece that must be a `Survival`."""
    draws = Draws(idata, name, model)
    if not isinstance(draws.record, SurvivalRecord):
        raise ValueError(f"{name!r} is not a Survival. Use bnp.predict or bnp.plot_function.")
    return draws


def read_subjects(draws: Draws, x: Any) -> tuple[Array, dict[str, Any]]:
    """Return the encoded rows of x, whose times mean nothing, and their coordinates."""
    axes = draws.record.schema.covariate_axes
    points = read_some_columns(draws, x, axes)[0] if axes or x is not None else draws.inputs[:1]
    return points, draws.field.schema.only(axes).coordinates(points[:, axes])


def read_times(draws: Draws, times: Any) -> Array:
    """Return a user's times as numbers."""
    frame = as_frame(times, "times")
    if frame.shape[1] != 1:
        raise ValueError(f"times must be one column; it has {frame.shape[1]}.")
    read_elapsed(frame.iloc[:, 0], "times")
    return draws.record.schema.time.encode(frame.iloc[:, 0], "times")


def survival_at(
    draws: Draws, points: Array, times: Array, rng: np.random.Generator | None = None
) -> Array:
    """Return the curves of encoded rows, with axes for chain, draw, row and time."""
    found, done = np.empty((*draws.shape, len(points), len(times))), 0
    for own in SurvivalPosterior(draws).hazards(points, len(times), rng):
        totals = own.cumulative(times[None]).reshape(len(found), -1, len(points), len(times))
        np.exp(-totals, out=found[:, done : (done := done + totals.shape[1])])
    return found
