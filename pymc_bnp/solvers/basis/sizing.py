"""Size a basis from a response with Gaussian noise.

Each roughness on a grid is scored by its marginal likelihood, at the best scale and noise. The
basis then serves every one that the posterior could reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pytensor.graph.basic import Variable
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.manifold import Space
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.protocols import HasBasis, HasSizing, is_sized_by_response
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.base import Response, TooLargeError
from pymc_bnp.solvers.basis.design import Design, Features
from pymc_bnp.solvers.roughness import GridPoint, RoughnessScan

MAX_FEATURES = 3_000
# Bases up to this size are always tried. Larger ones are tried while there is cause to.
_ALWAYS = 450
_PLAUSIBLE_NATS = 12.0
_SHALLOW = 30.0  # nats
_SLACK = 1.5  # on a roughness that comes from a rough fit
_SCORED_ROWS = 20_000
_NEIGHBOURS = 4
_CHEAP_BLOCK = 150  # features of one group, which cost little however many the groups are
_WHOLE_SIZES, _ALL_SITES = (128, 256, 512, 1024, 2048), 10**12


@dataclass(frozen=True, eq=False)
class _RegressionFit(GridPoint):
    noise_variance: float
    residuals: Array
    fitted_share: float  # degrees of freedom for each row


def too_many(limit: int) -> TooLargeError:
    """Return the refusal of a basis of over `limit` functions."""
    return TooLargeError(
        f"This process needs over {limit:,} basis functions on x. Use fewer inputs, a lower "
        "solver=bnp.solvers.Basis(max_bandwidth=), or solver='exact'. In a density, use Series or "
        "SqExp(select=)."
    )


def size_from_response(
    process: Process,
    points: Array,
    response: Response,
    request: BasisRequest,
    whole: bool = False,
    is_smooth: bool = False,
) -> list[ProductBasis]:
    """With several terms, each is sized on what the others leave of the response.

    With `whole`, a rough term's basis must leave out nothing that the data could show. With
    `is_smooth`, the caller has found that no much rougher version fits better.
    """
    terms = process.terms
    sized = [i for i, term in enumerate(terms) if term.roughness and is_sized_by_response(term)]
    count, y = len(points), response.residuals
    if (group := count // _SCORED_ROWS) > 1 and points.shape[1] == 1 and _is_local(terms):
        # Means of neighbouring rows keep the information of all of them.
        count //= group
        rows = np.argsort(points[:, 0])[: count * group].reshape(count, group)
        points, y = points[rows].mean(axis=1), y[rows].mean(axis=1)
        response = replace(response, sigma=response.sigma and response.sigma / np.sqrt(group))
    elif group > 1:
        # A sample of the rows shows the range, and the rest mostly narrow it.
        rows = np.random.default_rng(0).choice(count, _SCORED_ROWS, replace=False)
        points, y = points[rows], y[rows]

    scans: dict[int, RoughnessScan[_RegressionFit]] = {}
    fitted, left = dict.fromkeys(sized, 0 * y), y - y.mean()
    is_alone = len(without_intercept(process).terms) == 1
    if not is_alone:
        # A season goes first, or a trend would take it for fine detail of its own.
        sized.sort(key=lambda i: len(distinct_rows(terms[i].domain.to_unit(points).round(9))[0]))
        response = replace(response, sigma=None)
    others = [i for i, one in enumerate(terms) if i not in sized and "scale" in one.hyperparameters]

    def refit(i: int, patience: float) -> Array:
        own = left + fitted[i]
        scans[i] = _scan_roughness(terms[i], points, own, response, request, patience)
        fitted[i] = own - scans[i].best.residuals
        return own - fitted[i]

    # Among several terms, what the residuals still show may be any one's. So a term's scan goes
    # on only past a shallow dip in the score, and past none while it is a first guess.
    for i in sized if others else sized[:-1]:
        left = refit(i, -np.inf)
    for i in others if sized else []:
        if version := at_unit_scale(terms[i]):
            generous = version.require(HasBasis).generous_basis(request)
            fit = _score(terms[i], version, generous, points, left, response)
            fitted[i], left = left - fit.residuals, fit.residuals
    for i in sized[::-1]:
        left = refit(i, np.inf if is_alone and not is_smooth else _SHALLOW)

    def basis(i: int) -> ProductBasis:
        plausible = [one.require(HasSizing) for one in scans[i].within(_PLAUSIBLE_NATS)]
        tight = response.final and group <= 1 and is_alone
        noise = min(scan.best.noise_variance for scan in scans.values())
        information = response.rho * count / noise
        return terms[i].require(HasSizing).basis_for(request, plausible, information, tight)

    def unsized(i: int) -> ProductBasis:
        if not (whole and terms[i].is_rough):
            return terms[i].require(HasBasis).generous_basis(request)
        return _whole_basis(terms[i], points, left + fitted.get(i, 0), response, request, count)

    return [basis(i) if i in scans else unsized(i) for i in range(len(terms))]


def features_needed(term: Process, fitted: Process, request: BasisRequest) -> float:
    """Return the size of the first trial about as rough as `fitted`, or infinity if too large."""
    if isinstance(term, Grouped):
        own = replace(request, sites=-(-request.sites // term.count))
        each = features_needed(term.inner, fitted, own)
        return each if each <= _CHEAP_BLOCK else each * term.count
    for version, basis in term.require(HasSizing).trials(request):
        if basis.size > MAX_FEATURES:
            break
        if _SLACK * _pace(version) >= _pace(fitted):
            return basis.size
    return np.inf


def _pace(term: Process) -> float:
    return max(leaf.pace for leaf in leaves(term).values())


def at_unit_scale(term: Process) -> Process | None:
    """Return the term at a scale of 1, if it learns nothing else."""
    version = term.map(lambda name, value: 1.0 if name == "scale" else value)
    return None if version.values(Variable) else version


def _whole_basis(
    term: Process, points: Array, y: Array, response: Response, request: BasisRequest, rows: int
) -> ProductBasis:
    """Return a basis that moves the law of the data by under a quarter of a nat."""
    version = at_unit_scale(term)
    assert version
    for size in (size for size in _WHOLE_SIZES if size < request.sites):
        basis = term.require(HasBasis).generous_basis(replace(request, size=size))
        fit = _score(term, version, basis, points, y, response)
        # With s a feature's signal over noise, omitting it costs s²/4. All those past the last
        # feature cost at most size/3 times what it would.
        information = np.sqrt(size / 3) * response.rho * rows / fit.noise_variance
        if not fit.version.require(HasBasis).shortfall(basis, information, _ALL_SITES):
            return basis
    raise TooLargeError("The data show more of a rough term than a basis holds.")


def _is_local(terms: Sequence[Process]) -> bool:
    return not any(isinstance(leaf.domain, Space) or leaf.domain is None for leaf in terms)


def _scan_roughness(
    term: Process,
    points: Array,
    y: Array,
    response: Response,
    request: BasisRequest,
    patience: float,
) -> RoughnessScan[_RegressionFit]:
    scan = RoughnessScan[_RegressionFit]()
    name = str(term.roughness)
    log_prior = response.log_prior(term.hyperparameters[name])
    for version, basis in term.require(HasSizing).trials(request):
        prior = log_prior(version.hyperparameters[name])
        if scan and basis.size > _ALWAYS:
            # A rougher version pays at least the last one's deficit, and can win only what the
            # best one leaves in its residuals.
            gain = min(_nats_left(term, points, scan.best), patience)
            if scan.deficit(-1) > _PLAUSIBLE_NATS + gain:
                break
            if not np.isfinite(prior):
                break
            if basis.size > MAX_FEATURES:
                raise TooLargeError(
                    f"The data show, or leave room for, finer detail than {MAX_FEATURES:,} basis "
                    "functions resolve. To treat that as noise, fix the bandwidth or bound its "
                    "prior; to fit it, pass solver=bnp.solvers.Basis(max_bandwidth=) or 'exact'."
                )
        elif basis.size > MAX_FEATURES:
            raise too_many(MAX_FEATURES)
        score = partial(_score, term, version, basis, points, y, response)
        fit = response.scores.get((term, request, len(scan), y), score)
        scan.append(replace(fit, score=fit.score + prior))
    return scan


def _score(
    term: Process,
    version: Process,
    basis: ProductBasis,
    points: Array,
    y: Array,
    response: Response,
) -> _RegressionFit:
    design = Design(Features([version], [basis]), points)
    count, scales = len(y), np.exp(version.require(HasBasis).log_weights(basis))
    # Centring the features leaves the intercept free.
    means = design.adjoint(np.ones(count)) / count
    eigenvalues, vectors = _principal_axes(design, means, scales)
    eigenvalues = eigenvalues.clip(1e-15 * max(eigenvalues[-1], count * scales.max() ** 2))
    scan = ScaleScan(eigenvalues, (scales * design.adjoint(y)) @ vectors, vectors)

    ratios = np.sqrt(np.geomspace(1e-2, 1e14, 160) / eigenvalues[-1])  # √rho · scale / sigma
    spread = np.sqrt(y @ y / count) or 1.0
    squares = (y @ y - scan.explained(ratios)).clip(1e-10 * count * spread**2)
    noise = np.full_like(ratios, response.sigma**2) if response.sigma else squares / count
    scale = ratios * np.sqrt(noise / response.rho)
    deviance = count * np.log(noise) + squares / noise
    scores = -(scan.log_determinant(ratios) + response.rho * deviance) / 2
    wanted = term.hyperparameters["scale"]
    if isinstance(wanted, Variable):
        scores -= np.log(scale / spread + spread / scale)  # the default half-Cauchy
    else:
        scores -= np.log(scale / wanted) ** 2 / 0.02
    best = np.argmax(scores)

    weights = scales * scan.mean(ratios[best])
    residuals = y - design.apply(weights) + means @ weights
    fitted_share = float(scan.degrees_of_freedom(ratios[best])) / count
    version = version.map(lambda name, value: scale[best] if name == "scale" else value)
    return _RegressionFit(version, scores[best], noise[best], residuals, fitted_share)


def _principal_axes(design: Design, means: Array, scales: Array) -> tuple[Array, Array]:
    """Return the eigenpairs of the Gram matrix of the centred and scaled features, in order."""
    if 2 * design.rows < len(scales):  # the rows span all that is not null
        centred = (design.parts[0].at_rows() - means) * scales
        _, roots, vectors = np.linalg.svd(centred, full_matrices=False)
        return roots[::-1] ** 2, vectors[::-1].T
    gram = design.gram(np.ones(design.rows), design) - design.rows * np.outer(means, means)
    return np.linalg.eigh(gram * np.outer(scales, scales))


def _nats_left(term: Process, points: Array, fit: _RegressionFit) -> float:
    """Return a generous guess at what a finer fit could gain, from how neighbours agree."""
    sites, index = distinct_rows(term.domain.to_unit(points).round(12))
    counts = np.bincount(index)
    standardised = np.bincount(index, fit.residuals) / np.sqrt(counts)
    rows = np.arange(0, len(sites), 1 + len(sites) // 50_000)
    _, neighbours = KDTree(sites).query(sites[rows], k=min(_NEIGHBOURS + 1, len(sites)))
    products = standardised[rows, None] * standardised[neighbours.reshape(len(rows), -1)[:, 1:]]
    # Mutual neighbours count one product twice.
    beyond_chance = np.abs(products.sum(axis=0)) > 4 * np.sqrt(2 * (products**2).sum(axis=0))
    correlations = products.mean(axis=0)[beyond_chance] / np.mean(standardised**2)
    # Smoothing itself leaves neighbours' residuals opposed.
    opposed = 1.5 * fit.fitted_share * len(points) / len(sites) / (1 - fit.fitted_share)
    shares = np.maximum(correlations, -correlations - opposed)
    return float(-len(sites) * np.log1p(-min(shares.max(initial=0), 0.999)))
