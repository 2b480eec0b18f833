"""Which sites each site depends on."""

from dataclasses import dataclass

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.solvers.vecchia.ordering import maximin_order, nearest_earlier, norming_sets

_last = Memo()


@dataclass(frozen=True, eq=False)
class NeighborGraph:
    """The sites are the distinct coordinates. Parents come before their children."""

    rows: Array  # one at each site
    site_of_row: Array
    members: Array

    def renumbered(self, order: Array) -> NeighborGraph:
        """List the sites in another order, which solves cannot use."""
        ranks = np.argsort(order).astype(self.members.dtype)
        return NeighborGraph(self.rows[order], ranks[self.site_of_row], ranks[self.members[order]])


@dataclass(frozen=True, eq=False)
class Rule(Storable):
    """How parents are chosen. It is fixed before sampling, or the density would jump."""

    neighbors: int
    metric: Array  # a weight for each coordinate
    degree: int | None  # of norming sets
    damps_paths: bool = True  # draws in format 1 predict without that

    @property
    def for_prediction(self) -> int:
        """A new point is drawn once, and noisy neighbours each say little, so it takes more."""
        return 5 * self.neighbors // 2

    def graph(self, coordinates: Array) -> NeighborGraph:
        """Order the distinct rows and find their parents. The last result is kept."""
        points = coordinates * self.metric
        return _last.get((points, self.neighbors, self.degree), lambda: self._build(points))

    def _build(self, points: Array) -> NeighborGraph:
        sites, index = distinct_rows(points)
        if self.degree is None:
            order = maximin_order(sites)
            members = nearest_earlier(sites[order], self.neighbors)
        else:
            order, members = norming_sets(sites, self.degree)
        site_of_row = np.argsort(order)[index]
        return NeighborGraph(np.unique(site_of_row, return_index=True)[1], site_of_row, members)
