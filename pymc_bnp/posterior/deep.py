"""What is particular to the draws of a `Deep` process."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import joined, leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.selection import Selected
from pymc_bnp.processes.sum import without_intercept

_CHECKED_DRAWS, _CHECKED_ROWS = 8, 500
_UNRESOLVED = 0.01  # a squared distance, in lengthscales


def deep_terms(process: Process) -> dict[str, Warped]:
    """Return the deep processes inside one, by their labels."""
    found = leaves(without_intercept(process)).items()
    return {label: leaf for label, leaf in found if isinstance(leaf, Warped)}


def has_walkers(idata: xr.DataTree) -> bool:
    """Return whether each chain is a mixture of walkers in several modes."""
    return "sample_stats" in idata.children and "walker" in idata["sample_stats"]


def hidden_names(draws: Draws) -> Iterator[str]:
    """Name the variables of terms with hidden layers. Many settings of them give the same f."""
    for label, leaf in deep_terms(draws.field.process).items():
        if leaf.network.hidden:
            yield from (value.name for value in leaf.values())
            yield from (joined(draws.name, label, key) for key in ("ls", "depth", "width"))


def effective_rates(process: Selected, points: Array) -> Array:
    """Return the bandwidth along each input. Through hidden layers it depends on the points."""
    return process.rates_among(points) if isinstance(process, Warped) else process.rates


def knot_findings(draws: Draws) -> Iterator[str]:
    """Yield a finding for each term whose hidden units have too few knots."""
    for label, leaf in deep_terms(draws.field.process).items():
        points = draws.typical_inputs(_CHECKED_ROWS)
        versions = [deep_terms(one)[label] for one in draws.thinned(_CHECKED_DRAWS).processes]
        if np.median([one.unresolved(points) for one in versions]) > _UNRESOLVED:
            yield (
                f"The hidden units of {draws.name} vary faster than their {len(leaf.knots)} "
                f"knots can follow. Pass Deep(knots={2 * len(leaf.knots)})."
            )
