"""An interval or a box, and its map to the unit cube."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.extent import occupied_share
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.inputs import Schema

if TYPE_CHECKING:
    from pymc_bnp.domains.manifold import Space

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Box(Storable):
    """Bounds on the columns `axes` of an encoded input."""

    axes: Sequence[int]
    low: Array
    span: Array
    # The share of each side that the inputs occupy. It sets priors, so the draws do not hold it.
    occupied: Array | float = field(default=1.0, kw_only=True, metadata={"saved": False})

    @classmethod
    def fit(
        cls,
        schema: Schema,
        points: Array,
        keys: Sequence[int | str] | None,
        bounds: Any = None,
        padding: float = 0.0,
        allow_constant: bool = False,
        allow_text: bool = False,
    ) -> Box:
        """Use the user's `bounds` as given, or else pad the range of `points` on each side."""
        if hasattr(bounds, "fit"):
            raise ValueError(
                f"This process needs domain=(low, high). On a {type(bounds).__name__}, use Heat, "
                "Matern, SqExp or Series."
            )
        axes = schema.locate(keys)
        columns = [schema.columns[axis] for axis in axes]
        for axis, column in zip(axes, columns, strict=True):
            if column.kind == "text" and not (allow_text and bounds is None):
                column.refuse_text(column.decode(points[:, axis]))
        occupied = occupied_share(points[:, axes])
        if bounds is not None:
            low, high = read_bounds(bounds, columns).T
            return cls(axes, low, high - low, occupied=occupied)
        low, span = points[:, axes].min(axis=0), np.ptp(points[:, axes], axis=0)
        if not (span.all() or allow_constant):
            raise ValueError(
                f"{columns[np.argmin(span)].describe()} takes a single value, so it has no range "
                "to scale by. Drop the column, or give domain=."
            )
        span = np.where(span > 0, span, 1.0)
        return cls(axes, low - padding * span, (1 + 2 * padding) * span, occupied=occupied)

    @property
    def ndim(self) -> int:
        """The number of sides."""
        return len(self.axes)

    def to_unit(self, points: Array) -> Array:
        """Return the box's own columns, scaled so that it becomes the unit cube."""
        return (points[:, self.axes] - self.low) / self.span

    def representatives(self, points: Array) -> Array:
        """Return the box's own columns, with inputs that are the same place made alike."""
        return points[:, self.axes]

    @property
    def dimension(self) -> int:
        """Of the set that the inputs fill, which the adaptive priors need."""
        return self.ndim

    @property
    def manifold(self) -> Space | None:
        """The manifold that the inputs are known to lie on, if any."""
        return None

    def plot_range(self, ends: Array) -> Array:
        """Return the lows and highs between which to plot, given those of the fitted inputs."""
        return ends

    def check(self, points: Array, derivative: Sequence[int] | None = None) -> None:
        """Refuse points, or a derivative, that mean nothing on this domain."""

    def split(self, derivative: Sequence[int]) -> tuple[Array, int]:
        """Return a derivative's orders along the box's axes, and its total order elsewhere."""
        orders = np.asarray(derivative)[list(self.axes)]
        return orders, int(np.sum(derivative) - orders.sum())

    def contains(self, points: Array, margin: float = 0.0) -> Array:
        """Return which rows lie in the box, widened by `margin` of its sides."""
        return (np.abs(self.to_unit(points) - 0.5) <= 0.5 + margin + _ROUNDING).all(axis=1)

    def grid_near(self, points: Array, counts: Array, margin: float, limit: int = 400) -> Array:
        """Return the nodes of a grid on the widened box that lie nearest to `points`."""
        axes = [np.linspace(-margin, 1 + margin, int(count)) for count in counts]
        unit = grid_of(axes)
        on_edge = self.to_unit(points).clip(-margin, 1 + margin)
        distances, _ = KDTree(on_edge * counts).query(unit * counts)
        unit = unit[np.sort(np.argsort(distances, kind="stable")[:limit])]
        grid = np.zeros((len(unit), points.shape[1]))
        grid[:, self.axes] = self.low + self.span * unit
        return grid


def read_bounds(domain: Any, columns: Sequence[Column], defaults: Array | None = None) -> Array:
    """Return a row (low, high) for each column. With `defaults`, it or an end may be `None`."""
    domain = (None, None) if domain is None else domain
    shape = np.array(domain, dtype=object).shape
    if shape not in ((2,), (len(columns), 2)):
        raise ValueError(
            f"domain must be (low, high), or one such pair for each of the {len(columns)} inputs."
        )
    bounds = np.full((len(columns), 2), np.nan) if defaults is None else defaults.astype(float)
    pairs = [domain] * len(columns) if len(shape) == 1 else domain
    for row, column, pair in zip(bounds, columns, pairs, strict=True):
        for side, end in enumerate(pair):
            is_default = end is None or (isinstance(end, float) and end == row[side])
            if defaults is None or not is_default:
                row[side] = column.encode([end], "domain")[0]
    if (bounds[:, 0] >= bounds[:, 1]).any():
        raise ValueError(f"domain must have low < high; got {domain}.")
    return bounds
