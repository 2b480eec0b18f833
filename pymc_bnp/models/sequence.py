"""The Gaussian white-noise model, and linear inverse problems in it."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import roots_sh_legendre

from pymc_bnp.bridge.graphs import mutable_data
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.numbers import read_number
from pymc_bnp.domains.bases import Waves
from pymc_bnp.domains.frames import as_pandas, check_same_rows
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.inference.inducing import InducedRV
from pymc_bnp.models.data import Inputs, check_dims, read_data, rows_present, subset_dim
from pymc_bnp.models.function import add_coefficients, add_process
from pymc_bnp.models.refits import SimilarResponse, has_default_scale, size_of
from pymc_bnp.models.saving import store_record
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves, with_domain
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasBasis, is_series
from pymc_bnp.processes.series import on_cosines
from pymc_bnp.solvers import Auto, Basis, Inducing, Solver
from pymc_bnp.solvers.auto import read_solver
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.design import Features
from pymc_bnp.solvers.basis.functionals import DiagonalDesign, DiagonalProduct, MatrixDesign
from pymc_bnp.solvers.basis.ops import Combine
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.inducing.sequence import InducedSeries
from pymc_bnp.storage.records import SequenceRecord

_FEWEST_TERMS = 256
_MAX_DIAGONAL, _MAX_DENSE = 100_000, 3_000


def SequenceModel(
    name: str,
    process: Process,
    *,
    observed: Any,
    n: float,
    operator: Any = None,
    rho: float = 1.0,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add `observed[k] = (operator θ)[k] + Z[k] / √n`, and return that variable.

    θ are the coefficients of f in an orthonormal basis: the one that a `Series` names, or else
    the cosine basis. Any other process takes one input. The domain is the process's, or else
    (0, 1). On a manifold or a graph the basis is the Laplacian's eigenfunctions, each with a mean
    square of 1.

    Parameters
    ----------
    name : str
    process : Process, or a `pm.gp.cov` covariance
    observed : vector
        Missing entries are left out, with a warning.
    n : float
        The precision of the noise.
    operator : vector, function or matrix, optional
        The singular values κ, as a vector or as a function of k = 1, 2, …; or a matrix with a
        row for each observation and a column for each coefficient.
    rho : float
        The power of the likelihood: see `temper`.
    solver : "auto", "basis", "inducing" or `bnp.solvers.Inducing(size=)`
        The last two give the variational posterior that learns only the leading coefficients.
        They need a `Series`, and singular values as the operator.
    dims : str, optional

    Returns
    -------
    TensorVariable
        The observed variable. `predict` gives draws of f.

    References
    ----------
    Knapik, Szabó, van der Vaart and van Zanten (2016), *Bayes procedures for adaptive inference in
    inverse problems for the white noise model*.

    Examples
    --------
    >>> coefficients = np.arange(1, 21) ** -2.0 + rng.normal(0, 0.01, 20)
    >>> with pm.Model():
    ...     observed = bnp.SequenceModel("Y", bnp.Series(), observed=coefficients, n=10_000)
    """
    model, rho, process = pm.modelcontext(None), read_rho(rho), as_process(process)
    n = read_number("n", n)
    y = read_response(read_data(observed, "observed"))
    dims, present = check_dims(model, dims, len(y), observed), rows_present(name, ~np.isnan(y))
    check_same_rows(observed, operator, "operator", "observed")
    operator = _read_operator(operator, len(y))
    _check_manifolds(process)
    is_own_basis = is_series(process) or isinstance(process.domain, Manifold)
    is_diagonal = operator.ndim == 1 and is_own_basis
    solver = read_solver(solver)
    can_induce = is_diagonal and len(process.terms) == 1 and not getattr(process, "tails", None)
    if not (solver in (Auto(), Basis()) or (isinstance(solver, Inducing) and can_induce)):
        raise ValueError(
            "solver must be 'auto' or 'basis', whose size follows from observed. 'inducing' serves "
            "one Gaussian series whose operator is a vector."
        )
    limit = _MAX_DIAGONAL if is_diagonal else _MAX_DENSE
    if (count := operator.shape[-1]) > limit:
        raise ValueError(
            f"observed involves {count:,} coefficients, and the limit is {limit:,}. Keep the "
            "leading ones."
        )

    domain = _interval(process)
    # The basis says what was observed, so it must not depend on the prior's other arguments.
    process = with_domain(on_cosines(process), domain)
    inputs = _spanning_inputs(process, domain)
    if not is_own_basis and inputs.schema.width > 1:
        raise ValueError("domain must be one interval. With several inputs, use a Series.")
    size = (size_of(y[present], 0.0) or 1.0) if has_default_scale(process) else None
    process = add_process(model, name, process, inputs, np.sqrt(np.nansum(y**2)) or 1.0)
    requests = (BasisRequest(count, _size(term, count)) for term in process.terms)
    bases = [
        term.require(HasBasis).generous_basis(one)
        for term, one in zip(process.terms, requests, strict=True)
    ]
    expansion = BasisExpansion(bases, count)
    if is_own_basis and expansion.size < count:
        raise ValueError(f"observed needs {count} coefficients; the domain has {expansion.size}.")
    build_rv = RegressionRV.build
    if isinstance(solver, Inducing):
        scores, gains = (np.sqrt(n) * np.where(present, one, 0) for one in (y, operator))
        expansion = InducedSeries.choose(solver, expansion, process, scores, gains)
        build_rv = partial(_induced_rv, expansion)
    field, coefficients = add_coefficients(model, name, process, inputs.schema, expansion)
    store_record(model, name, SequenceRecord(field, coefficients.name, *inputs.store(model, name)))
    coefficients.owner.op.fit_checks = [SimilarResponse(model.name_for(name), size, None, 0, True)]

    readout: Readout
    if is_diagonal:
        readout = DiagonalProduct(
            DiagonalDesign(operator[present], np.flatnonzero(present), expansion.size)
        )
    else:
        theta = _coefficients(process, expansion, count, inputs.points)
        matrix = operator[:, None] * theta if operator.ndim == 1 else operator @ theta
        readout = Combine(MatrixDesign(matrix[present]))
    f = readout(coefficients, coefficients.owner.inputs[1])
    rv = build_rv(model.name_for(name), f, double(0), double(n**-0.5))
    dims = dims if present.all() else dims and subset_dim(model, name, dims[0], present)
    data = observed.flatten() if mutable_data([observed]) else y[present]
    rv = model.register_rv(rv, name, observed=data, dims=dims)
    temper(rv, rho)
    return rv


