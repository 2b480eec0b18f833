"""An interval cut into panels, on whose nodes a function is integrated and interpolated."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy.optimize.elementwise import find_root

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.numerics.legendre import PanelRule

ORDER = 12
_RULE = PanelRule(ORDER)
# Radians of the top frequency in one panel. Interpolation is then within 5e-3 at that frequency,
# which carries almost no weight, and within 2e-6 at half of it.
_PANEL_PHASE = 12.0
_FEWEST_PANELS, _MOST_SPLITS = 4, 12


@dataclass(frozen=True, eq=False)
class Panels(Storable):
    """Each panel between `edges` has `ORDER` Gauss–Legendre nodes."""

    edges: Array

    @classmethod
    def fit(
        cls, low: float, high: float, frequency: float, values: Array, blur: Array, graded: bool
    ) -> Panels:
        """Resolve `frequency`, and every tight cluster of `values`, each known to within `blur`.

        A smooth f can still make exp(f) a narrow peak, but only where the data crowd. Polynomials
        need panels that are `graded`, shorter towards the ends.
        """
        count = max(int(np.ceil(frequency * (high - low) / _PANEL_PHASE)), _FEWEST_PANELS)
        steps = np.linspace(0, 1, count + 1)
        edges = low + (high - low) * (np.sin(np.pi / 2 * steps) ** 2 if graded else steps)
        for _ in range(_MOST_SPLITS):
            panel, widths = cls(edges).locate(values), np.diff(edges)
            counts = np.bincount(panel, minlength=len(widths))
            offsets = values - edges[panel]
            means, squares = (
                np.bincount(panel, moment, len(widths)) / counts.clip(1)
                for moment in (offsets, offsets**2 + blur**2 / 12)
            )
            crowded = (counts > max(4, 0.02 * len(values))) & (
                squares - means**2 < (widths / 6) ** 2
            )
            if not crowded.any():
                break
            edges = np.sort(np.r_[edges, (edges[:-1] + widths / 2)[crowded]])
        return cls(edges)

    def split(self, parts: int) -> Panels:
        """Cut each panel into equal parts."""
        steps = np.arange((len(self.edges) - 1) * parts + 1) / parts
        return Panels(np.interp(steps, np.arange(len(self.edges)), self.edges))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return ORDER * (len(self.edges) - 1)

    @property
    def nodes(self) -> Array:
        """The nodes of all panels, in increasing order."""
        return _RULE.nodes(self.edges[:-1], self.edges[1:]).ravel()

    @property
    def weights(self) -> Array:
        """The nodes' quadrature weights."""
        return _RULE.weights(self.edges[:-1], self.edges[1:]).ravel()

    def locate(self, values: Array) -> Array:
        """Return each value's panel, or the nearest for one beyond the ends."""
        return (np.searchsorted(self.edges, values) - 1).clip(0, len(self.edges) - 2)

    def stencil(self, values: Array) -> tuple[Array, Array]:
        """Return the nodes, and their weights, that interpolate at each value."""
        panel = self.locate(values)
        local = 2 * (values - self.edges[panel]) / np.diff(self.edges)[panel] - 1
        return ORDER * panel[..., None] + np.arange(ORDER), _RULE.interpolator(local)

    def quantiles(self, masses: Array, q: Array) -> Array:
        """Return the points, shape (draws, q), below which the nodes' masses add up to each q."""
        by_panel = masses.reshape(len(masses), -1, ORDER)
        totals = by_panel.sum(axis=2)
        ends = totals.cumsum(axis=1)
        panel = (ends[:, None, :-1] < q[:, None]).sum(axis=2)
        draw = np.arange(len(masses))[:, None]
        density = _RULE.series(by_panel[draw, panel] / _RULE.unit_weights)
        excess = legendre.legint(density, lbnd=-1, axis=-1)
        excess[..., 0] -= q - (ends - totals)[draw, panel]

        def at(t: Array, *coefficients: Array) -> Array:
            return legendre.legval(t, np.array(coefficients), tensor=False)

        found = find_root(at, (-1.0, 1.0), args=tuple(np.moveaxis(excess, -1, 0)))
        # Rounding can leave a root that lies on a panel's edge just outside it.
        edge = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), -1.0, 1.0)
        local = np.where(found.success, found.x, edge)
        return self.edges[panel] + np.diff(self.edges)[panel] * (local + 1) / 2


def interpolation_error(values: Array) -> float:
    """Return the size of what panels along the last axis leave unresolved."""
    coefficients = _RULE.series(values.reshape(-1, ORDER))
    return float(np.sqrt(np.mean(coefficients[:, -2:] ** 2) / ORDER))
