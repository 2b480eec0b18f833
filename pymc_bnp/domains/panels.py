"""Gauss–Legendre panels: nodes that both integrate and interpolate a smooth function."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable

ORDER = 12
_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_TO_NODES = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))
# Radians of the top frequency in one panel. Interpolation is then within 5e-3 at that frequency,
# which carries almost no weight, and within 2e-6 at half of it.
_PANEL_PHASE = 12.0
_FEWEST_PANELS, _MOST_SPLITS = 4, 12


@dataclass(frozen=True, eq=False)
class Panels(Storable):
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
        steps = np.arange((len(self.edges) - 1) * parts + 1) / parts
        return Panels(np.interp(steps, np.arange(len(self.edges)), self.edges))

    @property
    def size(self) -> int:
        return ORDER * (len(self.edges) - 1)

    @property
    def nodes(self) -> Array:
        return (self.edges[:-1, None] + np.outer(np.diff(self.edges), (_NODES + 1) / 2)).ravel()

    @property
    def weights(self) -> Array:
        return np.outer(np.diff(self.edges), _WEIGHTS / 2).ravel()

    def locate(self, values: Array) -> Array:
        return (np.searchsorted(self.edges, values) - 1).clip(0, len(self.edges) - 2)

    def stencil(self, values: Array) -> tuple[Array, Array]:
        """Return the nodes, and their weights, that interpolate at each value."""
        panel = self.locate(values)
        local = 2 * (values - self.edges[panel]) / np.diff(self.edges)[panel] - 1
        weights = legendre.legvander(local, ORDER - 1) @ _TO_NODES
        return ORDER * panel[..., None] + np.arange(ORDER), weights
