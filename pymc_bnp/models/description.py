"""What a model's functions are, how they are computed, and how long they will take."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model import BaseModel

from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.hyperpriors.amplitude import AmplitudeRV
from pymc_bnp.hyperpriors.gamma_bandwidth import GammaBandwidthRV
from pymc_bnp.inference.cost import in_words, seconds_per_draw
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.inference.units import with_known_units
from pymc_bnp.inference.variables import HyperparameterRV
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.composite import Composite
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.monotone import Monotone
from pymc_bnp.processes.outputs import without_outputs
from pymc_bnp.processes.parametric import INTERCEPT, Constant, Parametric
from pymc_bnp.processes.sum import Intercept, term_labels
from pymc_bnp.processes.varying import Varying
from pymc_bnp.solvers.costs import ITERATIONS
from pymc_bnp.solvers.field import Field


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
    fit, rows = fit_of(model), dict[tuple[str, str], tuple]()
    for rv in coefficients:
        field = fit.fields.get(rv.name, rv.owner.op.field)
        rows |= {(rv.owner.op.piece, label): row for label, row in _rows(model, field).items()}
    index = pd.MultiIndex.from_tuples(rows, names=["name", "term"])
    table = pd.DataFrame([*rows.values()], index, ["prior", "solver", "size"])
    table.attrs["seconds"] = seconds = ITERATIONS * seconds_per_draw(model)
    if show:
        print(table.to_string(), f"Each chain will take about {in_words(seconds)}.", sep="\n")
    return table


def term_names(process: Process) -> list[str]:
    """Return a distinct name for each of the terms: the labels of the sums that hold it."""
    formula, names = formula_of(process), list[str]()
    outermost = formula.order if formula else ()
    for labels in term_labels(process):
        name = "/".join(sorted(labels, key=lambda label: (label not in outermost, label)))
        while name in names:  # a product of sums, whose terms have no labels
            name += "+"
        names.append(name)
    return names


def _rows(model: BaseModel, field: Field) -> dict[str, tuple[str, str, int]]:
    """Return the prior, the solver and the size of each term. A formula's keep their order."""
    field = Field(field.schema, without_outputs(field.process), field.expansion)
    terms, expansion, formula = field.process.terms, field.expansion, formula_of(field.process)
    each = expansion.term_solvers(len(terms)), expansion.term_sizes(len(terms))
    rows: dict[str, tuple[str, str, int]] = {}
    for term, name, solver, size in zip(terms, term_names(field.process), *each, strict=True):
        if formula and isinstance(term, Intercept):
            rows[INTERCEPT] = f"Normal(scale={_number(term.sd)})", solver, 1
        elif formula and term is formula.matrix:
            prior = f"standardised {_prior(model, field, term)}"
            counts = Counter(label for label in term.labels if label != INTERCEPT)
            rows |= {label: (prior, solver, count) for label, count in counts.items()}
        elif not isinstance(term, Intercept):
            rows[name] = _prior(model, field, term), solver, size
    if not formula:
        return rows
    rows |= dict.fromkeys(formula.offsets, ("known", "", 0))
    return {
        name: row
        for label in formula.order
        for name, row in rows.items()
        if name == label or name.startswith(f"{label}/")
    }


def _prior(model: BaseModel, field: Field, term: Process) -> str:
    if not isinstance(term, Composite):
        values = (f"{key}{_law(model, value)}" for key, value in term.hyperparameters.items())
        name = "Normal" if isinstance(term, Constant | Parametric) else type(term).__name__
        return f"{name}({', '.join(values)})"
    inner = " * ".join(_prior(model, field, part) for part in term.parts.values())
    if isinstance(term, Monotone):
        return f"Monotone({inner}{', increasing=False' * (not term.increasing)})"
    if isinstance(term, Varying):
        return f"{field.schema.columns[term.weight].label} * {inner}"
    if isinstance(term, Grouped) and term.by >= 0:
        return f"{inner} for each {field.schema.columns[term.by].label}"
    return inner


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
    if isinstance(dist.op, GammaBandwidthRV):
        parameters = [*parameters[:2], pm.math.exp(parameters[2])]
    shown = (_number(current(one)) if is_data(one) else one.name or "…" for one in parameters)
    return f" ~ {name}({', '.join(shown)})"


def _number(value: Any) -> str:
    values = np.ravel(value)
    if np.ptp(values) == 0:
        return f"{values[0]:.3g}"
    return np.array2string(values, precision=3, separator=", ", threshold=6)
