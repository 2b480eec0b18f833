"""Whether the data are rougher than a squared-exponential term suits.

Such a term takes all detail past its bandwidth to be absent, so its credible sets are too narrow if
the detail goes on. A Matérn process has the same features, with weights that fall as a power of the
frequency. The two are compared by their evidence under the pilot's quadratic.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import approx_fprime, minimize

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.inference.blocks import FittedBlock
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.numerics.conjugate import GaussianPosterior
from pymc_bnp.processes import Matern, Process, SqExp
from pymc_bnp.processes.composite import leaves
from pymc_bnp.solvers.basis.design import as_dense
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.storage.records import LatentRecord, RegressionRecord, SummedRecord

CLEAR_NATS = 3.0  # a likelihood ratio of 20
_CHECKED = LatentRecord, RegressionRecord, SummedRecord
_MAX_FEATURES = 1_000
_NU_RANGE = 0.25, 2.5
_REACH = 5.0  # in the log of a hyperparameter, from the fitted one
_EVALUATIONS = 25


def rougher_terms(pilot: Pilot, name: str, point: Array) -> list[list[float]]:
    """Return the input's axis and the `matern_gain`, for each smooth whose gain is clear."""
    block, expansion = pilot.block_of[name], pilot.fields[name].expansion
    is_checked = type(pilot.snapshot.model[name].owner.op.record) in _CHECKED
    is_checked &= isinstance(expansion, BasisExpansion) and block.size <= _MAX_FEATURES
    # Where a row reads several functions, the quadratic has lost curvature that the evidence needs.
    is_checked &= not isinstance(block, FittedBlock) or block.taylor.is_by_row
    if not (is_checked and block.quadratic and pilot.laplace.is_linear):
        return []
    [conditioning], found = pilot.conditioning[id(block)](point), []
    precision = block.quadratic.precision(conditioning)
    hessian = precision * as_dense(block.quadratic.hessian)
    linear = precision * np.r_[1, conditioning] @ block.quadratic.linear
    factor = pilot.laplace.factors(point)[pilot.laplace.blocks.index(block)]
    terms = pilot.process(name, point).terms
    each = zip(terms, expansion.bases_by_term, expansion.columns_by_term(), strict=True)
    for term, basis, columns in each:
        leaf, *others = leaves(term).values()
        is_curve = type(leaf) is SqExp and type(leaf.domain) is Box and leaf.domain.ndim == 1
        if is_curve and not others and isinstance(basis, SpectralBasis):
            own = block.columns[name].start + columns
            quadratic = _with_others_integrated(hessian, linear, np.exp(factor), own)
            if (nats := matern_gain(leaf, basis, *quadratic)) > CLEAR_NATS:
                found.append([leaf.domain.axes[0], nats])
    return found


def _with_others_integrated(
    hessian: Array, linear: Array, scales: Array, own: Array
) -> tuple[Array, Array]:
    """Return the quadratic in the weights `own`, by a Schur complement."""
    rest = np.setdiff1d(np.arange(len(linear)), own)
    across = hessian[np.ix_(rest, own)]
    solved = GaussianPosterior.of(hessian[np.ix_(rest, rest)], across, scales[rest]).mean
    solved = solved.T * scales[rest]
    return hessian[np.ix_(own, own)] - solved @ across, linear[own] - solved @ linear[rest]


def matern_gain(leaf: Process, basis: SpectralBasis, hessian: Array, linear: Array) -> float:
    """Return by how many nats the likeliest Matérn process beats the likeliest `SqExp`.

    Both are maximised, so that a tight prior on the bandwidth or the scale counts for nothing.
    """
    smooth, rough = leaf.evolve(ls=None), Matern().evolve(domain=leaf.domain)

    def log_weights(process: Process, logs: Array) -> Array:
        values = zip(("scale", "bandwidth", "nu"), np.exp(logs), strict=False)
        return process.evolve(**dict(values)).log_weights(basis)

    start = np.log([float(leaf.hyperparameters["scale"]), max(leaf.pace, basis.floor)])
    bounds = np.add.outer(start, [-_REACH, _REACH])
    # Under the floor the weights stay as they are, which would strand the search.
    bounds[1, 0] = max(bounds[1, 0], np.log(basis.floor))
    base = _best_evidence(partial(log_weights, smooth), hessian, linear, start, bounds)
    start, bounds = np.r_[start, np.log(1.5)], np.r_[bounds, np.log([_NU_RANGE])]
    return _best_evidence(partial(log_weights, rough), hessian, linear, start, bounds) - base


def _best_evidence(
    log_weights: Callable[[Array], Array],
    hessian: Array,
    linear: Array,
    start: Array,
    bounds: Array,
) -> float:
    """Maximise the log evidence over the weights' parameters. A failed factorisation gives NaN."""

    def loss(logs: Array) -> tuple[float, Array]:
        posterior = GaussianPosterior.of(hessian, linear, np.exp(log_weights(logs)))
        slopes = posterior.mean**2 + posterior.variances(np.eye(len(linear))) - 1
        gradient = slopes @ approx_fprime(logs, log_weights, 1e-6)
        return float(offset - posterior.log_evidence), -gradient

    offset = GaussianPosterior.of(hessian, linear, np.exp(log_weights(start))).log_evidence
    options = {"maxfun": _EVALUATIONS, "gtol": 0.1, "ftol": 1e-4}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return float(offset - found.fun)
