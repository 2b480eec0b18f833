"""f at the inputs, and the marginal likelihood of Gaussian data."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.linking import Held, Nothing, kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.sites import SiteDesign


class SiteIndex(NamedTuple):
    """Each row's place among the distinct inputs."""

    of_row: Array


def selection(index: Array, sites: int) -> SiteDesign:
    """Return the design of a `CholeskyProduct`, where row i reads site `index[i]`."""
    return SiteDesign(index, sites, Held(partial(SiteIndex, index)))


@kernel
def _cholesky_product(sites: SiteIndex, u: Array, root: Array) -> Array:
    at_sites = np.zeros(len(u))
    for i in range(len(u)):
        for j in range(i + 1):
            at_sites[i] += root[i, j] * u[j]
    f = np.empty(len(sites.of_row))
    for row in range(len(f)):
        f[row] = at_sites[sites.of_row[row]]
    return f


@kernel
def _cholesky_product_reverse(
    sites: SiteIndex, u: Array, root: Array, f: Array, d_f: Array
) -> tuple:
    at_sites, d_u, d_root = np.zeros(len(u)), np.zeros(len(u)), np.zeros(root.shape)
    for row in range(len(f)):
        at_sites[sites.of_row[row]] += d_f[row]
    for i in range(len(u)):
        for j in range(i + 1):
            d_u[j] += root[i, j] * at_sites[i]
            d_root[i, j] = at_sites[i] * u[j]
    return d_u, d_root


class CholeskyProduct(Readout):
    """f at the rows, from `(u, root)`, where `root @ u` is f at the sites."""

    forward, reverse = staticmethod(_cholesky_product), staticmethod(_cholesky_product_reverse)

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, root = inputs
        return [(pt.tril(root) @ u)[self.design.index]]


@kernel
def _evidence(_: Nothing, covariance: Array, noise: Array, y: Array) -> tuple:
    count = len(y)
    root, whitened, total = linalg.workspace(count), np.empty(count), np.empty(())
    for i in range(count):
        for j in range(np.uint64(i), np.uint64(count)):
            root[i, j] = covariance[i, j]
        root[i, i] += noise[i]
        whitened[i] = y[i]
    total[()] = -count / 2 * np.log(2 * np.pi)
    linalg.cholesky(root)
    linalg.solve_transposed(root, whitened)
    for i in range(count):
        total[()] -= np.log(root[i, i]) + whitened[i] ** 2 / 2
    linalg.solve(root, whitened)
    return total, root, whitened


@kernel
def _evidence_reverse(
    _: Nothing,
    covariance: Array,
    noise: Array,
    y: Array,
    total: Array,
    root: Array,
    solved: Array,
    d_total: Array,
) -> tuple:
    count, half = len(y), d_total[()] / 2
    d_covariance, d_noise, d_y = np.empty((count, count)), np.empty(count), np.empty(count)
    minus_inverse = np.zeros(root.shape)
    linalg.subtract_gram(minus_inverse, linalg.inverse_transpose(np.ascontiguousarray(root)))
    for i in range(count):
        for j in range(np.uint64(i), np.uint64(count)):
            d_covariance[i, j] = half * (solved[i] * solved[j] + minus_inverse[i, j])
        d_noise[i], d_y[i] = d_covariance[i, i], -2 * half * solved[i]
    linalg.mirror(d_covariance)
    return d_covariance, d_noise, d_y


class Evidence(Fused):
    """log N(y; 0, covariance + diag(noise)) from `(covariance, noise, y)`, factorising once."""

    forward, reverse = staticmethod(_evidence), staticmethod(_evidence_reverse)
    saved = (2, 1)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[tuple[()]]:
        return [()]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        covariance, noise, y = inputs
        root = pt.linalg.cholesky((covariance + covariance.T) / 2 + pt.diag(noise))
        whitened = pt.linalg.solve_triangular(root, y, lower=True)
        return [-(pt.log(np.sqrt(2 * np.pi) * pt.diag(root)) + whitened**2 / 2).sum()]
