"""The other bases and neighbours that a fit may take, and the labels that say which it took.

A piece's record holds those that it was built with. Draws under others are known by their
own feature labels, so they predict whichever `constant_data` a tree ends up with.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import LEVELS_PER_OCTAVE
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.vecchia.latent import VecchiaExpansion

_MAX_STRETCH = 100 * LEVELS_PER_OCTAVE
NARROWER = 100  # is taken off a term's level for each level that its least bandwidth is raised by
_AT_SITES = 1_000  # past every level
_LABEL_UNIT = 10**10  # past every position, and the fingerprint that the last label holds

# For each term, by how many levels its top frequency is raised, or lowered if negative. Then for
# each coordinate, by how many it is stretched in the search for neighbours, or else the sparse
# solver's knots. `()` changes nothing.
# A first level from `_AT_SITES` up is a checksum of the sites, and replaces the basis by Vecchia's
# solver if stretches follow, or else by the exact one.
type Resolution = tuple[int, ...]


@dataclass(frozen=True)
class Growth:
    """That a fit may change a piece's resolution. Any basis may be resized."""

    may_leave_basis: bool  # for a solver with a value at each site
    may_stretch: bool  # the metric of its neighbours
    may_narrow: bool = True  # a basis, which gives it other features than it had


def resolution_at_sites(points: Array) -> Resolution:
    """Return the resolution that stands for the exact solver at these inputs."""
    sites = distinct_rows(points)[0]
    return (_AT_SITES + zlib.crc32(sites.astype(np.float32).tobytes()) % 10**8,)


def is_at_sites(resolution: Resolution) -> bool:
    """Return whether this resolution replaces the basis by a value at each site."""
    return max(resolution, default=0) >= _AT_SITES


def at_resolution(
    field: Field, resolution: Resolution, hyperparameters: Sequence, inputs: Callable[[], Array]
) -> Field:
    """Return the function as a fit at that resolution had it.

    Only the shapes of the `hyperparameters` matter. `inputs` gives the fitted x.
    """
    if not any(resolution):
        return field
    expansion, stretches = field.expansion, stretches_in(field, resolution)
    if is_at_sites(resolution):
        if resolution_at_sites(points := inputs()) != resolution[:1]:
            raise ValueError(
                "These draws were fitted to another x than is at hand. Keep the constant_data that "
                "pm.sample returned, and pass the whole tree."
            )
        if stretches:
            expansion = VecchiaExpansion.without_neighbors(field.process, points)
        else:
            expansion = Exact().expand(field.process, points, None)
    elif any(levels := padded(field, resolution)):
        terms = field.process.fill(hyperparameters).terms
        bases = [*map(basis_at, terms, expansion.bases_by_term, levels, strict=True)]
        expansion = expansion.with_bases(bases)
    if stretches:
        expansion = expansion.with_layout(field.process, stretches)
    return field.evolve(expansion=expansion)


def basis_at(term: Process, basis: Any, level: int) -> Any:
    """Return a term's basis at a level, from the one that it was built with."""
    if not level:  # as for a term that another solver serves, and which may have no basis
        return basis
    own, top = term.require(HasBasis), top_level(level)
    basis = own.finer_basis(basis, 2 ** (top / LEVELS_PER_OCTAVE)) if top else basis
    bottom = (top - level) / NARROWER
    return own.narrower_basis(basis, 2 ** (bottom / LEVELS_PER_OCTAVE)) if bottom else basis


def top_level(level: int) -> int:
    """Return the part of a term's level that sets its top frequency."""
    return level - NARROWER * round(level / NARROWER)


def padded(field: Field, resolution: Resolution) -> Resolution:
    """Return a level for every term."""
    count = len(field.process.terms)
    return (resolution + (0,) * count)[:count]


def stretches_in(field: Field, resolution: Resolution) -> Resolution:
    """Return a level for every coordinate, or none if the neighbours are as they were built."""
    return resolution[len(field.process.terms) :]


def with_stretches(field: Field, resolution: Resolution, factors: Array) -> Resolution:
    """Return the resolution whose coordinates are stretched further by about these factors."""
    levels = LEVELS_PER_OCTAVE * np.log2(factors) + (stretches_in(field, resolution) or 0)
    # Labels cannot hold a last level of zero, and only the proportions matter.
    levels = np.round(levels - levels.min() + 1).clip(max=_MAX_STRETCH)
    return (*padded(field, resolution), *levels.astype(int).tolist())


def feature_labels(size: int, fingerprint: int, resolution: Resolution = ()) -> Array:
    """Number the coefficients. The first labels add the resolution, and the last a fingerprint.

    Unlike `constant_data`, labels stay with the draws whatever is done to the tree.
    """
    labels = np.arange(size, dtype=np.int64)
    labels[: len(resolution)] += _LABEL_UNIT * np.array(resolution, dtype=np.int64)
    labels[-1] += fingerprint
    return labels


def read_labels(labels: Array) -> tuple[int | None, Resolution]:
    """Invert `feature_labels`. Draws in format 1 have no fingerprint."""
    levels, rest = np.divmod(np.asarray(labels, dtype=np.int64), _LABEL_UNIT)
    return int(rest[-1]) - (len(rest) - 1) or None, tuple(np.trim_zeros(levels, "b").tolist())
