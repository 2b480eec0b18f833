"""Size a basis from a response with Gaussian noise.

Each roughness on a ladder is scored by its marginal likelihood, at the best scale and noise. The
basis then serves every rung that the posterior could reach.
"""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy.spatial import KDTree

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.processes.base import BasisRequest, Process
from pymc_bnp.solvers.base import Response, TooLargeError
from pymc_bnp.solvers.basis.design import Design, Features

MAX_FEATURES = 3_000
# Rungs up to this size are always tried. Larger ones are tried while there is cause to.
_ALWAYS = 450
_PLAUSIBLE_NATS = 12.0
_SCORED_ROWS = 20_000


@dataclass(frozen=True)
class _Rung:
    version: Process
    score: float
    noise_variance: float
    residuals: Array


def size_from_response(
    process: Process, points: Array, response: Response, request: BasisRequest
) -> list[ProductBasis]:
    random = [term for term in process.terms if term.roughness]
    if len(random) != 1:
        return [term.generous_basis(request) for term in process.terms]
    [term] = random
    count, y = len(points), response.residuals
    # One input is cheap at any size. With several, a sample of the rows shows the range, and the
    # rest only narrow it.
    if points.shape[1] > 1 and count > _SCORED_ROWS:
        rows = np.random.default_rng(0).choice(count, _SCORED_ROWS, replace=False)
        points, y = points[rows], y[rows]
    rungs = _climb(term, points, y - y.mean(), response, request)
    best = max(rungs, key=lambda rung: rung.score)
    plausible = [rung.version for rung in rungs if rung.score > best.score - _PLAUSIBLE_NATS]
    tight = response.final and len(points) == count
    basis = term.basis_for(request, plausible, count / best.noise_variance, tight)
    return [basis if other is term else other.generous_basis(request) for other in process.terms]


def _climb(
    term: Process, points: Array, y: Array, response: Response, request: BasisRequest
) -> list[_Rung]:
    rungs: list[_Rung] = []
    for version, basis in term.trials(request):
        if rungs and basis.size > _ALWAYS:
            best = max(rungs, key=lambda rung: rung.score)
            near_best = rungs[-1].score > best.score - _PLAUSIBLE_NATS
            allowed = _log_prior(term, version, response) > -len(y)
            if not (allowed and (near_best or _has_structure(term, points, best.residuals))):
                break
            if basis.size > MAX_FEATURES:
                raise TooLargeError(
                    f"The data vary on a finer scale than {MAX_FEATURES:,} basis functions "
                    "resolve. To treat that as noise, fix the bandwidth or bound its prior; to "
                    "fit it, pass solver=bnp.solvers.Basis(max_bandwidth=)."
                )
        elif basis.size > MAX_FEATURES:
            return [_Rung(version, 0.0, 1.0, y)]
        rungs.append(_score(term, version, basis, points, y, response))
    return rungs


def _log_prior(term: Process, version: Process, response: Response) -> float:
    return response.log_prior(version.hyperparameters[str(term.roughness)])


def _score(
    term: Process, version: Process, basis: ProductBasis, points: Array, y: Array, response: Response
) -> _Rung:
    design = Design(Features([version], [basis]), points)
    count, scales = len(y), np.exp(version.log_weights(basis))
    # Centring the features leaves the level free.
    means = design.adjoint(np.ones(count)) / count
    gram = design.gram(np.ones(count), design) - count * np.outer(means, means)
    eigenvalues, vectors = np.linalg.eigh(gram * np.outer(scales, scales))
    eigenvalues = eigenvalues.clip(1e-15 * eigenvalues[-1])
    projections = (scales * design.adjoint(y)) @ vectors

    ratios = np.geomspace(1e-2, 1e14, 160) / eigenvalues[-1]  # scale² / sigma²
    gains = 1 + np.outer(ratios, eigenvalues)
    spread = np.sqrt(y @ y / count) or 1.0
    squares = (y @ y - ratios * (projections**2 / gains).sum(axis=1)).clip(1e-10 * count * spread**2)
    noise = np.full_like(ratios, response.sigma**2) if response.sigma else squares / count
    scale = np.sqrt(ratios * noise)
    scores = -(np.log(gains).sum(axis=1) + count * np.log(noise) + squares / noise) / 2
    wanted = term.hyperparameters["scale"]
    if isinstance(wanted, Variable):
        scores -= np.log(scale / spread + spread / scale)  # the default half-Cauchy
    else:
        scores -= np.log(scale / wanted) ** 2 / 0.02
    best = np.argmax(scores)

    weights = scales * (vectors @ (ratios[best] * projections / gains[best]))
    residuals = y - design.apply(weights) + means @ weights
    score = scores[best] + _log_prior(term, version, response)
    return _Rung(version.evolve(scale=scale[best]), score, noise[best], residuals)


def _has_structure(term: Process, points: Array, residuals: Array) -> bool:
    """Return whether residuals at neighbouring inputs agree, as noise would not."""
    unit = term.domain.to_unit(points)
    tree = KDTree(unit)
    rows = np.arange(0, len(unit), 1 + len(unit) // 100_000)
    distances, neighbours = tree.query(unit[rows], k=2)
    apart = distances[:, 1] > 0  # ties say nothing about finer scales
    products = residuals[rows[apart]] * residuals[neighbours[apart, 1]]
    # Mutual neighbours count one product twice.
    return bool(products.sum() > 4 * np.sqrt(2 * products @ products))
