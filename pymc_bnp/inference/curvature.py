"""A quadratic fit to any likelihood, from finite differences of its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pytensor import config
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.base import NonlinearDesign, factor_part, read_weights, tangent_of
from pymc_bnp.solvers.conditional import quadratic_about
from pymc_bnp.solvers.quadratic import Quadratic

_STEP = 1e-4
_MAX_DENSE = 10_000

type Gradient = Callable[[Array, Array], Array]  # in f, from f and the conditioning parameters
type OwnHessian = Callable[..., Any]  # from the arguments of `tangent`, and the product in f


@dataclass(frozen=True)
class StackedDesign:
    """The map from all the weights of a block to f at every place that the model reads it."""

    designs: Sequence[Any]
    columns: Sequence[Any]  # the weights that each design reads, as a slice or as positions
    size: int
    own_hessian: OwnHessian | None = None  # of a piece whose likelihood couples its rows
    # If these designs are each output's, the one whose designs are the readouts'.
    unsplit: StackedDesign | None = None
    keeps_cross_terms: bool = True  # between designs, in the Hessian

    def split(self, f: Array) -> list[Array]:
        """Return the values of each readout."""
        return (self.unsplit or self)._by_design(f)

    def _by_design(self, f: Array) -> list[Array]:
        return np.split(f, np.cumsum([design.rows for design in self.designs])[:-1])

    @property
    def is_linear(self) -> bool:
        """Whether every design is. Otherwise only its `tangent` has products."""
        return not any(isinstance(design, NonlinearDesign) for design in self.designs)

    def values(self, weights: Array, factor: Array) -> Array:
        """Return f at every readout, end to end."""
        pairs = zip(self.designs, self.columns, strict=True)
        each = ((one, weights[own], factor_part(factor, weights, own)) for one, own in pairs)
        return np.concatenate([read_weights(*arguments) for arguments in each])

    def tangent(
        self, weights: Array, factor: Array, deviations: Array | None = None
    ) -> StackedDesign:
        """Return the derivative of `values` in the weights: see `NonlinearDesign`."""
        pairs = zip(self.designs, self.columns, strict=True)
        designs = [tangent_of(one, weights, factor, deviations, own) for one, own in pairs]
        return replace(self, designs=designs)

    def apply(self, weights: Array) -> Array:
        """Multiply by the linear map."""
        pairs = zip(self.designs, self.columns, strict=True)
        return np.concatenate([design.apply(weights[columns]) for design, columns in pairs])

    def adjoint(self, f: Array) -> Array:
        """Multiply by the transpose."""
        total = np.zeros((self.size, *f.shape[1:]))
        each = zip(self.designs, self.columns, self._by_design(f), strict=True)
        for design, columns, part in each:
            total[columns] += design.adjoint(part)
        return total

    def gram(self, row_blocks: Array) -> Any:
        """Return the Hessian in the weights, from one small Hessian for each row."""
        if len(self.designs) == 1:  # whose result may be sparse
            return self.designs[0].gram(row_blocks[:, 0, 0], self.designs[0])
        blocks = [
            (a, b, self.designs[a].gram(row_blocks[:, a, b], self.designs[b]))
            for a, b in np.ndindex(row_blocks.shape[1:])
            if self.keeps_cross_terms or a == b
        ]
        positions = [np.arange(self.size)[own] for own in self.columns]
        if all(len(own) == self.size for own in positions):
            return sum((block for *_, block in blocks[1:]), blocks[0][2])
        if any(sparse.issparse(block) for *_, block in blocks):
            places = [sparse.eye_array(self.size, format="csr")[own] for own in self.columns]
            return sum(places[a].T @ sparse.csr_array(one) @ places[b] for a, b, one in blocks)
        total = np.zeros((self.size, self.size))
        for a, b, block in blocks:
            total[_crossing(positions[a], positions[b])] += block
        return total


def _crossing(*positions: Array) -> tuple:
    """Return the index of some rows and columns, as slices if they allow that, for speed."""
    if all(len(own) and (np.diff(own) == 1).all() for own in positions):
        return tuple(slice(own[0], own[-1] + 1) for own in positions)
    return np.ix_(*positions)


@dataclass(frozen=True)
class Taylor:
    """A log-likelihood's derivatives in the weights, at some `weights` and `conditioning`."""

    weights: Array
    conditioning: Array
    slope: Array
    cross: Array  # the slope's derivative in each conditioning parameter
    hessian: Array
    is_by_row: bool  # whether the likelihood is a sum over the rows of one readout

    @classmethod
    def expand(
        cls,
        gradient: Gradient,
        design: StackedDesign,
        weights: Array,
        factor: Array,
        conditioning: Array,
        steps: Array,
        around: Sequence[Array] = (),
        deviations: Array | None = None,
    ) -> Taylor:
        """Where rows are independent, average the curvature over the weights `around` too.

        A design that is not linear is linearised, which gives the Gauss–Newton Hessian.
        """
        f, nearby = (
            design.values(weights, factor),
            map(partial(design.values, factor=factor), around),
        )
        design = design.tangent(weights, factor, deviations)
        slope, curvature = differentiate(gradient, f, conditioning)
        cross = _cross(gradient, f, conditioning, steps, slope)
        row_blocks = None if design.own_hessian else _row_curvatures(curvature, design, slope)
        if design.own_hessian:
            hessian = design.own_hessian(weights, factor, deviations, curvature)
        elif len(design.designs) == 1 and getattr(design.designs[0], "masses", None):
            hessian = design.designs[0].expected_hessian(f)
            probe = np.random.default_rng(0).normal(size=design.size) / (1 + np.arange(design.size))
            change = design.apply(probe)
            hessian *= abs(change @ curvature(change)) / (probe @ (hessian @ probe))
        elif row_blocks is None:
            hessian = _dense_hessian(curvature, design)
        else:
            found = [(row_blocks, cross)]
            for near in nearby:
                there, product = differentiate(gradient, near, conditioning)
                blocks = _row_curvatures(product, design, there)
                if blocks is not None and np.isfinite(blocks).all():
                    found.append((blocks, _cross(gradient, near, conditioning, steps, there)))
            row_blocks, cross = (np.mean(part, axis=0) for part in zip(*found, strict=True))
            # f must offset an intercept exactly, so `cross` loses what the Hessian loses.
            keep = _positive_projections(row_blocks)
            by_row = cross.reshape(len(conditioning), *row_blocks.shape[1::-1])
            cross = np.einsum("iab,dbi->dai", keep, by_row).reshape(cross.shape)
            hessian = design.gram(keep @ row_blocks)
        is_by_row = row_blocks is not None and len(design.designs) == 1
        in_weights = design.adjoint(slope), design.adjoint(cross.T).T
        return cls(weights, conditioning, *in_weights, hessian, is_by_row)

    def quadratic(self, log_precision: Array) -> Quadratic:
        """Return the quadratic whose log precision has this slope in the conditioning."""
        derivatives = self.slope, self.cross, self.hessian, log_precision
        return quadratic_about(self.weights, self.conditioning, *derivatives)


