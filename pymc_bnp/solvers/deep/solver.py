"""How the exact solver, inducing points and Vecchia's serve a deep process."""

from pymc_bnp.common.arrays import Array
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.base import Expansion, Response, Solver
from pymc_bnp.solvers.deep.marginal import PivotedMarginal
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.inducing.solver import Inducing, InducingExpansion
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.radial.terms import obstacle
from pymc_bnp.solvers.vecchia import Vecchia

_MOST_INDUCING, _DENSE_PER_INPUT = 300, 100
_MAX_PIVOTED_ROWS, _MAX_DENSE_ROWS = 20_000, 1_000


def _deep_terms(process: Process) -> list[Warped]:
    return [leaf for leaf in leaves(process).values() if isinstance(leaf, Warped)]


def is_deep(process: Process) -> bool:
    """Return whether hidden layers move some term's inputs with every draw."""
    return bool(_deep_terms(process))


def expand_deep(
    solver: Solver | None, process: Process, points: Array, response: Response | None
) -> Expansion:
    """Return a process with a deep term as this solver computes it, or else as is quickest."""
    deep = _deep_terms(process)
    check_memory(
        sum(
            8 * len(points) * len(one.knots) * one.network.width * one.network.layers
            for one in deep
        ),
        f"The hidden layers of Deep at {len(points):,} rows",
        "Lower knots= or width=, or use fewer rows.",
    )
    can_pivot = bool(response and response.can_integrate) and without_intercept(process) is deep[0]
    if solver is None:
        # The rank grows with the inputs, and near the number of rows a dense factor is cheaper.
        if can_pivot and len(points) <= _DENSE_PER_INPUT * min(deep[0].network.inputs - 0.5, 5):
            return InducingExpansion(PivotedMarginal(len(points), is_dense=True))
        if can_pivot and len(points) <= _MAX_PIVOTED_ROWS:
            solver = Inducing()
        else:
            is_large = len(points) > _MAX_DENSE_ROWS and not obstacle(process, "vecchia")
            solver = Vecchia() if is_large else Exact()
    if isinstance(solver, Inducing):
        if not can_pivot or solver.points is not None or solver.kind != "greedy":
            raise ValueError(
                "For Deep, solver='inducing' chooses its own points, and needs a Regression on "
                "Deep alone whose mean and sigma are not random vectors. Use solver='exact' or "
                "'vecchia'."
            )
        return InducingExpansion(PivotedMarginal(solver.size or _MOST_INDUCING, is_dense=False))
    if not isinstance(solver, Exact | Vecchia):
        raise ValueError("Deep needs solver='auto', 'exact', 'inducing' or 'vecchia'.")
    return solver.expand(process, points, response)
