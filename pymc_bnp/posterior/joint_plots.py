"""The marginal density of one or two columns of a joint density, or along its directions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.margins import Margin
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.joint_densities import functions_of
from pymc_bnp.posterior.views import View, grid_over
from pymc_bnp.solvers.joint.space import JointSpace

_SCORE = Margin(-np.inf, np.inf, [stats.norm.name, [], {}], 0.0, 0.0)


@dataclass(frozen=True)
class MarginalView(View):
    """A line or a map of the `shown` columns, whose fitted values are `sample`."""

    shown: Schema
    margins: list[Margin]
    sample: Array
    values: xr.DataArray  # the draws of the marginal density on the grid

    @property
    def columns(self) -> list[Column]:
        return list(self.shown.columns)

    @property
    def labels(self) -> list[str]:
        return list(self.shown.coordinates(self.sample[:1]))


def padded_range(inputs: Array, margins: Any) -> Array:
    """Return the least and greatest of each input, with room about the last, which have margins."""
    ends = np.array([inputs.min(axis=0), inputs.max(axis=0)])
    for column, margin in zip(ends.T[-len(margins) :], margins, strict=True):
        padding = 0.1 * np.ptp(column) + margin.resolution
        column[:] = (column + padding * np.array([-1, 1])).clip(margin.low, margin.high)
    return ends


def marginal_view(draws: Draws, columns: Any) -> MarginalView:
    """Show the given columns, or else the one or two columns or directions that f takes most."""
    space, schema, functions = draws.record.space, draws.field.schema, [*functions_of(draws)]
    shares = np.bincount([j for own, _ in functions for j in own.members] or [0]) / len(functions)
    members = sorted(np.argsort(-shares, kind="stable")[: np.clip(np.sum(shares > 0.5), 1, 2)])
    if space.root is None:
        if columns is not None:
            members = [*schema.locate(np.atleast_1d(np.asarray(columns, dtype=object)).tolist())]
            if not 1 <= len(set(members)) == len(members) <= 2:
                raise ValueError(f"columns must name one column, or two; got {columns!r}.")
        margins, sample = [space.margins[j] for j in members], draws.inputs[:, members]
        shown = schema.only(members)
    elif columns is not None:
        raise ValueError("A subspace is plotted along its own directions, so drop columns=.")
    else:
        axes = [own.axes[members] for own, _ in functions if len(own.axes) >= len(members)]
        margins = [_SCORE] * len(members)
        sample = space.coordinates(draws.inputs) @ np.mean(axes, axis=0).T
        shown = Schema.read({f"direction {j + 1}": sample[:, j] for j in members}, [None])
    grid = grid_over(padded_range(sample, margins))
    alone = JointSpace(margins, (), [1] * len(margins), False, None)
    sides = [np.unique(levels, return_inverse=True) for levels in alone.unit_levels(grid).T]
    by_member, values = dict(zip(members, sides, strict=True)), []
    for own, table in functions:
        taken = {i: by_member[j] for i, j in enumerate(own.members) if j in by_member}
        density = own.cube.marginal(table, {i: levels for i, (levels, _) in taken.items()})
        values.append(density[*(places for _, places in taken.values())] * np.ones(len(grid)))
    found = np.reshape(values * np.exp(alone.log_base(grid)), (*draws.shape, -1))
    labelled = xr.DataArray(found, draws.coords, ("chain", "draw", "point"))
    return MarginalView(draws, [*range(len(members))], grid, shown, margins, sample, labelled)
