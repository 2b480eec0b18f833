"""How a likelihood's fit moves when a small variance of f is left out of it."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.blocks import FittedBlock
from pymc_bnp.inference.curvature import differentiate
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.solvers.base import Skew
from pymc_bnp.storage.records import PointProcessRecord

_STEP = 0.05  # as a share of the spread of f


def skew_at(pilot: Pilot, name: str, point: Array) -> Skew:
    """Return that of the rows which a function's sparse terms reach, at the last refit.

    Averaging a row's likelihood over a variance v adds (ℓ‴ + 2ℓ′ℓ″) v / 2 to its score.
    """
    block, field = pilot.block_of[name], pilot.fields[name]
    solvers = field.expansion.term_solvers(len(field.process.terms))
    if "sparse" not in solvers or not isinstance(block, FittedBlock):
        return Skew()
    if isinstance(pilot.snapshot.model[name].owner.op.record, PointProcessRecord):
        return Skew(1.0)  # that of its log link, which the estimate below would blur
    gradient, f, design, factor = pilot.laplace.about_mode(block, point)
    conditioning, weights = point[block.conditioning_positions], np.zeros(block.size)
    weights[field.expansion.columns_by_term()[solvers.index("sparse")]] = 1
    reached = 1.0 * (design.apply(weights) != 0)
    variance = np.mean(design.apply(block.conditional.deviations(factor, conditioning)) ** 2, 1)
    step = _STEP * np.sqrt(np.average(variance, weights=reached))

    def derivatives(shift: float) -> tuple[Array, Array]:
        score, curvature = differentiate(gradient, f + shift * reached, conditioning)
        return score, reached * curvature(reached)

    score, precision = derivatives(0.0)
    slope = (derivatives(step)[1] - derivatives(-step)[1]) / (2 * step)
    # The last term takes ℓ′ℓ″ from its value at the mode to its posterior mean.
    moves = slope + 2 * precision * (score - slope * variance)
    total = precision.sum()
    centred = f - precision @ f / total
    spread = abs(moves @ centred) / np.sqrt(total * (precision @ centred**2))
    found = Skew(moves.sum() / total, spread)
    return found if total > 0 and np.isfinite(found).all() else Skew()
