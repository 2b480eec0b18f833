"""The sparse solver."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_count
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.protocols import HasSparseRoots
from pymc_bnp.solvers.base import Expansion, Response, Solver
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.sparse.expansion import SparseExpansion
from pymc_bnp.solvers.sparse.knots import KnotMargin
from pymc_bnp.solvers.sparse.margins import GraphMargin, GridMargin, GroupMargin
from pymc_bnp.solvers.sparse.prior import Grid
from pymc_bnp.solvers.sparse.sizing import within
from pymc_bnp.solvers.sparse.structure import TermStructure, structure_of

_BUILT_NODES = 2**16  # of each term, which draws from the prior have
_MAX_NEIGHBORS = 200
_BYTES = 2_000 * 8  # for each node, in the usual number of draws


@dataclass(frozen=True)
class Sparse(Solver):
    """Each term is a sparse triangular system on knots, and a gradient is linear in their number.

    It serves `Matern` and `SqExp` with up to three inputs or on a `Sphere`, `Besag` and `BYM2`,
    their products with a process in time, and any of those by groups or as a varying coefficient.

    Parameters
    ----------
    size : int, optional
        The most knots for each term. Left out, there are as many as the data can tell apart.
    neighbors : int, optional
        How many earlier knots each is regressed on. Left out, it is 16 for a `Matern` on a plane.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.Latent("f", bnp.Matern(1.0), x, solver=bnp.solvers.Sparse(size=30))
    """

    size: int | None = None
    neighbors: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            read_count("size", self.size, 2)
        if self.neighbors is not None:
            read_count("neighbors", self.neighbors, 2, _MAX_NEIGHBORS)

    @property
    def is_by_hand(self) -> bool:
        """Whether the user chose the number of knots, which a fit must then keep."""
        return self.size is not None

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        grids = []
        for i, term in enumerate(process.terms):
            if (structure := structure_of(term)) is None:
                raise ValueError(
                    "solver='sparse' serves Matern and SqExp with up to three inputs or on a "
                    "Sphere, Besag, BYM2, and their products with one process in time. process has "
                    "another term or domain. Use solver='auto'."
                )
            for margins in self._margins(structure, points):
                grids.append(within(Grid(i, margins, structure.weights), self.size or _BUILT_NODES))
        expansion = SparseExpansion(grids, len(points))
        job = f"The usual number of draws of {expansion.size:,} nodes"
        check_memory(_BYTES * expansion.size, job, "Use fewer areas or times.")
        return expansion

    def _margins(self, structure: TermStructure, points: Array) -> Iterator[list[GridMargin]]:
        """Yield those of each independent part of a term."""

        def knots(factor: Process, by: list[int]) -> KnotMargin:
            return KnotMargin.over(factor, points, by, self.neighbors, is_alone=not others)

        first: Any
        first, *others = structure.factors
        inner: list[GridMargin] = [knots(one, []) for one in others]
        if not isinstance(first, HasSparseRoots):
            yield [knots(first, structure.by), *inner]
            return
        inner += [GroupMargin(axis, int(points[:, axis].max()) + 1) for axis in structure.by]
        for root in range(len(first.sparse_roots)):
            # Its roots read no hyperparameter, so any numbers can be saved in their place.
            yield [GraphMargin(first.map(lambda *_: 0.5), root), *inner]
