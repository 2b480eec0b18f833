"""A function of place as maps, with one for each time or group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_number
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.coordinates import east_and_north, is_time
from pymc_bnp.domains.frames import column_names
from pymc_bnp.domains.graph import Nodes
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.polygons import Region, geo_interface
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.manifold_plots import SphereView, manifold_view
from pymc_bnp.posterior.manifolds import domains_of
from pymc_bnp.posterior.map_views import AreaView, globe_view, near_data, plane_view
from pymc_bnp.posterior.prediction import read_some_columns
from pymc_bnp.posterior.sections import Group, Section
from pymc_bnp.posterior.views import View, is_drawable, sample_rows

_MOST_MAPS = 24
FEW_TIMES, _CHOSEN_TIMES = 12, 6
_ROWS_PER_TIME = 5  # with fewer, a map shows the data of nearby times too


class MapAxes(NamedTuple):
    """The encoded columns of a map's place, of its time, and of any other numeric inputs."""

    place: list[int]
    time: list[int]
    covariates: list[int]


def map_axes(section: Section) -> MapAxes | None:
    """Return how a section is mapped, or `None` if its inputs hold no place."""
    if (place := _place_in(section)) is None:
        return None
    others = [axis for axis in section.inputs if axis not in place]
    time = [axis for axis in others if _is_time(section, place, axis)][:1]
    return MapAxes(place, time, [axis for axis in others if axis not in time])


def _place_in(section: Section) -> list[int] | None:
    inputs, columns = section.inputs, section.draws.field.schema.columns
    if (space := section.manifold) and not isinstance(space, Ring):
        return inputs
    own = [one for one in domains_of(section.draws, section.positions) if {*one.axes} <= {*inputs}]
    curved = {(*one.manifold.axes,) for one in own if one.manifold and not one.manifold.is_flat}
    if len(curved) == 1 and replace(section, inputs=(place := [*curved.pop()])).manifold:
        return place
    timeless = [axis for axis in inputs if not is_time(columns[axis])]
    named = [inputs[i] for i in east_and_north([columns[axis] for axis in inputs]) or ()]
    pairs = {(*sorted(one.axes),) for one in own if len({*one.axes} & {*timeless}) == one.ndim == 2}
    for place in (inputs, named, [*pairs.pop()] if len(pairs) == 1 else [], timeless):
        if len(place) == 2 and is_drawable(section.draws, place):
            return place
    return None


def _is_time(section: Section, place: list[int], axis: int) -> bool:
    """Any input counts if the field changes along it, in a product or in a few steps."""
    draws = section.draws
    if len(place) == 1 and _is_fixed_by(draws.inputs, place, axis):  # a property of each area
        return False
    if is_time(draws.field.schema.columns[axis]):
        return True
    is_few = len(np.unique(draws.inputs[:, axis])) <= FEW_TIMES
    terms = draws.field.process.terms
    return any(
        [*domain.axes] == [axis] or (axis in domain.axes and is_few)
        for i in section.positions or range(len(terms))
        if {*place} <= {*terms[i].input_axes}
        for domain in domains_of(draws, [i])
    )


def _is_fixed_by(rows: Array, place: list[int], axis: int) -> bool:
    """Return whether a column has one value at each place."""
    return len(distinct_rows(rows[:, [*place, axis]])[0]) == len(distinct_rows(rows[:, place])[0])


@dataclass(frozen=True)
class Maps:
    """For each of the `groups`, the whole encoded rows to show and the observed ones."""

    view: View
    groups: list[Group]
    grouping: str
    points: list[Array]
    observed: list[Array]

    @classmethod
    def of(
        cls,
        section: Section,
        axes: MapAxes,
        x: Any = None,
        by: Any = None,
        polygons: Any = None,
        too_far: float | None = None,
        **by_row: Any,
    ) -> Maps:
        """Lay them out from the arguments of `plot_function`.

        The places and any covariates come from x, or else from a graph's fitted rows, or else from
        a grid. A factor with one level at each place is a covariate too.
        """
        draws, (place, time, covariates) = section.draws, axes
        placed = replace(section, inputs=place)
        is_graph, factors = isinstance(placed.manifold, Nodes), sorted(section.factors + time)
        if time and by is not None and not isinstance(by, Mapping):
            by = {section.name_of(time[0]): by}
        if x is not None:
            known = _factors_in(section, x, factors)
            rows = read_some_columns(draws, x, sorted(place + covariates + known), **by_row)[0]
            polygons = x if is_graph and polygons is None and geo_interface(x) else polygons
        elif is_graph:
            rows, known = draws.inputs, [axis for axis in section.factors if axis >= 0]
        elif covariates:
            raise ValueError(
                f"{section.title!r} has {len(section.inputs)} inputs, and a map needs "
                f"{[*map(section.name_of, covariates)]} at each place. Give x, a grid with those "
                "columns, or leave their terms out with term= or exclude=."
            )
        else:
            rows, known = draws.inputs, []
        if polygons is None and too_far is None:
            polygons = posterior_of(draws).outline(place)
        view, grid = _view(placed, None if x is None else rows, polygons, too_far)

        chosen = [*map(str, by)] if isinstance(by, Mapping) else None
        carried = [
            axis
            for axis in known
            if by is None or (chosen is not None and section.name_of(axis) not in chosen)
            if _is_fixed_by(rows, place, axis)
        ]
        inputs = [*place, *covariates, *carried]
        factors = [axis for axis in factors if axis not in carried]
        section = replace(section, inputs=inputs, factors=factors)
        time = [axis for axis in time if axis in factors]
        varying = [*covariates, *(known if x is not None else [])]
        if all(_is_fixed_by(rows, place, axis) for axis in varying):
            nodes = rows[:, inputs]
            if x is None:
                nodes = distinct_rows(nodes)[0] if covariates or carried else grid[:, place]
            groups = section.groups(by, _combinations(section, time, by))
            each = [nodes] * len(groups)
        else:
            if x is not None and len(known) < len(factors) + len(carried):
                rows = read_some_columns(draws, x, sorted(inputs + factors), **by_row)[0]
            groups = section.groups(by, rows)
            each = [_one_for_each_place(section, place, rows[group.rows]) for group in groups]
        if len(groups) > _MOST_MAPS:
            raise ValueError(
                f"{section.title!r} has a map for each of {len(groups):,} levels of "
                f"{section.grouping}. Give by= at most {_MOST_MAPS}, such as "
                f"{[group.name for group in groups[:3]]}, or leave their term out with exclude=."
            )
        points = [section.points(own, group) for own, group in zip(each, groups, strict=True)]
        observed = [_observed(section, time, group) for group in groups]
        return cls(view, groups, section.grouping, points, observed)


