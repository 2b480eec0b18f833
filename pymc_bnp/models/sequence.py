"""The Gaussian white-noise model, and linear inverse problems in it."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import roots_sh_legendre

from pymc_bnp.backend.arrays import Array, Tensor, double
from pymc_bnp.backend.graphs import mutable_data
from pymc_bnp.domains.bases import Waves
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.models.function import (
    Inputs,
    add_coefficients,
    add_process,
    check_dims,
    check_process,
    read_data,
    rows_present,
    subset_dim,
)
from pymc_bnp.models.record import LatentRecord, store_record
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process
from pymc_bnp.processes.base import BasisRequest
from pymc_bnp.sampling.gaussian import RegressionRV
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.functionals import Amplify, DiagonalDesign, MatrixDesign
from pymc_bnp.solvers.basis.ops import Combine
from pymc_bnp.solvers.basis.solver import BasisExpansion

_FEWEST_TERMS = 256
_MAX_DIAGONAL, _MAX_DENSE = 100_000, 3_000


@dataclass(frozen=True, eq=False)
class SequenceRecord(LatentRecord):
    """`inputs` only span the domain: nothing is observed at a point."""


def SequenceModel(
    name: str,
    process: Process,
    *,
    observed: Any,
    n: float,
    operator: Any = None,
    rho: float = 1.0,
    dims: Any = None,
) -> Tensor:
    """Add `observed[k] = (operator θ)[k] + Z[k] / √n`, and return that variable.

    θ are the coefficients of f in an orthonormal basis: a `Series`' own, and for any other
    process the cosine basis of one input. The domain is the process's, or else (0, 1).

    Parameters
    ----------
    name : str
    process : Process
    observed : vector
        Missing entries are left out, with a warning.
    n : float
        The precision of the noise.
    operator : vector, function or matrix, optional
        The singular values κ, as a vector or as a function of k = 1, 2, …; or a matrix with a
        row for each observation and a column for each coefficient.
    rho : float
        The power of the likelihood: see `temper`.
    dims : str, optional
    """
    model, rho, process = pm.modelcontext(None), read_rho(rho), check_process(process)
    if not (isinstance(n, Real) and 0 < n < np.inf):
        raise ValueError(f"n must be a positive number; got {n!r}.")
    y = read_response(read_data(observed, "observed"))
    dims, present = check_dims(model, dims, len(y)), rows_present(name, ~np.isnan(y))
    operator = _read_operator(operator, len(y))
    is_diagonal = operator.ndim == 1 and process.is_series
    limit = _MAX_DIAGONAL if is_diagonal else _MAX_DENSE
    if (count := operator.shape[-1]) > limit:
        raise ValueError(f"observed involves {count:,} coefficients, and the limit is {limit:,}.")

    if process.domain is None:
        process = process.evolve(domain=(0, 1))
    inputs = _spanning_inputs(process)
    if not process.is_series and inputs.schema.width > 1:
        raise ValueError("domain must be one interval, unless the process is a Series.")
    process = add_process(model, name, process, inputs, np.sqrt(np.nansum(y**2)) or 1.0)
    size = max(count, _FEWEST_TERMS) if process.is_series else None
    expansion = BasisExpansion([process.generous_basis(BasisRequest(count, size))], count)
    field, coefficients = add_coefficients(model, name, process, inputs.schema, expansion)
    store_record(model, name, SequenceRecord(field, coefficients.name, *inputs.store(model, name)))

    readout: Readout
    if is_diagonal:
        readout = Amplify(
            DiagonalDesign(operator[present], np.flatnonzero(present), expansion.size)
        )
    else:
        theta = _coefficients(process, expansion, count)
        matrix = operator[:, None] * theta if operator.ndim == 1 else operator @ theta
        readout = Combine(MatrixDesign(matrix[present]))
    f = readout(coefficients, coefficients.owner.inputs[1])
    rv = RegressionRV.build(model.name_for(name), f, double(0), double(float(n) ** -0.5))
    dims = dims if present.all() else dims and subset_dim(model, name, dims[0], present)
    data = observed.flatten() if mutable_data([observed]) else y[present]
    rv = model.register_rv(rv, name, observed=data, dims=dims)
    temper(rv, rho)
    return rv


def _read_operator(operator: Any, count: int) -> Array:
    if callable(operator):
        operator = operator(np.arange(1.0, count + 1))
    operator = np.asarray(1.0 if operator is None else operator, dtype=float)
    operator = np.full(count, operator) if operator.ndim == 0 else operator
    if operator.ndim > 2 or len(operator) != count or not np.isfinite(operator).all():
        raise ValueError(
            f"operator must be finite, with an entry or a row for each of the {count} observations."
        )
    return operator


def _spanning_inputs(process: Process) -> Inputs:
    bounds = [process.domain] if np.shape(process.domain) == (2,) else process.domain
    corners = Inputs.read(dict(enumerate(map(list, bounds))), process)
    return Inputs(None, corners.schema, np.linspace(corners.points[0], corners.points[1], 101))


def _coefficients(process: Process, expansion: BasisExpansion, count: int) -> Array:
    """Return the first `count` coefficients of each feature."""
    if process.is_series:
        return np.eye(count, expansion.size)
    [basis] = expansion.bases
    nodes, weights = roots_sh_legendre(int(basis.frequencies.max() + np.pi * count) // 2 + 20)
    return (Waves.cosine(count)(nodes) * weights) @ basis(nodes[:, None]).T
