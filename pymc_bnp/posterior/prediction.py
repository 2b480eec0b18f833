"""Draws of an unknown function at new inputs."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.frames import as_pandas, check_same_points, check_same_rows, column_names
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import read_by_row
from pymc_bnp.posterior.densities import density_at
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.sum import term_labels
from pymc_bnp.storage.records import DensityRecord, RegressionRecord

_CENTRING_INPUTS = 2_000


def predict(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    *,
    noise: Any = False,
    derivative: Any = 0,
    joint: bool = True,
    center: bool = False,
    term: str | Sequence[str] | None = None,
    by: Any = None,
    mean: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    model: Any = None,
) -> xr.DataArray:
    """Return draws of the function that `name` introduced, with dimensions (chain, draw, point).

    Parameters
    ----------
    idata : DataTree
        From `pm.sample`, or from `pm.sample_prior_predictive` for prior draws.
    name : str
        Of a `Latent` or `SequenceModel`, which give f; a `Regression`, which gives f with its level
        or mean; or a `LogisticGP`, which gives the density.
    x : optional
        In any form that the model piece accepts; one row may be a dictionary or a `Series`. By
        default, the inputs that were fitted. For a conditional density, the columns of `given` and
        then the value.
    noise : bool or array
        For a `Regression`, draw new observations. Where sigma varies by row, give its values.
    derivative : int, sequence or mapping
        The order; with several inputs, one for each, or by column name. Dates count in days.
    joint : bool
        Where the draws leave f open, as under the exact solver, whether to draw whole paths or
        each point on its own. Pointwise draws have the same marginals and no size limit.
    center : bool
        Subtract each draw's average over the fitted inputs. Beside an intercept, f's own level
        is not identified.
    term : str or list of them, optional
        Only these labelled terms of a sum. A `Regression`'s level or mean is the term "mean".
    by : a label, one for each row of x, or the name of a column of x, optional
        For a model with `by=`. Without it, or such a column in x, the result has a dimension with
        every fitted group. A label that was not fitted draws from the prior.
    mean : number, array or DataArray, optional
        A `Regression`'s mean at `x`. Needed where it was given for each row.
    random_seed : int or Generator, optional
        Without it, paths depend only on the draws and on x, and noise is fresh.
    progressbar : bool
        Show a bar if drawing the paths proves slow.
    model : Model, optional
        Needed only for a `pm.gp.cov` covariance, or if `idata` has lost its `constant_data`.

    Examples
    --------
    >>> curve = bnp.predict(idata, "f", [2.5, 11.0])
    >>> np.exp(curve + idata.posterior["intercept"]).dims
    ('chain', 'draw', 'point')
    >>> slope = bnp.predict(idata, "y", np.pi, derivative=1)
    >>> round(float(slope.mean()))
    -1
    """
    draws = Draws(idata, name, model)
    options = {"noise": noise, "derivative": derivative, "joint": joint, "center": center}
    points, by = read_points(draws, x, by, mean=mean, noise=noise)
    with progress_bars(progressbar):
        return predict_at(
            draws, points, term=term, by=by, mean=mean, random_seed=random_seed, **options
        )


def read_points(draws: Draws, x: Any, by: Any = None, **by_row: Any) -> tuple[Array, Any]:
    """Return the encoded inputs, and the labels of their groups if `by` or x gives any.

    `by_row` are the other arguments that may have a value for each row.
    """
    schema, labelled = draws.field.schema, {"x": x, "by": by} | by_row
    for (first, one), (second, other) in combinations(labelled.items(), 2):
        check_same_rows(one, other, second, first)
    if not isinstance(schema, GroupedSchema):
        return draws.inputs if x is None else schema.encode(x), by
    is_name = isinstance(by, str) and by not in schema.labels
    by = None if is_name and by == schema.name and x is None else by
    if x is None:
        fitted = schema.groups[draws.inputs[:, -1].astype(int)]
        return draws.inputs[:, :-1], fitted if by is None else by
    frame = schema.ungrouped.table(x, "x")
    if is_name and by in (names := column_names(frame) or []):
        by = frame.iloc[:, names.index(by)]
    return schema.encode_inputs(frame), schema.labels_in(frame) if by is None else by


def predict_at(draws: Draws, points: Array, *, by: Any = None, **options: Any) -> xr.DataArray:
    """Return `predict`'s result at encoded inputs, which have no column of groups."""
    schema = draws.field.schema
    if not isinstance(schema, GroupedSchema):
        if by is not None:
            raise ValueError(f"by= needs a model with by=, and {draws.name!r} has none.")
        return _predict_rows(draws, points, **options)
    if by is not None:
        groups, labels = schema.number(by, len(points))
        found = _predict_rows(draws, np.column_stack([points, groups]), **options)
        return found.assign_coords({schema.dim: ("point", labels.to_numpy())})
    count = len(schema.labels)
    every = np.column_stack([np.tile(points, (count, 1)), np.arange(count).repeat(len(points))])
    for name in ("mean", "noise"):
        if np.ndim(as_pandas(options.get(name, 0))):
            raise ValueError(f"{name}= gives a value for each point, so by= must label them.")
    whole, parts = _predict_rows(draws, every, **options), np.split(np.arange(len(every)), count)
    stacked = xr.concat([whole.isel(point=part) for part in parts], schema.dim)
    stacked = stacked.assign_coords({schema.dim: schema.groups.to_numpy()})
    return stacked.transpose("chain", "draw", schema.dim, "point")


