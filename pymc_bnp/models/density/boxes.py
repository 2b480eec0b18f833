"""Densities on an interval or a rectangle, open or bounded, and conditional ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.margins import Margin
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.models.density.arguments import per_column
from pymc_bnp.models.density.bases import (
    FEATURES_SHARED,
    takes_any_base,
    with_best_base,
    with_simplest_rounding,
)
from pymc_bnp.models.density.grids import fit_space, to_levels
from pymc_bnp.models.density.sizing import grown
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.product import Product
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.density.sample import DensitySample
from pymc_bnp.solvers.density.space import DensitySpace, telling_sites
from pymc_bnp.solvers.separable.expansion import SeparableExpansion

# Under select=, each row has this basis to itself, so it is kept small.
_RESPONSE = {"min_bandwidth": 0.5, "max_bandwidth": 15.0}


def in_box(
    process: Process,
    register: Callable[[Process, Array], Process],
    schema: Schema,
    sample: DensitySample,
    solver: Basis,
    domain: Any,
    base: Any,
    resolution: Any,
    given: Any,
) -> tuple[Process, Any, DensitySpace]:
    """Return the process with its hyperparameters registered, its expansion, and the grid."""
    points, ndim, groups = sample.points, sample.width, sample.groups
    domain = _support(process, domain, given, ndim, schema.width)
    options = [
        per_column(*pair, ndim)
        for pair in (("domain", domain), ("base", base), ("resolution", resolution))
    ]
    margins = [
        Margin.fit(*each)
        for each in zip(schema.columns[-ndim:], points.T[-ndim:], *options, strict=True)
    ]
    for i, (values, own) in enumerate(zip(points.T[-ndim:], options[1], strict=True)):
        if own is None and (margins[i].base or takes_any_base(process)):
            margins[i] = with_best_base(margins[i], values, schema.width == 1, groups)
    simple = leaves(process).values()
    if any(m.base for m in margins) and any(
        one.domain or "ls" in one.hyperparameters for one in simple
    ):
        raise ValueError(
            "With a base or an open support, f is a function of the base's CDF, which has no "
            "units. Give the process a bandwidth in place of ls, and no domain= of its own."
        )
    levels = to_levels(points, margins)
    corners = np.array([levels.min(axis=0), levels.max(axis=0)])
    corners[:, -ndim:] = np.transpose([margin.levels for margin in margins])
    if selects := isinstance(process, SqExp) and process.select is not None:
        process = _with_response(process, schema)
    elif schema.width > 1:
        process = process.map(partial(_shared_bandwidth, schema.width))
    process = register(process, corners)
    expansion: Any
    is_usual, nodes = True, 0
    if selects:
        expansion = SeparableExpansion.build(
            process, levels, solver.request(len(points), **_RESPONSE)
        )
        pairs = [(leaves(process)["response"], expansion.basis)]
    else:
        usual = solver.for_sites(process, telling_sites(levels[sample.in_largest_group]))
        space_for, is_rounded = partial(fit_space, margins), bool(margins[0].resolution)
        is_rounded &= schema.width == 1
        expansion, nodes = grown(usual, process, solver, space_for, sample, is_rounded)
        is_usual = expansion.size <= usual.size
        pairs = list(zip(process.terms, expansion.bases, strict=True))
    if is_usual:  # equal cells are cheaper
        features = expansion.size if schema.width == 1 else FEATURES_SHARED
        columns = zip(margins, points.T[-ndim:], strict=True)
        margins = [with_simplest_rounding(*one, features, groups) for one in columns]
    return process, expansion, fit_space(margins, pairs, sample).refined_to(nodes)


def _shared_bandwidth(width: int, label: str, value: Any) -> Any:
    """The columns share one bandwidth by default, which the basis and the grid are sized for."""
    return GammaBandwidth.dist(width) if value is None and label.endswith("bandwidth") else value


def _support(process: Process, domain: Any, given: Any, ndim: int, width: int) -> Any:
    simple = leaves(process).values()
    if any(isinstance(term, Product) for term in process.terms) and (given is not None or ndim > 1):
        raise ValueError("A product of processes serves a density of one column, without given=.")
    if any(one.active_dims not in (None, list(range(width))) for one in simple):
        raise ValueError("A density uses every column of observed and given: drop active_dims.")
    return process.domain if domain is None and given is None else domain


def _with_response(process: Process, schema: Schema) -> Product:
    """The covariates are selected, and the response has a bandwidth of its own."""
    if process.domain is not None:
        raise ValueError("select= chooses among the columns of given=, and takes no domain=.")
    covariates = process.evolve(active_dims=list(range(schema.width - 1)))
    return Product({"": covariates, "response": SqExp(scale=1.0, active_dims=[-1])})
