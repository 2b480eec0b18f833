"""A table of a fit's coefficients, of its other terms, and of its noise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.models.description import term_names
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.outputs import OutputDraws, as_function, by_output
from pymc_bnp.posterior.sets import read_interval
from pymc_bnp.posterior.terms import MEAN, FormulaTerms, terms_of
from pymc_bnp.processes.areal import BYM2
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.parametric import INTERCEPT, Constant
from pymc_bnp.processes.sum import Intercept
from pymc_bnp.solvers.base import Target
from pymc_bnp.storage.records import RegressionRecord

_OF_TERMS = ["edf", "ls", "scale", "size"]
_LISTED_INPUTS = 3


class Summary(pd.DataFrame):
    """It prints as two tables, rounded. Whatever is selected from it is a plain frame."""

    def _blocks(self) -> list[pd.DataFrame]:
        in_days = self.attrs.get("in_days", {})
        text = pd.DataFrame(
            [
                [_cell(row, key, in_days.get(label, ())) for key in row.index]
                for label, row in self.iterrows()
            ],
            self.index,
            self.columns,
        )
        is_of_term = self.columns.isin(_OF_TERMS)
        blocks = text.loc[:, ~is_of_term], text.loc[:, is_of_term]
        filled = (one[(one != "NaN").any(axis=1)] for one in blocks)
        return [one for one in filled if len(one)]

    def __repr__(self) -> str:
        return "\n\n".join(block.to_string() for block in self._blocks())

    def _repr_html_(self) -> str:
        return "\n".join(block.to_html(border=0) for block in self._blocks())


def summary(
    idata: xr.DataTree, name: str, *, ci_prob: float | None = None, model: Any = None
) -> pd.DataFrame:
    """Return a table with a row for each coefficient, for each other term, and for the noise.

    Parameters
    ----------
    idata, name, model
        As for `predict`.
    ci_prob : float, optional
        The intervals' probability. ArviZ's `rcParams` give its default, and their kind.

    Returns
    -------
    DataFrame
        The intercept, the coefficients and sigma fill the columns of `az.summary`. Coefficients
        are in the user's units and, as in R, a factor's are differences from its first level. Other
        terms fill `edf`, the effective degrees of freedom; the posterior medians `ls` and `scale`;
        and `size`, as in `describe`. `ls` is in the input's units, or days, and is a dictionary if
        there is one for each input. The `scale` of `re(...)` is the effects' sd. A
        `BYM2`'s share has a row like sigma's. With `outputs=`, each output has its rows, and `edf`
        is their average.

    Examples
    --------
    >>> bnp.summary(additive, "pay").index.tolist()
    ['Intercept', 'sector[public]', 's(age)', 'sigma']
    """
    draws, interval = as_function(Draws(idata, name, model)), read_interval(ci_prob, None)
    if not isinstance(draws, OutputDraws):
        return _table(draws, *interval)
    each = {one.labels[one.output]: _table(one, *interval) for one in by_output(draws)}
    in_days = {
        (k, key): own for k, one in each.items() for key, own in one.attrs["in_days"].items()
    }
    table = Summary(pd.concat(each, names=[draws.dim, None]))
    table.attrs["in_days"] = in_days
    return table


def _table(draws: Draws, prob: float, kind: str) -> pd.DataFrame:
    estimates, terms, in_days = dict(_coefficients(draws)), {}, {}
    for label, row, times in _terms(draws):
        terms[label], in_days[label] = row, times
    labels = [*estimates, *terms]
    for label, values in (*_shares(draws), *_correlations(draws)):
        labels.append(label)
        estimates[label] = values
    if isinstance(draws.record, RegressionRecord) and isinstance(draws.record.sigma, Stored):
        labels.append("sigma" if "sigma" not in labels else draws.record.sigma.name)
        estimates[labels[-1]] = draws[draws.record.sigma]
    of_terms = pd.DataFrame.from_dict(terms, "index", columns=_OF_TERMS)
    table = Summary(
        _statistics(draws, estimates, prob, kind).join(of_terms, how="outer").loc[labels]
    )
    table.attrs["in_days"] = in_days
    return table


def _statistics(draws: Draws, values: dict[str, Array], prob: float, kind: str) -> pd.DataFrame:
    from arviz_stats import summary as summarise

    # ArviZ needs a row, to name its columns.
    rows = [*values.values()] or [np.arange(draws.count, dtype=float)]
    stacked = np.column_stack(rows).reshape(*draws.shape, -1)
    dataset = xr.Dataset({"value": (("chain", "draw", "row"), stacked)})
    with np.errstate(all="ignore"):
        table = summarise(dataset, ci_prob=prob, ci_kind=kind, round_to="none")
    table = pd.DataFrame(table).drop(columns=["mcse_mean", "mcse_sd"])
    return table.iloc[: len(values)].set_axis(list(values)).astype(float)


def _coefficients(draws: Draws) -> Iterator[tuple[str, Array]]:
    """Yield the intercept and a formula's coefficients."""
    terms, first = terms_of(draws), Target(draws.inputs[:1], joint=False)
    mean = getattr(draws.record, "mean", None)
    level = 0.0 if mean is None else draws[mean]
    if isinstance(terms, FormulaTerms) and terms.formula.has_intercept:
        yield INTERCEPT, terms.values([INTERCEPT], first, None)[:, 0] + level
    elif isinstance(draws.field.process.terms[0], Intercept):
        yield INTERCEPT, draws.paths(first.points, joint=False, terms=[0])[:, 0] + level
    elif isinstance(mean, Stored) and mean.name in draws.samples:
        yield MEAN, draws[mean]
    if isinstance(terms, FormulaTerms):
        yield from terms.named_coefficients().items()