def differentiate(gradient: Gradient, f: Array, conditioning: Array) -> tuple[Array, Callable]:
    """Return the gradient at f, and a function that multiplies by minus the Hessian."""
    slope = gradient(f, conditioning)
    # A score's size is about the inverse of the noise level, whatever the units.
    step = _STEP / (np.sqrt(np.mean(slope**2)) or 1.0)

    def curvature(direction: Array) -> Array:
        size = step / (np.abs(direction).max() or 1.0)
        return (slope - gradient(f + size * direction, conditioning)) / size

    return slope, curvature


def couples_rows(gradient: Gradient, design: StackedDesign, f: Array, conditioning: Array) -> bool:
    """Return whether the likelihood is no sum over the rows that the designs share."""
    slope, curvature = differentiate(gradient, f, conditioning)
    return _row_curvatures(curvature, design, slope) is None


def _cross(gradient: Gradient, f: Array, conditioning: Array, steps: Array, slope: Array) -> Array:
    """Return the gradient's derivative in each conditioning parameter."""
    rounding = 1e3 * np.finfo(config.floatX).eps * np.abs(conditioning)
    nudges = np.diag(np.maximum(_STEP * steps, rounding))
    changes = [(gradient(f, conditioning + nudge) - slope) / nudge.sum() for nudge in nudges]
    return np.reshape(changes, (len(conditioning), len(f)))


def _positive_projections(matrices: Array) -> Array:
    """Return the P for which P @ matrix drops the negative curvature, whatever the units."""
    if matrices.shape[-1] == 1:
        return 1.0 * (matrices >= 0)
    units = np.sqrt(np.abs(np.einsum("iaa->ia", matrices)).mean(axis=0)).clip(1e-100)
    roots = np.sqrt(np.abs(np.einsum("iaa->ia", matrices))).clip(1e-3 * units)[..., None]
    values, vectors = np.linalg.eigh(matrices / roots / roots.mT)
    return (roots * vectors * (values >= 0)[:, None]) @ (vectors / roots).mT


def _row_curvatures(
    curvature: Callable[[Array], Array], design: StackedDesign, slope: Array
) -> Array | None:
    """Return each row's Hessian in the readouts, or `None` if the rows are not independent."""
    count = len(design.designs)
    if len({(type(one), one.rows) for one in design.designs}) > 1:
        return None
    rows = len(slope) // count
    columns = [curvature(np.repeat(unit, rows)).reshape(count, rows) for unit in np.eye(count)]
    blocks = np.transpose(columns, (2, 1, 0))
    blocks = (blocks + blocks.mT) / 2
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
    if design.size > _MAX_DENSE:
        raise ValueError(
            f"The likelihood couples the rows of a function with {design.size:,} coefficients, and "
            f"the limit for that is {_MAX_DENSE:,}. Use solver='basis', or fewer rows."
        )
    batches = np.array_split(np.eye(design.size), 1 + design.size // 128)
    products = (np.array([curvature(f) for f in design.apply(batch.T).T]) for batch in batches)
    hessian = np.hstack([design.adjoint(product.T) for product in products])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return (vectors * values.clip(0)) @ vectors.T
