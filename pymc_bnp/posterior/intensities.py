"""What the draws of a `PointProcess` say about its intensity."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.cells import BoxCells
from pymc_bnp.domains.frames import column_names, name_row
from pymc_bnp.domains.polygons import Region
from pymc_bnp.domains.predictors import DerivedColumn
from pymc_bnp.inference.tempering import RHO
from pymc_bnp.models.point_process.partition import MAX_CELLS
from pymc_bnp.posterior.cell_rules import cell_rules, reaches_beyond
from pymc_bnp.posterior.functions import HELD_VALUES, FunctionPosterior, is_derivative, transformed
from pymc_bnp.posterior.sections import Section
from pymc_bnp.solvers.base import Target

_CHECKED_DRAWS, _LINE_POINTS = 16, 4_000
_GAUSS_POINTS = 0.5 + np.array([-1, 1]) / np.sqrt(12)
_QUADRATURE_SDS = 1.0  # of the expected number of events


class IntensityPosterior(FunctionPosterior):
    """Its rows are cells, and its values are the log intensity, which users see exponentiated."""

    other_terms = ("mean",)
    has_rug = True

    def on_own_scale(self, transform: Callable | None) -> Callable:
        return lambda logs: transformed(xr.DataArray(np.exp(logs)), transform).to_numpy()

    def predict_rows(self, points: Array, *arguments: Any, **options: Any) -> xr.DataArray:
        if is_derivative(options.get("derivative", 0)):
            raise ValueError(
                f"derivative= does not apply to the intensity {self.draws.name!r}. Take "
                "differences of its draws."
            )
        return super().predict_rows(points, *arguments, **options)

    def mean_and_sigma(
        self, target: Target, mean: Any, noise: Any, wants_mean: bool
    ) -> tuple[Numeric, Array | None]:
        super().mean_and_sigma(target, mean, noise, wants_mean)
        return self.draws.record.mean if wants_mean else 0.0, None

    def is_plotted_centred(self, section: Section, mean: Any) -> bool:
        has_level = section.terms.has_mean(section.labels)
        return not has_level and super().is_plotted_centred(section, mean)

    def whole_section(self, section: Section, given: Callable[[], Array | None]) -> Section:
        """It is a function of the coordinates. The given covariates overrule the cells'."""
        axes = self.draws.record.axes
        if len(self.draws.field.schema.columns) == len(axes):
            return replace(section, inputs=list(axes), weights=[])
        rows = given()

        def fill(points: Array) -> Array:
            found, covariates = self.rows_at(points[:, axes]), self.covariates_in(None)
            if rows is not None:
                nearest = KDTree(rows[:, axes]).query(points[:, axes])[1]
                found[:, covariates] = rows[nearest][:, covariates]
            return found

        others: Any = {"factors": [], "weights": [], "offsets": [], "derived": {}}
        return replace(section, inputs=list(axes), fill=fill, **others)

    def line_nodes(self, section: Section) -> Array | None:
        """The centres of an interval's cells follow any peak that a grid would miss."""
        nodes = self.draws.record.cells.nodes
        if nodes.shape[1] > 1 or section.manifold or section.inputs != self.draws.record.axes:
            return None
        return nodes[np.linspace(0, len(nodes) - 1, min(len(nodes), _LINE_POINTS)).astype(int)]

    # Places and their covariates

    def rows_at(self, places: Array) -> Array:
        """Return whole encoded rows at these coordinates, with the covariates of their cells."""
        record, columns = self.draws.record, self.draws.field.schema.columns
        rows = self.draws.inputs[record.cells.locate(places)]
        rows[:, record.axes] = places
        sources = {columns[axis].position: axis for axis in record.axes}
        for axis, column in enumerate(columns):
            if isinstance(column, DerivedColumn) and column.position in sources:
                rows[:, axis] = column.apply(rows[:, sources[column.position]])
        return rows

    def covariates_in(self, axes: list[int] | None) -> list[int]:
        """Return the covariates among some encoded columns, or among all."""
        columns, width = self.draws.field.schema.columns, self.draws.record.coordinates.width
        every = range(len(columns)) if axes is None else axes
        return [axis for axis in every if columns[axis].position >= width]

    def look_up(self, x: Any, axes: Any) -> tuple[Array, list[str]] | None:
        draws, schema = self.draws, self.draws.field.schema
        coordinates, needed = draws.record.coordinates, self.covariates_in(axes)
        if schema.width == coordinates.width:
            return None
        is_row = isinstance(x, pd.Series) and any(one.name in x.index for one in schema.columns)
        frame = (schema if is_row else coordinates).table(x, "x")
        names = column_names(frame) or []
        given = [axis for axis in needed if schema.columns[axis].name in names]
        has_places = all(one.name in names for one in coordinates.columns)
        if not (has_places or given) and frame.shape[1] == coordinates.width:
            # Unnamed values are those of the chosen terms' own input, if they have one.
            has_places = axes is None or len({schema.columns[i].position for i in axes}) > 1
        if not has_places:
            every = self.terms.axes(self.terms.labels)
            if axes is not None or given != needed or self.covariates_in(every) != every:
                return None
            rows = np.tile(draws.inputs[0], (len(frame), 1))
        else:
            places = coordinates.encode(frame)
            if given != needed:
                self._check_inside(frame, places, [i for i in needed if i not in given])
            rows = self.rows_at(places)
        if given:
            own, columns = schema.only(given).seeing(frame), list(schema.columns)
            rows[:, given] = own.encode(frame)
            for axis, column in zip(given, own.columns, strict=True):
                columns[axis] = column
            draws.field = draws.field.evolve(schema=schema.evolve(columns=columns))
        return rows, [] if has_places else [one.label for one in coordinates.columns]

    def _check_inside(self, frame: Any, places: Array, lacking: list[int]) -> None:
        if not (inside := self.draws.record.cells.contains(places)).all():
            names = [*dict.fromkeys(self.draws.field.schema.columns[i].name for i in lacking)]
            raise ValueError(
                f"x lies outside the domain in {name_row(frame.iloc[:, 0], np.argmin(inside))}, "
                f"where the covariates are unknown. Give x the columns {names}."
            )

    # The events

    @property
    def events(self) -> Array:
        """Their encoded coordinates."""
        record = self.draws.record
        stored = self.draws.constants[record.events]
        return stored if record.events_are_encoded else record.coordinates.encode(stored)

    @property
    def observed_inputs(self) -> Array:
        return self.rows_at(self.events)

    def observed_among(self, rows: Array) -> Array:
        return rows.repeat(self.draws.record.cells.count(self.events)[rows])

    def outline(self, place: list[int]) -> Region | None:
        record = self.draws.record
        is_mapped = isinstance(record.cells, BoxCells) and set(place) == set(record.axes)
        return record.cells.window.region if is_mapped else None

    # Integrals

    def integrals(
        self, weights: list, domain: Any, given: Any, options: dict[str, Any]
    ) -> xr.DataArray:
        """Sum over the cells, as the likelihood does. Only a forecast needs other nodes."""
        draws, record = self.draws, self.draws.record
        if given is not None or options.get("by") is not None:
            raise ValueError(
                "given= and by= do not apply to an intensity. Choose a part of its domain with "
                "domain= or a weight."
            )
        options = options | {"transform": self.on_own_scale(options.get("transform"))}
        if reaches_beyond(record.cells, record.coordinates, domain):
            if self.covariates_in(None):
                raise ValueError(
                    "domain reaches beyond the fitted one, where the covariates are unknown. Sum "
                    "bnp.predict over a grid that has them."
                )
            return self._forecast(weights, domain, options)
        rules = cell_rules(record.cells, record.coordinates, domain, weights)
        is_used = rules.any(axis=0) | (np.arange(rules.shape[1]) == 0)
        shares, nodes = (
            xr.DataArray(rules[:, is_used], dims=("entry", "point")),
            draws.inputs[is_used],
        )
        transform, options = self.integrand_options(options)

        def total(part: Any) -> xr.DataArray:
            found = IntensityPosterior(part).predict(nodes, **options)
            return transformed(found, transform).dot(shares)

        parts = draws.split(1 + draws.count * len(nodes) // HELD_VALUES)
        return xr.concat([*map(total, parts)], "draw")

    def _forecast(self, weights: list, domain: Any, options: dict[str, Any]) -> xr.DataArray:
        record = self.draws.record
        window, [column] = record.cells.window, record.coordinates.columns
        ends = column.decode(np.r_[window.low, window.high])
        given = np.array(domain, dtype=object).ravel()
        pair = [default if end is None else end for end, default in zip(given, ends, strict=True)]
        return super().integrals(weights, pair, None, options)

    def findings(self) -> Iterator[str]:
        """Yield one if the intensity between the nodes is not what the cells took it to be."""
        cells, few = self.draws.record.cells, IntensityPosterior(self.draws.thinned(_CHECKED_DRAWS))
        if not isinstance(cells, BoxCells):
            return

        def total(places: Array) -> Array:
            logs = few.predict_rows(self.rows_at(places), joint=False, random_seed=0).to_numpy()
            return np.exp(logs) @ cells.volumes

        fitted, name = total(cells.nodes), self.draws.name
        finer = np.mean([total(cells.at(fraction)) for fraction in _GAUSS_POINTS], axis=0)
        count, gap = np.median(fitted), np.median(finer - fitted)
        rho = np.ravel(self.draws.constants.get(name + RHO, 1.0))[0]
        if abs(gap) > _QUADRATURE_SDS * np.sqrt(count / rho):
            yield (
                f"The intensity of {name} varies within its {len(cells.volumes):,} cells. It adds "
                f"up to {count:,.0f} events at their centres, which the fit and bnp.integral use, "
                f"and to {count + gap:,.0f} between them, so bnp.predict may mislead. Pass "
                f"cells={min(4 * len(cells.volumes), MAX_CELLS)}."
            )
