"""The choice among the exact solver, inducing points and Vecchia's, for a selecting process."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.selection import Selected
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.base import Expansion, Response, Solver, TooLargeError
from pymc_bnp.solvers.exact import MAX_SITES, Exact
from pymc_bnp.solvers.inducing.solver import Inducing, InducingExpansion
from pymc_bnp.solvers.selection.fits import LARGEST_GAP
from pymc_bnp.solvers.selection.marginal import CompressedMarginal
from pymc_bnp.solvers.selection.moves import search
from pymc_bnp.solvers.selection.search import FIRST_SIZE, Fixed
from pymc_bnp.solvers.vecchia import Vecchia
from pymc_bnp.solvers.vecchia.selecting import SelectingVecchia

_EXACT_SITES = 1_000
_MOST_ANCHORS = 1_500  # at which a gradient costs about what Vecchia's does
_MAX_ROWS, _MAX_VALUES = 100_000, 20_000_000
_MAX_TABLE = 100_000_000  # anchors times rows


def selects(process: Process) -> bool:
    """Return whether some term learns which inputs or directions matter."""
    return any(isinstance(leaf, Selected) for leaf in leaves(process).values())


def expand_selecting(
    solver: Solver | None, process: Process, points: Array, response: Response | None
) -> Expansion | None:
    """Return the process as this solver computes it, or else as is quickest.

    Return nothing where the usual choice or refusal holds.
    """
    sites, leaf = len(distinct_rows(points)[0]), without_intercept(process)
    if not isinstance(solver, Inducing | Vecchia) and (solver or sites <= _EXACT_SITES):
        return None
    if not (response and response.data and isinstance(leaf, Selected)):
        if solver or sites > MAX_SITES:
            raise (ValueError if solver else TooLargeError)(
                f"x has {sites:,} distinct rows. Here select= needs the exact solver, which takes "
                f"up to {MAX_SITES:,}. The solvers for more rows need a Regression on "
                "SqExp(select=) alone, without by=, whose mean and sigma are not random vectors."
            )
        return None
    # The anchors suit the default priors, and a user's may lead elsewhere.
    has_exact = solver is None and sites <= MAX_SITES
    if has_exact and not response.final:
        return None
    if len(points) > _MAX_ROWS or points.size > _MAX_VALUES:
        raise TooLargeError(
            f"x has {len(points):,} rows and {points.shape[1]:,} columns. select= takes up to "
            f"{_MAX_ROWS:,} rows and {_MAX_VALUES:,} values. Select on a sample of the rows."
        )
    data, sizes = response.data, _sizes(solver, len(points), sites if has_exact else None)
    is_by_row = not response.has_statistics
    fixed = Fixed.of(leaf, 1.0 if is_by_row else response.sigma and response.sigma**2)
    found = search(process, fixed, data, sizes)
    shared = fixed, data.checksum, found.start
    compressed = InducingExpansion(CompressedMarginal(*shared, found.compression, [*sizes]))
    if isinstance(solver, Inducing) or (solver is None and found.gap <= LARGEST_GAP):
        return compressed
    if has_exact:
        return Exact().expand(process, points, response)
    at, neighbors = found.at, (solver if isinstance(solver, Vecchia) else Vecchia()).neighbors
    local = SelectingVecchia(*shared, at.mapping, int(neighbors))
    if solver is None:
        # Both fall short of the process, and the likelier one is the nearer.
        [log_evidence], _ = local.likelihood(process, data)(
            at.mapping, at.scale, data.y.mean(), np.array(at.noise)
        )
        if not log_evidence > found.log_evidence:
            return compressed
    return InducingExpansion(local)


def _sizes(solver: Solver | None, rows: int, exact_sites: int | None) -> tuple[int, int]:
    """Return the fewest and the most anchors."""
    if isinstance(solver, Vecchia):
        if solver.parents != "nearest":
            raise ValueError("With select=, solver='vecchia' takes the nearest parents.")
        return 1, FIRST_SIZE
    if isinstance(solver, Inducing):
        if solver.points is not None or solver.kind != "greedy":
            raise ValueError("With select=, solver='inducing' chooses its own points. Give size=.")
        if solver.size:
            return solver.size, solver.size
    return 1, min(_MOST_ANCHORS, _MAX_TABLE // rows, (exact_sites or 4 * _MOST_ANCHORS) * 2 // 3)
