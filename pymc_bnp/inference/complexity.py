"""How much of the data a fit has used up, and whether the rest varies as the likelihood says."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.blocks import FittedBlock
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.scores import degrees_of_freedom
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.storage.records import DensityRecord, SequenceRecord

_STEP = 0.01  # in the log of a scale
_DISPERSED, _DISPERSED_Z = 1.2, 3.5


def effective_degrees(pilot: Pilot, name: str, point: Array) -> list[float | None] | None:
    """Return each term's share of the trace of the hat matrix, where the solver can tell.

    That share is how fast half the log determinant of the precision grows with the log scale.
    """
    block, field = pilot.block_of[name], pilot.fields[name]
    terms, expansion = field.process.terms, field.expansion
    if isinstance(pilot.snapshot.model[name].owner.op.record, DensityRecord | SequenceRecord):
        return None
    if isinstance(expansion, Marginalized):
        return _from_leverages(pilot, name, point)
    index = pilot.laplace.blocks.index(block)
    inputs = [block.factor.type(), *(one.type() for one in block.conditioning)]
    log_det = block.conditional.unwhiten(pt.zeros(block.size), inputs[0], inputs[1:])[1]
    evaluate, conditioning = interpret(inputs, [log_det]), pilot.conditioning[id(block)](point)
    factor = pilot.laplace.factors(point)[index]

    def raised(i: int) -> Array | None:
        if expansion.bases_by_term and expansion.bases_by_term[i]:
            moved = factor.copy()
            moved[block.columns[name].start :][expansion.term_columns(i)] += _STEP
            return moved
        scales = (leaf.hyperparameters.get("scale") for leaf in leaves(terms[i]).values())
        is_scale = pilot.snapshot.mask([getattr(one, "name", "") for one in scales])
        if np.sum(is_scale & pilot.snapshot.is_logarithmic) != 1:
            return None
        return pilot.laplace.factors(point + _STEP * is_scale)[index]

    [base] = evaluate(factor, *conditioning)
    return [
        None if moved is None else max(float(base - evaluate(moved, *conditioning)[0]) / _STEP, 0.0)
        for moved in map(raised, range(len(terms)))
    ]


def _from_leverages(pilot: Pilot, name: str, point: Array) -> list[float | None] | None:
    process = pilot.fields[name].process
    if len(without_intercept(process).terms) > 1:
        return None
    _, variances, noise = pilot.leave_one_out(name, point)
    intercept: list[Any] = [1.0] * (len(process.terms) - 1)
    return [*intercept, max(float(np.sum(variances / (variances + noise))) - len(intercept), 0.0)]


def dispersion(pilot: Pilot, name: str, point: Array, degrees: list | None) -> float | None:
    """Return how many times as much counts vary as their likelihood allows, if clearly more.

    The squared scores and the curvatures have the same mean under the right likelihood.
    """
    block, observed = pilot.block_of[name], pilot.snapshot.model.observed_RVs
    is_discrete = bool(observed) and not any(rv.dtype.startswith("float") for rv in observed)
    if not (isinstance(block, FittedBlock) and block.taylor.is_by_row and is_discrete and degrees):
        return None
    scores, curvatures = pilot.laplace.derivatives(block, point)
    rows, terms = int(np.count_nonzero(curvatures)), pilot.process(name, point).terms
    if (left := 1 - sum(filter(None, degrees)) / max(rows, 1)) <= 0:
        return None
    ratio, excess = np.sum(scores**2) / (left * curvatures.sum()), scores**2 - left * curvatures
    # A smooth that takes a new value in every row has soaked up the excess.
    as_noise = sum(
        own or 0
        for term, own in zip(terms, degrees, strict=True)
        if any(degrees_of_freedom(leaf) > rows for leaf in leaves(term).values())
    )
    soaked = 1 + as_noise / (left * rows)
    is_clear = excess.sum() > _DISPERSED_Z * np.linalg.norm(excess) or soaked > _DISPERSED
    return float(ratio * soaked) if is_clear and ratio * soaked > _DISPERSED else None