def chosen_terms(draws: Draws, term: str | Sequence[str] | None) -> list[int] | None:
    """Return where the labelled terms stand among the process's."""
    if term is None:
        return None
    wanted, labels = set(np.ravel(term).tolist()), term_labels(draws.field.process)
    known = set().union(*labels) | (
        {"mean"} if isinstance(draws.record, RegressionRecord) else set()
    )
    if not wanted or wanted - known:
        raise ValueError(f"term must be among {sorted(known)}, the labels of a sum; got {term!r}.")
    return [i for i, own in enumerate(labels) if own & wanted]


def _predict_rows(
    draws: Draws,
    points: Array,
    noise: Any = False,
    derivative: Any = 0,
    joint: bool = True,
    center: bool = False,
    term: Any = None,
    mean: Any = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    terms = chosen_terms(draws, term)
    record, orders = draws.record, draws.field.schema.orders(derivative)
    is_regression, has_noise = isinstance(record, RegressionRecord), noise is not False
    if not is_regression and (has_noise or mean is not None):
        raise ValueError(f"noise= and mean= need a Regression, and {draws.name!r} is not one.")
    if isinstance(record, DensityRecord):
        if orders or center:
            raise ValueError(f"derivative= and center= do not apply to the density {draws.name!r}.")
        return draws.label(density_at(draws, points, joint), points).assign_attrs(joint=int(joint))
    if has_noise and (orders or terms is not None):
        raise ValueError("noise= applies to observations, not to a derivative or a term.")
    level: Any = 0.0
    if is_regression and not center and (term is None or "mean" in np.ravel(term)):
        level = _by_point(draws, "mean", mean, record.mean, points)
        level = 0.0 if orders and mean is None else level
    if has_noise:
        sigma = _by_point(draws, "noise", None if noise is True else noise, record.sigma, points)

    rng = np.random.default_rng(random_seed)
    seeded = None if random_seed is None else rng
    if terms == []:
        values = np.zeros((draws.count, len(points)))
    elif center and terms and not orders:
        # The draws may fix only the total, so a term and its average must come from one path.
        both = np.concatenate([points, draws.typical_inputs(_CENTRING_INPUTS // 4)])
        values, centre = np.split(draws.paths(both, None, True, seeded, terms), [len(points)], 1)
        values -= centre.mean(axis=1, keepdims=True)
    else:
        values = draws.paths(points, orders, joint, seeded, terms)
        if center and not orders:
            values -= draws.paths(draws.typical_inputs(_CENTRING_INPUTS)).mean(
                axis=1, keepdims=True
            )
    values += level
    if has_noise:
        values += sigma * rng.standard_normal(values.shape)
    return draws.label(values, points).assign_attrs(joint=int(joint))


def _by_point(draws: Draws, argument: str, given: Any, recorded: Any, points: Array) -> Array:
    """Return the user's values, or else the recorded ones, to broadcast against the paths."""
    if given is None:
        if recorded is None:
            raise ValueError(
                f"{draws.name!r} was fitted with a value for each row, which is unknown at x. "
                f"Pass {argument}= with the values there."
            )
        return draws[recorded][:, None]
    if isinstance(given, xr.DataArray):
        check_same_points(
            given, xr.Dataset(coords=draws.field.schema.coordinates(points)), argument
        )
        given = _at_same_draws(draws, given, argument)
    elif not (isinstance(given, np.ndarray | list) and np.ndim(given) > 1):
        given = read_by_row(given, argument)
    try:
        given = np.ma.filled(np.ma.asarray(given, dtype=float), np.nan)
        values = np.broadcast_to(given, (*draws.shape, len(points)))
    except ValueError:
        raise ValueError(
            f"{argument} must be a number, one for each of the {len(points)} points, or draws of "
            "those."
        ) from None
    if not np.isfinite(given).all():
        row = np.argmin(np.isfinite(values).all(axis=(0, 1)))
        raise ValueError(f"{argument} is missing or infinite in row {row}.")
    if argument == "noise" and (given < 0).any():
        raise ValueError(f"noise is negative in row {np.argmin(values.min(axis=(0, 1)))}.")
    return values.reshape(draws.count, len(points))


def _at_same_draws(draws: Draws, given: xr.DataArray, argument: str) -> Array:
    """Pair the draws by their labels, and return (chain, draw, point)."""
    labelled = {dim: own for dim, own in draws.coords.items() if dim in given.indexes}
    if not all(np.isin(own, given[dim]).all() for dim, own in labelled.items()):
        raise ValueError(f"{argument} lacks some chains or draws that idata has.")
    given = given.sel(labelled)
    given = given.expand_dims([dim for dim in ("chain", "draw") if dim not in given.dims])
    values = given.transpose("chain", "draw", ...).to_numpy()
    return values[..., None] if values.ndim == 2 else values
