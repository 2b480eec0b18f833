"""The default base of a joint density, which the columns that f leaves out must follow."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import stats

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.margins import Margin
from pymc_bnp.models.density.arguments import per_column
from pymc_bnp.models.density.bases import takes_any_base, with_best_base
from pymc_bnp.solvers.joint.space import JointSpace

_FEWEST_ROWS, _FITTED_ROWS = 20, 10_000
_NORMAL_P_VALUE = 0.01
_STEEPEST = 60.0  # a generalised normal's power, well past which SciPy's CDF underflows
_EDGE_ROWS = 10  # over which a generalised normal law must fall, so that it outlasts a flat sample
# A direction makes its columns a little non-normal, and they must not be bent for that.
_SUBSPACE_NATS = 0.3  # for each row
_WIDEST_CELL, _COMMONEST_VALUE = 1 / 8, 1 / 4  # as shares of the base, and of the sample
_LEAST_VARIANCE = 1e-6  # of a combination of standardised columns


def joint_space(
    process: Any, schema: Schema, y: Array, domain: Any, base: Any, resolution: Any
) -> JointSpace:
    """Fit each column's margin and, for a subspace, the default bases' correlations."""
    select, width = process.select, y.shape[1]
    is_subspace = select == "subspace" if isinstance(select, str) else np.ndim(select) == 2
    given = {"domain": process.domain if domain is None else domain, "base": base}
    options = [per_column(*pair, width) for pair in (given | {"resolution": resolution}).items()]
    margins, is_fitted = [], []
    for column, values, bounds, own, step in zip(schema.columns, y.T, *options, strict=True):
        margin = Margin.fit(column, values, bounds, own, step).evenly_rounded()
        is_fitted.append(own is None and bool(margin.base))
        if select is not None and is_fitted[-1]:
            law = _best_law(margin, values, _SUBSPACE_NATS * is_subspace)
            margin = Margin.fit(column, values, bounds, law, margin.resolution)
        elif select is None and (is_fitted[-1] or (own is None and takes_any_base(process))):
            margin = with_best_base(margin, values, is_alone=False)
        _check_continuous(column, margin, values)
        margins.append(margin)
    space = JointSpace(margins, (), [1] * width, False, None)
    _check_independent(schema, y)
    if not is_subspace:
        return space
    correlations = np.corrcoef(space.scores(y), rowvar=False) * np.outer(is_fitted, is_fitted)
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    if not values[0] > _LEAST_VARIANCE:
        raise ValueError(
            "observed has too few rows, or columns too alike, to fit the correlations of its base. "
            "Drop some columns, or give base=."
        )
    return space.evolve(root=(vectors * np.sqrt(values)) @ vectors.T)


def _best_law(margin: Margin, values: Array, least_gain: float) -> Any:
    """Return a normal law, unless another with one mode has a better BIC and gains this much."""
    low, high = margin.cell(values)
    spread = low + (high - low) * np.random.default_rng(0).random(len(values))
    normal = stats.norm(spread.mean(), spread.std())
    if len(values) < _FEWEST_ROWS or stats.normaltest(stats.zscore(spread))[1] > _NORMAL_P_VALUE:
        return normal

    def score(law: Any) -> float:
        mass = np.diff(law.cdf([margin.low, margin.high]))[0]
        found = np.mean(law.logpdf(spread) - np.log(mass))
        cost = (len(law.args) - np.isfinite(law.support()[0])) * np.log(len(values)) / 2
        is_finite = np.isfinite(law.logpdf((low + high) / 2)).all() and np.isfinite(found)
        return (
            found - cost / len(values) - least_gain * (law is not normal) if is_finite else -np.inf
        )

    steepest, half = min(len(values) / _EDGE_ROWS, _STEEPEST), np.ptp(spread) / 2
    laws, unit = [normal, stats.gennorm(steepest, spread.min() + half, half)], stats.iqr(spread)
    step = -(-len(values) // _FITTED_ROWS)
    rows = np.sort(spread)[step // 2 :: step]
    families: dict[Any, tuple[float, dict]]
    families = dict.fromkeys([stats.t, stats.gennorm, stats.johnsonsu], (np.median(spread), {}))
    if np.isfinite(margin.low):
        from_end = stats.gamma, stats.lognorm, stats.weibull_min
        families |= dict.fromkeys(from_end, (margin.low, {"floc": 0}))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for family, (origin, fixed) in families.items():
            with suppress(ValueError, stats.FitError):
                *shapes, location, scale = family.fit((rows - origin) / unit, **fixed)
                if family is not stats.gennorm or shapes[0] < steepest:
                    laws.append(family(*shapes, origin + unit * location, unit * scale))
        return max(laws, key=score)


def _check_continuous(column: Column, margin: Margin, values: Array) -> None:
    """Refuse cells that are too wide to be taken as points."""
    ties = np.unique(values, return_counts=True)[1].max()
    is_coarse = margin.cell_levels(values).max() > _WIDEST_CELL * np.ptp(margin.levels)
    if is_coarse or ties > max(_COMMONEST_VALUE * len(values), _FEWEST_ROWS):
        raise ValueError(
            f"{column.describe('observed')} is rounded too coarsely, or repeats a value too often, "
            "for a joint density. Drop it, or fit it by itself or with one other column."
        )


def _check_independent(schema: Schema, y: Array) -> None:
    """Refuse a column that is a linear or a monotone function of earlier ones."""
    ranks = stats.rankdata(y, axis=0)
    for table in (y, ranks) if len(y) > max(y.shape[1] + 1, _FEWEST_ROWS) else ():
        left = np.linalg.qr(stats.zscore(table), mode="r").diagonal() ** 2 / len(y)
        if (is_fixed := left < _LEAST_VARIANCE).any():
            raise ValueError(
                f"{schema.columns[is_fixed.argmax()].describe('observed')} is a function of the "
                "columns before it, so they have no joint density. Drop it."
            )
