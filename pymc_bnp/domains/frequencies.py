"""Fixed frequencies that integrate the spectrum of a stationary process on the unit cube.

The trapezoid rule with local step δ adds copies of the covariance 2π/δ apart. Low frequencies
serve long-range covariances and need a fine step; high ones need only clear the cube. So the
nodes are evenly spaced in a variable whose density falls from the one need to the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import newton

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.bases import ProductBasis, Waves, lowest_indices

# These keep a squared-exponential covariance within 1e-3 at every lag up to 1 + MARGIN.
MARGIN = 0.05
_PERIOD = 1.1
_NODES_PER_E_FOLD = 1.75
_KNEE = 2.5


@dataclass(frozen=True, eq=False)
class SpectralBasis(ProductBasis):
    """Sines and cosines with quadrature weights, good for bandwidths from `slowest` upwards."""

    log_steps: Sequence[Array]
    slowest: float
    top: float
    floor: float  # a smaller bandwidth is treated as this one

    spacing = 2 * np.pi / _PERIOD  # of the high frequencies

    @classmethod
    def build(cls, slowest: float, top: float, stretch: Array, floor: float) -> SpectralBasis:
        """Reach frequency `top`. Along each axis both limits are multiplied by `stretch`."""
        grids = [_nodes(slowest * ratio, top * ratio) for ratio in stretch]
        families = [Waves.pairs(nodes, centre=0.5) for nodes, _ in grids]
        scaled = [family.frequency / ratio for family, ratio in zip(families, stretch, strict=True)]
        index = lowest_indices(scaled, count=50_000, radius=top)
        # A positive frequency stands for its mirror image too.
        steps = [np.r_[step[0], 2 * np.repeat(step[1:], 2)] for _, step in grids]
        return cls(
            families, index, [np.log(step) for step in steps], slowest, top, min(floor, slowest)
        )

    @property
    def log_cells(self) -> Array:
        """The log volume of frequency space that each feature stands for."""
        return np.sum([step[i] for step, i in zip(self.log_steps, self.index.T, strict=True)], 0)


def _nodes(slowest: float, top: float) -> tuple[Array, Array]:
    knee = _KNEE * slowest

    def count(frequency: Array | float) -> Array:
        return _PERIOD * frequency / (2 * np.pi) + _NODES_PER_E_FOLD * np.arcsinh(frequency / knee)

    def density(frequency: Array) -> Array:
        return _PERIOD / (2 * np.pi) + _NODES_PER_E_FOLD / np.hypot(frequency, knee)

    ranks = np.arange(min(int(count(top)), 25_000) + 2.0)
    nodes = newton(lambda frequency: count(frequency) - ranks, 0 * ranks, density, maxiter=200)
    return nodes, 1 / density(nodes)
