"""Which solver serves a process that may be deep."""

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import reporting
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.auto import Auto
from pymc_bnp.solvers.base import Expansion, Response, Solver
from pymc_bnp.solvers.deep.marginal import PivotedMarginal
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.inducing.solver import Inducing, InducingExpansion
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.radial.terms import obstacle
from pymc_bnp.solvers.vecchia import Vecchia

_MOST_INDUCING, _DENSE_PER_INPUT = 300, 100
_MAX_PIVOTED_ROWS, _MAX_DENSE_ROWS = 20_000, 1_000


def expand(solver: Solver, process: Process, points: Array, response: Response | None) -> Expansion:
    """Return the process as the solver computes it at these inputs."""
    with reporting("Choosing a solver and its size"):
        return _expand(solver, process, points, response)


def _expand(
    solver: Solver, process: Process, points: Array, response: Response | None
) -> Expansion:
    deep = [leaf for leaf in leaves(process).values() if isinstance(leaf, Warped)]
    if not deep:
        return solver.expand(process, points, response)
    check_memory(
        sum(
            8 * len(points) * len(one.knots) * one.network.width * one.network.layers
            for one in deep
        ),
        f"The hidden layers of Deep at {len(points):,} rows",
        "Lower knots= or width=, or use fewer rows.",
    )
    can_pivot = bool(response and response.can_integrate) and without_intercept(process) is deep[0]
    if isinstance(solver, Auto):
        # The rank grows with the inputs, and near the number of rows a dense factor is cheaper.
        if can_pivot and len(points) <= _DENSE_PER_INPUT * min(deep[0].network.inputs, 5):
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
