"""How far an approximate posterior may be from the exact one."""

from collections.abc import Iterator

from pymc_bnp.posterior.draws import Draws

_LARGE_GAP = 10.0
_CHECKED_DRAWS = 8


def inducing_gap(draws: Draws) -> tuple[int, float] | None:
    """Return the number of inducing variables, and the median of tr(K − Q) / σ² over the draws."""
    few = draws.thinned(_CHECKED_DRAWS)
    return draws.field.expansion.inducing_gap(few.processes, few.coefficients)


def approximation_findings(draws: Draws, show: bool) -> Iterator[str]:
    """Yield a finding if the gap is large. A small one is only printed."""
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
    elif show and not draws.field.expansion.adapts_inducing_points:
        print(stated)
