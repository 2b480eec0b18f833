"""Euclidean coordinates of inputs that lie on a manifold of fewer dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.extent import patch_share, spread_sample
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Keys, Manifold, Orders, Space, numeric_columns


def intrinsic_dimension(points: Array) -> int:
    """Estimate it from how far the neighbours reach when their number doubles to √n."""
    sites = spread_sample(points)
    if len(sites) < 4:
        return 1
    count = int(np.ceil(np.sqrt(len(sites))))
    ranks = [(count + 1) // 2, count]
    near, far = np.partition(cdist(sites, sites), ranks)[:, ranks].T
    estimate = np.log(count / ranks[0]) / max(np.median(np.log(far / near)), 1e-3)
    return int(np.clip(round(estimate), 1, points.shape[1]))


@dataclass(frozen=True, eq=False)
class Ambient(Box):
    """A cube as wide as the inputs' diameter, so that turning them changes nothing."""

    filled: int
    space: Space | None  # which maps its columns to more coordinates, so that `axes` repeat

    @classmethod
    def around(cls, domain: Any, schema: Schema, points: Array, keys: Keys) -> Ambient:
        """Fit the cube to a manifold or, without `domain`, to the inputs themselves."""
        if domain is None:
            axes: Sequence[int] = schema.locate(keys)
            numeric_columns(schema, axes, "process with extrinsic=True")
            space, whole = None, points[:, axes]
            ndim, centre = intrinsic_dimension(whole), whole.mean(axis=0)
        elif isinstance(domain, Manifold):
            space = domain.fit(schema, points, keys)
            nodes = space.quadrature(16)[0]
            whole = space.evolve(axes=list(range(nodes.shape[1]))).ambient(nodes)
            ndim, centre = space.ndim, whole.mean(axis=0)
            axes = np.resize(space.axes, whole.shape[1]).tolist()
        else:
            raise ValueError("With extrinsic=True, domain must be a manifold, or left out.")
        if not (radius := np.linalg.norm(whole - centre, axis=1).max()):
            raise ValueError("x takes a single value, so it has no range to scale by.")
        span = np.full(len(axes), diameter := 2 * radius)
        if space is None:
            occupied = patch_share(whole, diameter, diameter)
        else:
            occupied = domain.occupied(space.ambient(points), diameter, diameter)
        return cls(axes, centre - radius, span, ndim, space, occupied=occupied)

    @property
    def dimension(self) -> int:
        return self.filled

    @property
    def manifold(self) -> Space | None:
        return self.space

    def to_unit(self, points: Array) -> Array:
        if self.space is None:
            return super().to_unit(points)
        return (self.space.ambient(points) - self.low) / self.span

    def check(self, points: Array, derivative: Orders = None) -> None:
        if self.space is not None:
            self.space.check(points)
            if derivative is not None and self.split(derivative)[0].any():
                raise ValueError("derivative= is not available with extrinsic=True on a manifold.")
