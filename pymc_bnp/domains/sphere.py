"""The sphere, in degrees of longitude and latitude."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import cosdg, roots_legendre, sindg, sph_legendre_p_all

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.common.numbers import read_number
from pymc_bnp.domains.bases import Waves
from pymc_bnp.domains.columns import Column, names_for_role, read_columns
from pymc_bnp.domains.frames import column_names, positions_of
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Keys, Manifold, Orders, Space, Spectrum, numeric_columns
from pymc_bnp.domains.zonal import by_chord, zonal_correlation

_ROLES = "longitude", "latitude"
_CHUNK = 4_000_000
_FINE_STEP, _COARSE_STEP = 2.0, 4.0  # degrees, in a plot


@dataclass(frozen=True)
class Sphere(Manifold):
    """The domain of a function of longitude and latitude, in degrees.

    Columns with names such as lon and lat are found in any order, among any others. Otherwise
    longitude comes first. It may run from −180 to 180, from 0 to 360, or further.

    Parameters
    ----------
    radius : float, default 1
        Sets the unit of lengths and areas: radians by default, and kilometres with 6371.

    Examples
    --------
    >>> field = bnp.Matern(1.5, ls=2000, scale=1, domain=bnp.Sphere(radius=6371))
    >>> field.draw({"lon": [-3.7, 2.4], "lat": [40.4, 48.9]}, draws=10).shape
    (10, 2)
    """

    radius: float = 1.0

    def __post_init__(self) -> None:
        read_number("radius", self.radius)

    def selection(self, keys: Keys) -> Any:
        return partial(_read_named, keys)

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Globe:
        # Other terms may read other columns, and the keys may name more than these two.
        axes = [axis for axis in schema.locate(keys) if schema.columns[axis].role]
        axes = [axes[i] for i in _by_name([schema.columns[axis].name for axis in axes])]
        numeric_columns(schema, axes, "Sphere")
        globe = Globe(axes, np.zeros(2), np.full(2, np.sqrt(2) * np.pi * self.radius))
        globe.check(points)
        occupied = self.occupied(globe.ambient(points), 2 * self.radius, globe.span[0])
        return globe.evolve(occupied=occupied)

    def example(self) -> Any:
        return {"longitude": np.linspace(-180, 180, 100), "latitude": np.linspace(-90, 90, 100)}


def _read_named(keys: Keys, frame: pd.DataFrame) -> list[Column]:
    names = column_names(frame)
    positions = positions_of(keys, names, frame.shape[1])
    found = _by_name([names[i] if names else None for i in positions])
    columns = read_columns(frame, [positions[i] for i in found])
    return [column.evolve(role=role) for column, role in zip(columns, _ROLES, strict=True)]


def _by_name(names: list[Any]) -> list[int]:
    """Return the positions of longitude and latitude."""
    east, north = (names_for_role(role, names) for role in _ROLES)
    if len(names) == 2:
        return [1, 0] if east == [1] or north == [0] else [0, 1]
    if len(east) != 1 or len(north) != 1 or east == north:
        raise ValueError(
            f"A Sphere takes longitude and latitude in degrees, and x has {len(names)} columns. "
            "Name two of them lon and lat, or pick them by active_dims=."
        )
    return east + north


def to_vectors(degrees: Array) -> Array:
    """Return a unit vector for each row of longitude and latitude."""
    longitude, latitude = degrees.T
    across = cosdg(latitude)
    return np.column_stack([across * cosdg(longitude), across * sindg(longitude), sindg(latitude)])


def to_degrees(vectors: Array) -> Array:
    """Invert `to_vectors`, with longitudes from −180 to 180."""
    x, y, z = vectors.T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def hammer_projection(longitude: Any, latitude: Any) -> tuple[Array, Array]:
    """Return x and y on Hammer's equal-area map, for longitudes from −180 to 180."""
    east, north = np.radians(longitude) / 2, np.radians(latitude)
    shrink = np.sqrt(1 + np.cos(north) * np.cos(east))
    return 2 * np.cos(north) * np.sin(east) / shrink, np.sin(north) / shrink


