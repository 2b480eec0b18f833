"""What a plot of a whole intensity shows: its domain, with the covariates of each place."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.intensities import IntensityPosterior
from pymc_bnp.posterior.prediction import read_some_columns
from pymc_bnp.posterior.sections import Section

_LINE_POINTS = 4_000


def over_domain(section: Section, x: Any) -> Section:
    """Return the section as a function of the coordinates. Covariates in x overrule the cells'."""
    draws, posterior = section.draws, IntensityPosterior(section.draws)
    axes = draws.record.axes
    if len(draws.field.schema.columns) == len(axes):
        return replace(section, inputs=list(axes), weights=[])
    rows = None if x is None else read_some_columns(draws, x, None)[0]

    def fill(points: Array) -> Array:
        found, covariates = posterior.rows_at(points[:, axes]), posterior.covariates_in(None)
        if rows is not None:
            nearest = KDTree(rows[:, axes]).query(points[:, axes])[1]
            found[:, covariates] = rows[nearest][:, covariates]
        return found

    others: Any = {"factors": [], "weights": [], "offsets": [], "derived": {}}
    return replace(section, inputs=list(axes), fill=fill, **others)


def line_nodes(section: Section) -> Array | None:
    """Return the centres of an interval's cells, which follow any peak that a grid would miss."""
    nodes = section.draws.record.cells.nodes
    if nodes.shape[1] > 1 or section.manifold or section.inputs != section.draws.record.axes:
        return None
    return nodes[np.linspace(0, len(nodes) - 1, min(len(nodes), _LINE_POINTS)).astype(int)]
