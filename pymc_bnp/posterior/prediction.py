"""Draws of an unknown function at new inputs."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.frames import check_same_rows, column_names
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.kinds import posterior_of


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
        Of a `Latent` or `SequenceModel`, which give f; a `Regression`, which gives f with its
        intercept or mean; or a `LogisticGP`, which gives the density.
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
        Subtract each draw's average over the fitted inputs. Beside an intercept, that average
        is not identified.
    term : str or list of them, optional
        Only these labelled terms of a sum. A `Regression`'s intercept or mean is the term "mean".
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
        return posterior_of(draws).predict(
            points, term=term, by=by, mean=mean, random_seed=random_seed, **options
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
