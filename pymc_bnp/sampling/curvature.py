"""A quadratic fit to any likelihood, from finite differences of its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.backend.arrays import Array
from pymc_bnp.sampling.quadratic import Quadratic

_STEP = 1e-4
_MAX_PRECISION_DRIVERS = 16

type Gradient = Callable[[Array, Array], Array]  # (f, drivers) to the gradient in f


@dataclass(frozen=True)
class StackedDesign:
    """The map from all the weights of a block to f at every place that the model reads it."""

    designs: Sequence[Any]
    columns: Sequence[slice]  # the weights that each design reads
    size: int

    def split(self, f: Array) -> list[Array]:
        return np.split(f, np.cumsum([design.rows for design in self.designs])[:-1])

    def apply(self, weights: Array) -> Array:
        pairs = zip(self.designs, self.columns, strict=True)
        return np.concatenate([design.apply(weights[columns]) for design, columns in pairs])

    def adjoint(self, f: Array) -> Array:
        total = np.zeros((self.size, *f.shape[1:]))
        for design, columns, part in zip(self.designs, self.columns, self.split(f), strict=True):
            total[columns] += design.adjoint(part)
        return total

    def gram(self, row_blocks: Array) -> Array:
        """Return the Hessian in the weights, from one small Hessian for each row."""
        total = np.zeros((self.size, self.size))
        for a, b in np.ndindex(row_blocks.shape[1:]):
            block = self.designs[a].gram(row_blocks[:, a, b], self.designs[b])
            total[self.columns[a], self.columns[b]] += block
        return total


def fit_quadratic(
    gradient: Gradient, design: StackedDesign, weights: Array, drivers: Array, driver_steps: Array
) -> Quadratic:
    """Expand the log-likelihood about these weights and drivers."""
    f = design.apply(weights)
    slope = gradient(f, drivers)
    # A score's size is about the inverse of the noise level, whatever the units.
    step = _STEP / (np.sqrt(np.mean(slope**2)) or 1.0)

    def curvature(direction: Array) -> Array:
        size = step / (np.abs(direction).max() or 1.0)
        return (slope - gradient(f + size * direction, drivers)) / size

    nudges = np.diag(_STEP * driver_steps)
    cross = np.array([(gradient(f, drivers + nudge) - slope) / nudge.sum() for nudge in nudges])
    cross, log_precision = cross.reshape(len(drivers), len(f)), np.zeros(len(drivers))
    row_blocks = _row_curvatures(curvature, design, slope)
    if row_blocks is None:
        hessian = _dense_hessian(curvature, design)
    else:
        values, vectors = np.linalg.eigh(row_blocks)
        values = values.clip(0)
        hessian = design.gram(np.einsum("iak,ik,ibk->iab", vectors, values, vectors))

        def total_curvature(f: Array, drivers: Array) -> float:
            return float((gradient(f, drivers) - gradient(f + 10 * step, drivers)).sum())

        # A driver that f can offset, such as an intercept, leaves the curvature as it is. One that
        # it cannot, such as a noise level, scales it.
        inverse = values / (values**2 + (1e-3 * values.mean()) ** 2 + 1e-300)
        base = total_curvature(f, drivers)
        for i in range(min(len(drivers), _MAX_PRECISION_DRIVERS)):
            pull = cross[i].reshape(-1, len(values)).T
            offset = np.einsum("iak,ik,ibk,ib->ai", vectors, inverse, vectors, pull).ravel()
            size = 0.05 * driver_steps[i]
            moved = total_curvature(f + size * offset, drivers + size * np.eye(len(drivers))[i])
            if base > 0 and moved > 0:
                log_precision[i] = np.log(moved / base) / size

    shifts = design.adjoint((cross - np.outer(log_precision, slope)).T).T
    constant = design.adjoint(slope) + hessian @ weights - drivers @ shifts
    log_precision = np.r_[-drivers @ log_precision, log_precision]
    return Quadratic(hessian, np.vstack([constant, shifts]), log_precision)


def _row_curvatures(
    curvature: Callable[[Array], Array], design: StackedDesign, slope: Array
) -> Array | None:
    """Return each row's Hessian in the readouts, or `None` if the rows are not independent."""
    count = len(design.designs)
    if len({one.rows for one in design.designs}) > 1:
        return None
    rows = len(slope) // count
    columns = [curvature(np.repeat(unit, rows)).reshape(count, rows) for unit in np.eye(count)]
    blocks = np.transpose(columns, (2, 1, 0))
    used = slope != 0
    if count == 1 and used.any() and np.mean(blocks[used] != 0) < 0.1:
        probe = curvature(np.random.default_rng(0).choice([-1.0, 1.0], rows))
        if np.mean(probe[used] != 0) < 0.1:
            # A piecewise linear loss: the score's variance stands in for its curvature.
            return (used * np.mean(slope[used] ** 2))[:, None, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, rows))
    found = curvature(signs.ravel()).reshape(count, rows)
    error = np.abs(found - np.einsum("iab,bi->ai", blocks, signs)).sum()
    return blocks if error <= 0.02 * np.abs(found).sum() else None


def _dense_hessian(curvature: Callable[[Array], Array], design: StackedDesign) -> Array:
    batches = np.array_split(np.eye(design.size), 1 + design.size // 128)
    products = (np.array([curvature(f) for f in design.apply(batch.T).T]) for batch in batches)
    hessian = np.hstack([design.adjoint(product.T) for product in products])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return (vectors * values.clip(0)) @ vectors.T