def _shares(draws: Draws) -> Iterator[tuple[str, Array]]:
    """Yield each learnt share of a `BYM2`'s variance, named by its term if there are several."""
    process = draws.field.process
    found = [
        (label, leaf.share)
        for term, label in zip(process.terms, term_names(process), strict=True)
        for leaf in leaves(term).values()
        if isinstance(leaf, BYM2) and isinstance(leaf.share, Stored)
    ]
    for label, share in found:
        yield f"share in {label or share.name}" if found[1:] else "structured share", draws[share]


def _correlations(draws: Draws) -> Iterator[tuple[str, Array]]:
    """Yield an output's learnt correlation with each earlier one."""
    if isinstance(draws, OutputDraws) and draws.whole.process.loadings is not None:
        rows = draws.loadings / np.linalg.norm(draws.loadings, axis=2, keepdims=True)
        for k, label in enumerate(draws.labels[: draws.output]):
            yield f"correlation with {label}", np.sum(rows[:, k] * rows[:, draws.output], axis=1)


def _terms(draws: Draws) -> Iterator[tuple[str, list[Any], list[str]]]:
    """Yield each other term's name, its row, and those of its inputs that count in days."""
    terms, report, every = terms_of(draws), draws.report, draws.field.process.terms
    matrix = terms.matrix if isinstance(terms, FormulaTerms) else None
    _ = draws.coefficients  # reading them gives an integrated f its data, which set its size
    sizes = draws.field.expansion.term_sizes(len(every))
    freedoms = (report and report.degrees_of_freedom) or [None] * len(every)
    each = zip(every, term_names(draws.field.process), freedoms, sizes, strict=True)
    for term, label, freedom, size in each:
        if term is matrix or isinstance(term, Intercept | Constant):
            continue
        simple = leaves(term).values()
        scales = [
            draws[one] for leaf in simple for one in [leaf.hyperparameters.get("scale")] if one
        ]
        if scales and isinstance(draws, OutputDraws):
            scales.append(np.linalg.norm(draws.loadings[:, draws.output], axis=1))
        lengths, in_days = {}, []
        for key, length, is_time in (one for leaf in simple for one in _lengthscales(draws, leaf)):
            key += " (2)" * (key in lengths)
            lengths[key] = length
            in_days += [key] * is_time
        row = [
            np.nan if freedom is None else freedom,
            lengths if len(lengths) > 1 else next(iter(lengths.values()), np.nan),
            np.median(np.prod(scales, axis=0)) if scales else np.nan,
            size,
        ]
        yield label or "*".join(type(leaf).__name__ for leaf in simple), row, in_days


def _lengthscales(draws: Draws, leaf: Process) -> Iterator[tuple[str, float, bool]]:
    """Yield the inputs of each lengthscale, its median, and whether it counts in days."""
    with np.errstate(divide="ignore"):  # an input that has dropped out
        found: list[Any] = [one.reports().get("ls") for one in draws.versions(leaf)]
    if found[0] is None:
        return
    medians = np.atleast_1d(np.median(found, axis=0))
    columns = [draws.field.schema.columns[axis] for axis in leaf.input_axes]
    each = [[one] for one in columns] if len(medians) == len(columns) else [columns]
    for own, median in zip(each, medians, strict=False):
        is_time = all(one.kind in ("dates", "durations") for one in own)
        yield ", ".join(one.label for one in own), float(median), is_time


def _cell(row: pd.Series, column: str, in_days: Any) -> str:
    value = row[column]
    if isinstance(value, dict):
        each = [f"{key}: {_number(one)}{' days' * (key in in_days)}" for key, one in value.items()]
        return ", ".join(each[:_LISTED_INPUTS] + ["…"] * (len(each) > _LISTED_INPUTS))
    if not isinstance(value, int | float):
        return str(value)
    if np.isnan(value):
        return "NaN"
    styles = {"ess_bulk": ".0f", "ess_tail": ".0f", "size": ".0f", "r_hat": ".2f", "edf": ".1f"}
    if column in styles:
        return format(value, styles[column])
    sd = row.get("sd", 0) if column != "sd" else 0
    return _number(value, sd) + " days" * (column == "ls" and bool(in_days))


def _number(value: float, sd: float = 0) -> str:
    """Give three significant digits, and more to reach the point or the second digit of `sd`."""
    if not (np.isfinite(value) and value):
        return f"{value:g}"
    size = np.floor(np.log10(abs(value)))
    digits = max(3, size + 1 if size < 7 else 0, size - np.floor(np.log10(sd)) + 2 if sd > 0 else 0)
    return f"{value:#.{min(digits, 8):.0f}g}".rstrip(".")