def _induced_rv(expansion: InducedSeries, *arguments: Any) -> Tensor:
    rv = InducedRV.build(*arguments)
    rv.owner.op.expansion = expansion
    return rv


def _read_operator(operator: Any, count: int) -> Array:
    if callable(operator):
        operator = operator(np.arange(1.0, count + 1))
    operator = np.asarray(1.0 if operator is None else as_pandas(operator), dtype=float)
    operator = np.full(count, operator) if operator.ndim == 0 else operator
    if operator.ndim > 2 or len(operator) != count or not np.isfinite(operator).all():
        raise ValueError(
            f"operator must be finite, with an entry or a row for each of the {count} observations."
        )
    return operator


def _check_manifolds(process: Process) -> None:
    """Only a lone intrinsic process is diagonal in a manifold's eigenfunctions."""
    simple = list(leaves(process).values())
    curved = [leaf.domain for leaf in simple if isinstance(leaf.domain, Manifold)]
    # Beside a term on the interval, or one with another period, a circle is a season.
    are_seasons = all(one.is_wrapped_interval for one in curved) and (
        len(curved) < len(simple) or any(one != curved[0] for one in curved)
    )
    is_lone = len(simple) == 1 and not getattr(simple[0], "extrinsic", False)
    if curved and not (is_lone or are_seasons):
        raise ValueError(
            f"On a {type(curved[0]).__name__}, SequenceModel takes no sum, product or "
            "extrinsic=True. Use one Heat, Matern, SqExp or Series."
        )


def _interval(process: Process) -> Any:
    """Return the domain that the parts give, apart from circles, or else (0, 1)."""
    given = [leaf.domain for leaf in leaves(process).values() if leaf.domain is not None]
    given = [one for one in given if not (isinstance(one, Manifold) and one.is_wrapped_interval)]
    given = given or [(0, 1)]
    if not all(np.array_equal(domain, given[0]) for domain in given):
        raise ValueError("The parts of process must have the same domain=, or leave it out.")
    return given[0]


def _size(term: Process, count: int) -> int | None:
    """Return how many features reach the last observed coefficient, if they fall off slowly."""
    if is_series(term):
        return max(count, _FEWEST_TERMS)
    is_plain = term.is_rough and len(leaves(term)) == 1
    return int(np.clip(2 * count, _FEWEST_TERMS, _MAX_DENSE)) if is_plain else None


def _spanning_inputs(process: Process, domain: Any) -> Inputs:
    if isinstance(process.domain, Manifold):
        return Inputs.read(process.domain.example(), process)
    bounds = [domain] if np.shape(domain) == (2,) else domain
    corners = Inputs.read(dict(enumerate(map(list, bounds))), process)
    return Inputs(None, corners.schema, np.linspace(corners.points[0], corners.points[1], 101))


def _coefficients(process: Process, expansion: BasisExpansion, count: int, span: Array) -> Array:
    """Return the first `count` coefficients of each feature."""
    if is_series(process):
        return np.eye(count, expansion.size)
    features, low, width = Features(process.terms, expansion.bases), span[0], np.ptp(span)
    # Polynomials have no top frequency, and need as many nodes as there are of them.
    top = features.bandlimit * width if np.isfinite(features.bandlimit) else 2 * expansion.size
    nodes, weights = roots_sh_legendre(int(top + np.pi * count) // 2 + 20)
    return (Waves.cosine(count)(nodes) * weights) @ features(low + width * nodes[:, None]).T
