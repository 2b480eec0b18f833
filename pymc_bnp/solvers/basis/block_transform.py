"""The transport of `transform.py` for a Hessian of many small blocks, eight of them at a time.

Coefficients outside every block pass through unchanged.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.linalg import add_multiple, dot, helper
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.bridge.simd import load, scratch, sqrt, store
from pymc_bnp.common.arrays import Array, Tensor

_RIDGE = 1e-13  # as in `Quadratic`


class Packed(NamedTuple):
    """Batches of eight blocks, whose entries are interleaved, and a quadratic's other arrays."""

    sizes: Array  # of each batch's blocks
    members: Array  # the coefficients, or one past the last as padding
    hessians: Array  # lower triangles, row by row
    linear: Array
    log_precision: Array


@dataclass(frozen=True)
class BlockDiagonal:
    """For each size, the members of blocks that are padded to it, and their Hessians."""

    classes: list[tuple[Array, Array]]
    dropped: sparse.csr_array  # the entries between two blocks

    @classmethod
    def of(cls, hessian: sparse.coo_array, labels: Array) -> BlockDiagonal:
        """Take the entries within blocks. Those of a feature with the label -1 must be absent."""
        total, inside = len(labels), np.flatnonzero(labels >= 0)
        _, block, sizes = np.unique(labels[inside], return_inverse=True, return_counts=True)
        by_size = np.argsort(-sizes, kind="stable")
        block, sizes = np.argsort(by_size)[block], sizes[by_size]
        padded = np.repeat(sizes[::LANES], LANES)
        order, rank, place = np.argsort(block, kind="stable"), *np.zeros((2, total), int)
        rank[inside] = block
        place[inside[order]] = np.arange(len(inside)) - np.repeat(np.cumsum(sizes) - sizes, sizes)

        starts, corners = (np.r_[0, np.cumsum(one)] for one in (padded, padded**2))
        members, entries = np.full(starts[-1], total), np.zeros(corners[-1])
        members[starts[block] + place[inside]] = inside
        is_within = labels[hessian.row] == labels[hessian.col]
        row, column = hessian.row[is_within], hessian.col[is_within]
        at = (corners[rank] + place * padded[rank])[row] + place[column]
        entries[at] = hessian.data[is_within] * (1 + _RIDGE * (row == column))
        edges = np.flatnonzero(np.diff(padded, prepend=0, append=0))
        classes = [
            (
                members[starts[a] : starts[b]].reshape(b - a, -1),
                entries[corners[a] : corners[b]].reshape(b - a, padded[a], -1),
            )
            for a, b in pairwise(edges)
        ]
        between = (hessian.row[~is_within], hessian.col[~is_within])
        return cls(classes, sparse.csr_array((hessian.data[~is_within], between), hessian.shape))

    def solver(self, t: Array) -> Any:
        """Return the function that multiplies a matrix by (I + diag(t) H diag(t))⁻¹."""
        inverses = []
        for members, hessians in self.classes:
            own = np.r_[t, 0][members]
            scaled = own[:, :, None] * hessians * own[:, None]
            inverses.append(np.linalg.inv(scaled + np.eye(members.shape[1])))

        def solve(right: Array) -> Array:
            found = np.vstack([right, 0 * right[:1]])
            for (members, _), inverse in zip(self.classes, inverses, strict=True):
                found[members] = inverse @ found[members]
            return found[:-1]

        return solve

    def packed(self, linear: Array, log_precision: Array) -> Packed:
        """Return what the kernels hold."""

        def interleaved(rows: Array) -> Array:
            return rows.reshape(-1, LANES, rows.shape[1]).mT.ravel()

        sizes = [np.full(len(one) // LANES, one.shape[1]) for one, _ in self.classes]
        members = [interleaved(one) for one, _ in self.classes]
        lower = [interleaved(one[:, *np.tril_indices(one.shape[1])]) for _, one in self.classes]
        others = map(np.ascontiguousarray, (linear, log_precision))
        return Packed(*map(np.concatenate, (sizes, members, lower)), *others)


@helper
def _gathered(packed: Packed, values: Array) -> Array:
    found = np.empty(len(packed.members))
    for i, j in enumerate(packed.members):
        found[i] = values[np.uint64(j)] if j < len(values) else 0.0
    return found


@helper
def _scatter(packed: Packed, values: Array, out: Array) -> None:
    for i, j in enumerate(packed.members):
        if j < len(out):
            out[np.uint64(j)] = values[i]


@helper
def _log_root(packed: Packed, conditioning: Array) -> float:
    slope = dot(packed.log_precision[1:], conditioning, 0, len(conditioning))
    return (packed.log_precision[0] + slope) / 2


@helper
def _solve(root: Array, corner: int, x: Array, first: int, size: int) -> None:
    """Multiply by C⁻¹. The diagonal of `root` holds reciprocals."""
    for i in range(size):
        row, value = corner + i * (i + 1) // 2, load(x, first + i)
        for p in range(i):
            value -= load(root, row + p) * load(x, first + p)
        store(x, first + i, value * load(root, row + i))


@helper
def _solve_transposed(root: Array, corner: int, x: Array, first: int, size: int) -> None:
    for i in range(size - 1, -1, -1):
        row = corner + i * (i + 1) // 2
        value = load(x, first + i) * load(root, row + i)
        store(x, first + i, value)
        for p in range(i):
            store(x, first + p, load(x, first + p) - load(root, row + p) * value)


@kernel
def _unwhiten(packed: Packed, z: Array, log_scales: Array, conditioning: Array) -> tuple:
    log_root, u = _log_root(packed, conditioning), np.zeros(len(z))
    for i in range(len(conditioning) + 1):
        multiple = np.exp(log_root) * (conditioning[i - 1] if i else 1.0)
        add_multiple(u, multiple, packed.linear[i], 0, len(z))
    t, mean, noise = _gathered(packed, log_scales), _gathered(packed, u), _gathered(packed, z)
    for i in range(len(t)):
        t[i] = elementary.exp(max(t[i] + log_root, -150.0))  # whose square is not subnormal
        mean[i] *= t[i]

    root, diagonal, first, corner = np.empty(len(packed.hessians)), np.empty(len(t)), 0, 0
    for size in packed.sizes:
        for i in range(size):
            row = corner + i * (i + 1) // 2
            for j in range(i + 1):
                other = corner + j * (j + 1) // 2
                value = load(t, first + i) * load(t, first + j) * load(packed.hessians, row + j)
                for p in range(j):
                    value -= load(root, row + p) * load(root, other + p)
                store(
                    root, row + j, value * load(root, other + j) if j < i else 1 / sqrt(1 + value)
                )
            store(diagonal, first + i, load(root, row + i))
        _solve(root, corner, mean, first, size)
        _solve_transposed(root, corner, mean, first, size)
        _solve_transposed(root, corner, noise, first, size)
        first, corner = first + size, corner + size * (size + 1) // 2

    total = 0.0
    for i in range(len(t)):
        total += elementary.log(diagonal[i])
        noise[i] += mean[i]
    for j in range(len(z)):
        u[j] = z[j]
    _scatter(packed, noise, u)
    log_det = np.empty(())
    log_det[()] = total
    return u, log_det, root, t, mean


@kernel
def _unwhiten_reverse(
    packed: Packed,
    z: Array,
    log_scales: Array,
    conditioning: Array,
    u: Array,
    log_det: Array,
    root: Array,
    t: Array,
    mean: Array,
    d_u: Array,
    d_log_det: Array,
) -> tuple:
    ell, root, largest = d_log_det[()], np.ascontiguousarray(root), packed.sizes[0]
    own_z, own_u, own_d_u = _gathered(packed, z), _gathered(packed, u), _gathered(packed, d_u)
    v, q, d_log_t = _gathered(packed, d_u), np.empty(len(t)), np.zeros(len(t))
    inverse, running = scratch(largest * (largest + 1) // 2), scratch(largest)
    first, corner = 0, 0
    for size in packed.sizes:
        _solve(root, corner, v, first, size)
        for a in range(size):
            row, v_a, z_a = a * (a + 1) // 2, load(v, first + a), load(own_z, first + a)
            store(q, first + a, v_a)
            for b in range(a + 1):
                store(inverse, row + b, 1.0 * (a == b))
            for p in range(a):
                entry, other = load(root, corner + row + p), p * (p + 1) // 2
                for b in range(p + 1):
                    change = entry * load(inverse, other + b)
                    store(inverse, row + b, load(inverse, row + b) - change)
            store(running, a, 0.0)
            for b in range(a + 1):
                entry = load(inverse, row + b) * load(root, corner + row + a)
                change = entry * (2 * z_a * load(running, b) + (z_a * v_a + ell) * entry)
                store(inverse, row + b, entry)
                store(d_log_t, first + b, load(d_log_t, first + b) + change)
                store(running, b, load(running, b) + v_a * entry)
        _solve_transposed(root, corner, q, first, size)
        first, corner = first + size, corner + size * (size + 1) // 2

    d_log_root = 0.0
    for i in range(len(t)):
        d_log_t[i] += 2 * q[i] * mean[i] - own_d_u[i] * own_u[i] - ell
        d_log_root += d_log_t[i] + own_d_u[i] * mean[i]
        q[i] *= t[i]
    d_z, d_log_scales, d_linear = np.empty(len(z)), np.zeros(len(z)), np.zeros(len(z))
    for j in range(len(z)):
        d_z[j] = d_u[j]
    _scatter(packed, v, d_z)
    _scatter(packed, d_log_t, d_log_scales)
    _scatter(packed, q, d_linear)
    d_conditioning, multiple = np.empty(len(conditioning)), np.exp(_log_root(packed, conditioning))
    for i in range(len(conditioning)):
        d_conditioning[i] = multiple * dot(packed.linear[i + 1], d_linear, 0, len(z))
        d_conditioning[i] += packed.log_precision[i + 1] * d_log_root / 2
    return d_z, d_log_scales, d_conditioning


class BlockTransform(Fused):
    """`(u, log Jacobian)` from `(z, log_scales, conditioning)`."""

    forward, reverse = staticmethod(_unwhiten), staticmethod(_unwhiten_reverse)
    saved = (1, 1, 1)

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [(self.held.arrays.linear.shape[1],), ()]

    def _factorise(self, log_scales: Tensor, conditioning: Tensor) -> Iterator[tuple]:
        """Yield, for the blocks of each size, their members, C, and C⁻¹ √λ t b."""
        packed, first, corner = self.held.arrays, 0, 0
        log_root = (packed.log_precision[0] + conditioning @ packed.log_precision[1:]) / 2
        t = pt.exp(pt.maximum(log_scales + log_root, -150))
        linear = pt.exp(log_root) * t * (packed.linear[0] + conditioning @ packed.linear[1:])
        for size in dict.fromkeys(packed.sizes.tolist()):
            count, (rows, columns) = LANES * np.sum(packed.sizes == size), np.tril_indices(size)
            members = packed.members[first : (first := first + count * size)]
            lower = packed.hessians[corner : (corner := corner + count * len(rows))]
            members, lower = (
                one.reshape(count // LANES, -1, LANES).mT.reshape(count, -1)
                for one in (members, lower)
            )
            hessians = np.zeros((count, size, size))
            hessians[:, rows, columns] = hessians[:, columns, rows] = lower
            own = _padded(t)[members]
            root = pt.linalg.cholesky(np.eye(size) + own[:, :, None] * hessians * own[:, None])
            shift = pt.linalg.solve_triangular(root, _padded(linear)[members], lower=True, b_ndim=1)
            yield members, root, shift

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        z, *others = inputs
        u, log_det = _padded(z), 0.0
        for members, root, shift in self._factorise(*others):
            own = pt.linalg.solve_triangular(root.mT, _padded(z)[members] + shift, b_ndim=1)
            u, log_det = u[members].set(own), log_det - pt.log(pt.diagonal(root, 0, 1, 2)).sum()
        return [u[:-1], log_det]

    def inverse(self, u: Tensor, log_scales: Tensor, conditioning: Tensor) -> Tensor:
        """Return the z that gives u."""
        z = _padded(u)
        for members, root, shift in self._factorise(log_scales, conditioning):
            z = z[members].set((_padded(u)[members][:, :, None] * root).sum(axis=1) - shift)
        return z[:-1]


def _padded(vector: Tensor) -> Tensor:
    return pt.concatenate([vector, np.zeros(1)])
