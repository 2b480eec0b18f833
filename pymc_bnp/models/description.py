"""What a model's functions are, how they are computed, and how long they will take."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model import BaseModel

from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.hyperpriors.amplitude import AmplitudeRV
from pymc_bnp.inference.cost import in_words, seconds_per_draw
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.inference.units import with_known_units
from pymc_bnp.inference.variables import HyperparameterRV
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.sum import Intercept, term_labels
from pymc_bnp.solvers.costs import ITERATIONS


def describe(model: Any = None, *, show: bool = True) -> pd.DataFrame:
    """Return each term's prior, solver and size, and print them with the expected time to sample.

    It runs the pilot, which `pm.sample` then need not, since the data decide a basis's size.

    Parameters
    ----------
    model : Model, optional
        By default the one in the context.
    show : bool
        Whether to print.

    Returns
    -------
    DataFrame
        A row for each term. `size` counts its basis functions or, under another solver, the
        distinct inputs or inducing variables. `attrs["seconds"]` is the expected time for one chain
        of `pm.sample()`.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp() + bnp.Linear(), x, observed=y)
    ...     bnp.describe(show=False)["solver"].to_dict()
    {('y', 'sqexp'): 'basis', ('y', 'linear'): 'basis'}
    """
    model = pm.modelcontext(model)
    if not (coefficients := coefficients_of(model)):
        raise ValueError("model has no pymc_bnp function to describe.")
    fit, rows = fit_of(model), {}
    for rv in coefficients:
        field = fit.fields.get(rv.name, rv.owner.op.field)
        terms, expansion = field.process.terms, field.expansion
        each = expansion.term_solvers(len(terms)), expansion.term_sizes(len(terms))
        for term, labels, solver, size in zip(
            terms, term_labels(field.process), *each, strict=True
        ):
            if not isinstance(term, Intercept):
                key = rv.owner.op.piece, "/".join(sorted(labels))
                while key in rows:  # a product of sums, whose terms have no labels
                    key = key[0], key[1] + "+"
                rows[key] = _prior(model, term), solver, size
    index = pd.MultiIndex.from_tuples(rows, names=["name", "term"])
    table = pd.DataFrame([*rows.values()], index, ["prior", "solver", "size"])
    table.attrs["seconds"] = seconds = ITERATIONS * seconds_per_draw(model)
    if show:
        print(table.to_string(), f"Each chain will take about {in_words(seconds)}.", sep="\n")
    return table


def _prior(model: BaseModel, term: Process) -> str:
    def call(leaf: Process) -> str:
        values = (f"{key}{_law(model, value)}" for key, value in leaf.hyperparameters.items())
        return f"{type(leaf).__name__}({', '.join(values)})"

    return " * ".join(map(call, leaves(term).values()))


def _law(model: BaseModel, value: Any) -> str:
    if not isinstance(value, Stored):
        return f"={_number(value)}"
    rv = model[value.name]
    if not isinstance(rv.owner_op, HyperparameterRV):
        return f"={value.name}"
    dist = with_known_units(rv.owner.inputs[0]).owner
    name, parameters = type(dist.op).__name__.removesuffix("RV"), dist.op.dist_params(dist)
    if isinstance(dist.op, AmplitudeRV):
        name, parameters = "HalfCauchy", parameters[:1]
    shown = (_number(current(one)) if is_data(one) else one.name or "…" for one in parameters)
    return f" ~ {name}({', '.join(shown)})"


def _number(value: Any) -> str:
    values = np.ravel(value)
    if np.ptp(values) == 0:
        return f"{values[0]:.3g}"
    return np.array2string(values, precision=3, separator=", ", threshold=6)
