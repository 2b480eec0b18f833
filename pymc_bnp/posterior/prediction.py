"""Draws of an unknown function at new inputs."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.frames import as_frame, as_pandas, check_same_rows, column_names
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import transformed
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.outputs import as_function
from pymc_bnp.processes.additive import formula_of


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
    exclude: str | Sequence[str] | None = None,
    transform: Callable[[Array], Array] | None = None,
    by: Any = None,
    mean: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    model: Any = None,
) -> xr.DataArray:
    """Return draws of the function that `name` introduced, with dimensions (chain, draw, point).

    With `outputs=`, a last dimension `output` follows, and `transform` gets all outputs at once.

    Parameters
    ----------
    idata : DataTree
        From `pm.sample`, or from `pm.sample_prior_predictive` for prior draws.
    name : str
        Of a `Latent` or `SequenceModel`, which give f; a `Regression`, which gives f with its
        intercept or mean; a `LogisticGP`, which gives the density; a `PointProcess`, which gives
        the intensity; or a `Survival`, which gives the log hazard ratio.
    x : optional
        In any form that the model piece accepts; one row may be a dictionary or a `Series`. By
        default, the inputs that were fitted. For a conditional density, the columns of `given` and
        then the value. For a `PointProcess`, coordinates, and any covariates to set there.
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
        A formula's labels are its terms' text, and "Intercept". x needs only their own columns.
    exclude : str or list of them, optional
        Every term but these, such as `"re(subject)"` for the population's curve.
    transform : function, optional
        It is applied to each draw's values, as `np.exp` is for the mean under a log link.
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

    Returns
    -------
    DataArray
        The inputs are its coordinates on `point`.

    Examples
    --------
    >>> curve = bnp.predict(idata, "f", [2.5, 11.0])
    >>> np.exp(curve + idata.posterior["intercept"]).dims
    ('chain', 'draw', 'point')
    >>> slope = bnp.predict(idata, "y", np.pi, derivative=1)
    >>> round(float(slope.mean()))
    -1
    """
    draws = as_function(Draws(idata, name, model))
    options = {"noise": noise, "derivative": derivative, "joint": joint, "center": center}
    terms = posterior_of(draws).terms
    labels = terms.read(term, exclude)
    axes = None if labels is None or x is None else terms.axes(labels)
    points, by, unread = read_some_columns(draws, x, axes, by, mean=mean, noise=noise)
    with progress_bars(progressbar):
        found = posterior_of(draws).predict(
            points, term=labels, by=by, mean=mean, random_seed=random_seed, **options
        )
    return transformed(found.drop_vars(unread), posterior_of(draws).on_own_scale(transform))


def read_some_columns(
    draws: Draws, x: Any, axes: Sequence[int] | None, by: Any = None, **by_row: Any
) -> tuple[Array, Any, list[str]]:
    """As `read_points`, where x needs only the `axes`. Also name the coordinates left unread.

    It teaches `draws` the labels of any new groups in x.
    """
    schema, every = draws.field.schema, range(len(draws.field.schema.columns))
    if x is None or isinstance(schema, GroupedSchema):
        return *read_points(draws, x, by, **by_row), []
    _check_rows(x, by, by_row)
    if found := posterior_of(draws).look_up(x, axes):
        return found[0], by, found[1]
    frame, read = schema.table(x, "x"), list(every)
    if formula_of(draws.field.process) and _is_column(x, [schema.columns[i] for i in axes or ()]):
        frame = as_frame(x, "x")  # even if it is as long as a row
    names = column_names(frame)
    lacks = any(one.name not in names for one in schema.columns) if names else frame.shape[1] == 1
    if axes is not None and (lacks or formula_of(draws.field.process)):
        read = sorted(axes)
    own = schema.only(read)
    if not names and frame.shape[1] == 1 and len({one.position for one in own.columns}) == 1:
        own = Schema([one.evolve(position=0) for one in own.columns], 1)  # a plain vector
    own, columns = own.seeing(frame) if read else own, list(schema.columns)
    points = np.tile(draws.inputs[:1], (len(frame), 1)) if len(read) < len(every) else None
    if points is None:
        points = own.encode(frame)
    elif read:
        points[:, read] = own.encode(frame)
    for axis, column in zip(read, own.columns, strict=True):
        columns[axis] = column.evolve(position=columns[axis].position)
    draws.field = draws.field.evolve(schema=schema.evolve(columns=columns))
    kept = schema.only(read).coordinates(points[:0, read])
    return points, by, [name for name in schema.coordinates(points[:0]) if name not in kept]


def _is_column(x: Any, columns: list[Column]) -> bool:
    """Return whether x is a vector of the one input that these columns read."""
    is_vector = np.ndim(x := as_pandas(x)) == 1 and not isinstance(x, Mapping)
    is_row = isinstance(x, pd.Series) and any(column.name in x.index for column in columns)
    return is_vector and not is_row and len({column.position for column in columns}) == 1


def _check_rows(x: Any, by: Any, by_row: dict[str, Any]) -> None:
    for (first, one), (second, other) in combinations(({"x": x, "by": by} | by_row).items(), 2):
        check_same_rows(one, other, second, first)


def read_points(draws: Draws, x: Any, by: Any = None, **by_row: Any) -> tuple[Array, Any]:
    """Return the encoded inputs, and the labels of their groups if `by` or x gives any.

    `by_row` are the other arguments that may have a value for each row.
    """
    schema = draws.field.schema
    _check_rows(x, by, by_row)
    if not isinstance(schema, GroupedSchema):
        return posterior_of(draws).fitted_inputs if x is None else schema.encode(x), by
    is_name = isinstance(by, str) and by not in schema.labels
    by = None if is_name and by == schema.name and x is None else by
    if x is None:
        fitted = schema.groups[draws.inputs[:, -1].astype(int)]
        return draws.inputs[:, :-1], fitted if by is None else by
    frame = schema.ungrouped.table(x, "x")
    if is_name and by in (names := column_names(frame) or []):
        by = frame.iloc[:, names.index(by)]
    return schema.encode_inputs(frame), schema.labels_in(frame) if by is None else by
