"""How far an approximate posterior may be from the exact one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.deep.marginal import PivotedMarginal
from pymc_bnp.solvers.inducing.marginal import InducingMarginal
from pymc_bnp.solvers.inducing.sequence import InducedSeries

_LARGE_GAP = 10.0
_CHECKED_DRAWS, _CHECKED_ROWS = 8, 500
_UNRESOLVED = 0.01  # a squared distance, in lengthscales


def inducing_gap(draws: Draws) -> tuple[int, float] | None:
    """Return the number of inducing variables, and the median of tr(K − Q) / σ² over the draws."""
    expansion, few = draws.field.expansion, draws.thinned(_CHECKED_DRAWS)
    if isinstance(expansion, InducedSeries):
        logs = (one.require(HasBasis).log_weights(*expansion.bases) for one in few.processes)
        gaps = [expansion.gaps(one).sum() for one in logs]
        return expansion.sites - int(np.count_nonzero(expansion.omitted)), float(np.median(gaps))
    if not isinstance(
        method := getattr(expansion, "method", None), InducingMarginal | PivotedMarginal
    ):
        return None
    gaps = [
        method.gap(process, expansion.data_of(seed), sigma**2 / expansion.rho)
        for process, (seed, _, sigma) in zip(few.processes, few.coefficients, strict=True)
    ]
    return method.size, float(np.median(gaps))


def approximation_findings(draws: Draws, show: bool) -> Iterator[str]:
    """Yield a finding if the gap is large. A small one is only printed."""
    yield from _too_few_knots(draws)
    if (found := inducing_gap(draws)) is None:
        return
    size, gap = found
    stated = f"The {size} inducing variables of {draws.name} leave a gap tr(K − Q)/σ² of {gap:.3g}."
    if gap > _LARGE_GAP:
        yield (
            f"{stated} It should be under {_LARGE_GAP:.0f}, or the fit is too smooth and its noise "
            f"too large. Pass solver=bnp.solvers.Inducing(size={2 * size}) or more. For a rough "
            "Regression, use solver='vecchia'."
        )
    elif show and not isinstance(getattr(draws.field.expansion, "method", None), PivotedMarginal):
        print(stated)


def _too_few_knots(draws: Draws) -> Iterator[str]:
    for label, leaf in leaves(draws.field.process).items():
        if isinstance(leaf, Warped):
            points = draws.typical_inputs(_CHECKED_ROWS)
            versions: list[Any] = [
                leaves(one)[label] for one in draws.thinned(_CHECKED_DRAWS).processes
            ]
            if np.median([one.unresolved(points) for one in versions]) > _UNRESOLVED:
                yield (
                    f"The hidden units of {draws.name} vary faster than their {len(leaf.knots)} "
                    f"knots can follow. Pass Deep(knots={2 * len(leaf.knots)})."
                )
