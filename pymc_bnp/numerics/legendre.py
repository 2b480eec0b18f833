"""Gauss–Legendre nodes on panels, which both integrate and interpolate a smooth function."""

import numpy as np
from numpy.polynomial import legendre

from pymc_bnp.common.arrays import Array, Numeric


class PanelRule:
    """The rule with `order` nodes on each panel. A *place* runs from −1 to 1 across a panel."""

    def __init__(self, order: int) -> None:
        self.order = order
        self.places, self.unit_weights = legendre.leggauss(order)
        self._to_nodes = np.linalg.inv(legendre.legvander(self.places, order - 1))

    def nodes(self, low: Array, high: Array) -> Array:
        """Return a row of nodes for each panel from `low` to `high`."""
        return low[:, None] + np.outer(high - low, (self.places + 1) / 2)

    def weights(self, low: Array, high: Array) -> Array:
        """Return the quadrature weights of those nodes."""
        return np.outer(high - low, self.unit_weights / 2)

    def series(self, values: Numeric) -> Numeric:
        """Return the Legendre coefficients of the polynomial through each row of values."""
        return values @ self._to_nodes.T

    def interpolator(self, places: Array) -> Array:
        """Return the map from a panel's values at its nodes to those at `places`."""
        return legendre.legvander(places, self.order - 1) @ self._to_nodes