@dataclass(frozen=True, eq=False)
class Globe(Space):
    """Real spherical harmonics, by degree. In each: order 0, then cosine and sine by order.

    If `is_truncated`, as in format 1, variance past about degree 2,600 is white noise.
    """

    is_truncated: bool = False

    label = "Sphere"

    @property
    def radius(self) -> float:
        """The radius, in the user's units."""
        return float(self.span[0] / (np.sqrt(2) * np.pi))

    def check(self, points: Array, derivative: Orders = None) -> None:
        super().check(points, derivative)
        latitude = points[:, self.axes[1]]
        if (is_beyond := np.abs(latitude) > 90 + 1e-9).any():
            raise ValueError(
                f"The latitude is {latitude[np.argmax(is_beyond)]:g} in row "
                f"{np.argmax(is_beyond)}, beyond ±90°. Give longitude first and latitude second, "
                "in degrees, or name the columns lon and lat."
            )

    def to_unit(self, points: Array) -> Array:
        return to_vectors(points[:, self.axes])

    def ambient(self, points: Array) -> Array:
        return self.radius * self.to_unit(points)

    def eigenvalues(self, count: int) -> Array:
        degrees = _degrees(count)
        return degrees * (degrees + 1.0) / self.radius**2

    def separate(self, size: int, rows: Array, nodes: Array) -> tuple[Array, Array, Array, Array]:
        """Return factors at longitudes and at latitudes, and which of each makes up a function."""
        degrees, top = _degrees(size), isqrt(size - 1)
        wave = np.arange(size) - degrees**2
        [legendre] = sph_legendre_p_all(top, top, np.radians(90 - nodes).clip(0, np.pi))
        last = np.sqrt(4 * np.pi) * legendre[np.tril_indices(top + 1)]
        second = degrees * (degrees + 1) // 2 + (wave + 1) // 2
        return Waves.fourier(2 * top + 1)(rows / 360 % 1), last, wave, second

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        values, step = np.zeros((size, len(points))), 1 + _CHUNK // size
        for start in range(0, len(points) if derivative is None else 0, step):
            part = slice(start, start + step)
            leading, last, first, second = self.separate(size, *points[part, self.axes].T)
            values[:, part] = leading[first] * last[second]
        return values

    def quadrature(self, size: int) -> tuple[Array, Array]:
        count = isqrt(size - 1) + 1
        heights, weights = roots_legendre(count)
        longitudes = (np.arange(2 * count) + 0.5) * 180 / count - 180
        nodes = grid_of([longitudes, np.degrees(np.arcsin(heights))])
        return nodes, weights.repeat(2 * count) * np.pi / count * self.radius**2

    def in_convention_of(self, inputs: Array, nodes: Array) -> Array:
        if inputs[:, self.axes[0]].max() > 180:
            return np.column_stack([nodes[:, 0] % 360, nodes[:, 1]])
        return nodes

    def plot_nodes(self, inputs: Array, is_fine: bool) -> Array:
        """They are the centres of square cells, in rows from south to north."""
        step = _FINE_STEP if is_fine else _COARSE_STEP
        return grid_of(np.arange(-end + step / 2, end, step) for end in (180, 90))

    def plot_coordinates(self, points: Array) -> Array:
        east, north = points[:, self.axes].T
        return np.column_stack(hammer_projection((east + 180) % 360 - 180, north))

    def correlation(
        self, spectrum: Spectrum, a: Array, b: Array, da: Orders = None, db: Orders = None
    ) -> Numeric:
        if da or db:  # along another input
            return np.zeros((len(a), len(b)))
        return zonal_correlation(self.radial(spectrum), self.to_unit(a), self.to_unit(b))

    def radial(self, spectrum: Spectrum) -> Callable[[Array], Numeric]:
        return by_chord(lambda values: spectrum(values / self.radius**2), self.is_truncated)


def _degrees(count: int) -> Array:
    return np.sqrt(np.arange(count)).astype(int)