def _factors_in(section: Section, x: Any, factors: list[int]) -> list[int]:
    """Return those that x has a column for. A piece's own `by=` is not among its columns."""
    schema = section.draws.field.schema
    frame = getattr(schema, "ungrouped", schema).table(x, "x")
    names, is_whole = column_names(frame), frame.shape[1] >= schema.width
    own = [axis for axis in factors if axis >= 0]
    return [axis for axis in own if (schema.columns[axis].name in names if names else is_whole)]


def _view(
    placed: Section, rows: Array | None, polygons: Any, too_far: float | None
) -> tuple[View, Array]:
    """Return the view of a section's place, and the rows to show unless the user gave some."""
    draws, space = placed.draws, placed.manifold
    if too_far is not None:
        too_far = np.inf if too_far == np.inf else read_number("too_far", too_far)
        if polygons is not None:
            raise ValueError("polygons= says what the map covers, so drop too_far=.")
    if isinstance(space, Nodes) and polygons is not None:
        areas = AreaView.over(draws, space.axes[0], polygons)
        return areas, areas.grid
    flat = None if space else plane_view(draws, placed.inputs)
    if flat := globe_view(draws, space) if isinstance(space, Globe) else flat:
        region = None if polygons is None else Region.read(polygons, "polygons")
        flat = flat.framed(None if rows is None else rows[:, flat.axes], region, too_far)
        return flat, flat.grid
    if polygons is not None:
        raise ValueError("polygons= needs a Graph, a plane, or data in a part of the sphere.")
    view = manifold_view(draws, placed.positions, None, space=space)
    assert view
    return view, near_data(view, too_far) if isinstance(view, SphereView) else view.grid


def _combinations(section: Section, time: list[int], by: Any) -> Array:
    """Return rows with each fitted group at each time that is asked for, or else at a few."""
    inputs, columns = section.draws.inputs, section.draws.field.schema.columns
    labels = [axis for axis in section.factors if axis not in time]
    if not time or any(columns[i].position == columns[time[0]].position for i in labels if i >= 0):
        return inputs
    [axis], name = time, section.name_of(time[0])
    if by is not None and name in by:
        times = np.array([*section.codes(axis, by[name])])
    elif len(times := np.unique(inputs[:, axis])) > FEW_TIMES:
        targets = np.linspace(times[0], times[-1], _CHOSEN_TIMES)
        times = np.unique(times[np.abs(times[:, None] - targets).argmin(axis=0)])
    firsts = np.unique(inputs[:, labels], axis=0, return_index=True)[1] if labels else [0]
    rows = np.tile(inputs[firsts], (len(times), 1))
    rows[:, axis] = times.repeat(len(firsts))
    return rows


def _one_for_each_place(section: Section, place: list[int], rows: Array) -> Array:
    if not len(rows):
        raise ValueError("by= names a time or a group that has no rows. Give x with some.")
    for axis in (axis for axis in section.inputs if not _is_fixed_by(rows, place, axis)):
        raise ValueError(
            f"{section.name_of(axis)!r} has several values at one place, and a map shows one. Give "
            "x with a row for each place, or leave its term out with term= or exclude=."
        )
    return distinct_rows(rows[:, section.inputs])[0]


def _observed(section: Section, time: list[int], group: Group) -> Array:
    """Return as many of a group's observed rows as a map can show."""
    rows = posterior_of(section.draws).observed_inputs
    for axis, code in zip(section.factors, group.codes, strict=True):
        values = section.draws.inputs[:, axis]
        is_spread = axis in time and _ROWS_PER_TIME * len(np.unique(values)) > len(values)
        window = np.ptp(values) / (2 * _CHOSEN_TIMES) if is_spread else 0.0
        rows = rows[np.isclose(rows[:, axis], code, rtol=1e-12, atol=window)]
    return rows[sample_rows(len(rows))]
