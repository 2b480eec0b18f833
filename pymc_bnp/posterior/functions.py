"""What the draws of a piece say about its function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pymc_bnp.common.arrays import Array, Numeric, Seed
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.polygons import Region, geo_interface
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.integrals import choose_rules
from pymc_bnp.posterior.manifolds import curved_manifold
from pymc_bnp.posterior.sections import Group, HeldInputs, Section
from pymc_bnp.posterior.terms import FormulaTerms, Labels, Terms, terms_of
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.base import Orders
from pymc_bnp.solvers.base import Target

_CENTRING_INPUTS = 2_000
_PROBED_DRAWS = 16
HELD_VALUES = 20_000_000  # of paths at once, for an integral
_GIVEN = "row of given"


def is_derivative(derivative: Any) -> bool:
    """Return whether a value of `derivative=` asks for one."""
    return bool(np.any([*derivative.values()] if isinstance(derivative, dict) else derivative))


@dataclass(frozen=True)
class FunctionPosterior:
    """The posterior of a `Latent`'s f. Other kinds of piece override what differs for them."""

    draws: Draws

    other_terms: ClassVar[tuple[str, ...]] = ()  # what `term=` takes beside the process's labels
    has_rug: ClassVar[bool] = False  # whether `plot_function` marks the `observed_inputs`

    def predict(self, points: Array, *, by: Any = None, **options: Any) -> xr.DataArray:
        """Return `predict`'s result at encoded inputs, which have no column of groups."""
        schema = self.draws.field.schema
        if not isinstance(schema, GroupedSchema):
            if by is not None:
                raise ValueError(f"by= needs a model with by=, and {self.draws.name!r} has none.")
            return self.predict_rows(points, **options)
        if by is not None:
            groups, labels = schema.number(by, len(points))
            found = self.predict_rows(np.column_stack([points, groups]), **options)
            return found.assign_coords({schema.dim: ("point", labels.to_numpy())})
        count = len(schema.labels)
        every = np.column_stack([np.tile(points, (count, 1)), np.arange(count).repeat(len(points))])
        for name in ("mean", "noise"):
            if np.ndim(as_pandas(options.get(name, 0))):
                raise ValueError(f"{name}= gives a value for each point, so by= must label them.")
        whole, parts = self.predict_rows(every, **options), np.split(np.arange(len(every)), count)
        stacked = xr.concat([whole.isel(point=part) for part in parts], schema.dim)
        stacked = stacked.assign_coords({schema.dim: schema.groups.to_numpy()})
        return stacked.transpose("chain", "draw", schema.dim, "point", ...)

    def predict_rows(
        self,
        points: Array,
        noise: Any = False,
        derivative: Any = 0,
        joint: bool = True,
        center: bool = False,
        term: Any = None,
        mean: Any = None,
        random_seed: Seed = None,
        shares_noise: bool = False,
    ) -> xr.DataArray:
        """Return it at whole encoded rows, whose groups are numbered.

        With `shares_noise`, a draw has one stratified noise value for all points. That keeps each
        point's distribution, and its summaries then vary smoothly from point to point.
        """
        labels = self.terms.read(term)
        target = Target(points, self._orders(derivative, labels), joint, self.chosen_terms(labels))
        wants_mean = not center and self.terms.has_mean(labels)
        offset, sigma = self.mean_and_sigma(target, mean, noise, wants_mean)
        rng = np.random.default_rng(random_seed)
        values = self._of_terms(labels, target, center, None if random_seed is None else rng)
        values += offset
        if sigma is not None and shares_noise:
            values += sigma * ndtri((rng.permutation(len(values)) + 0.5) / len(values))[:, None]
        elif sigma is not None:
            values += sigma * rng.standard_normal(values.shape)
        return self.draws.label(values, points).assign_attrs(joint=int(joint))

    @property
    def terms(self) -> Terms:
        """What `term=` chooses among."""
        return terms_of(self.draws, self.other_terms)

    def chosen_terms(self, term: Labels) -> list[int] | None:
        """Return where the labelled terms stand among the process's."""
        labels = self.terms.read(term)
        return None if labels is None else self.terms.positions(labels)

    def _orders(self, derivative: Any, labels: list[str] | None) -> Orders:
        """A lone order is along the one input that the chosen terms have."""
        schema = self.draws.field.schema
        if labels is None or not np.isscalar(derivative):
            return schema.orders(derivative)
        axes = [axis for axis in self.terms.axes(labels) if axis >= 0] or range(len(schema.columns))
        own = dict(zip(axes, schema.only(axes).orders(derivative) or (), strict=False))
        return tuple(own.get(axis, 0) for axis in range(len(schema.columns))) if own else None

    def _of_terms(
        self,
        labels: list[str] | None,
        target: Target,
        center: bool,
        rng: np.random.Generator | None,
    ) -> Array:
        if not isinstance(terms := self.terms, FormulaTerms):
            return self.values(target, center, rng)
        values = terms.values(labels, target, rng)
        if center and not target.derivative:
            typical = Target(self.draws.typical_inputs(_CENTRING_INPUTS))
            values -= terms.values(labels, typical, rng).mean(axis=1, keepdims=True)
        return values

    def mean_and_sigma(
        self, target: Target, mean: Any, noise: Any, wants_mean: bool
    ) -> tuple[Numeric, Array | None]:
        """Return what to add to the paths, and the sd of any noise, from `predict`'s arguments."""
        if noise is not False or mean is not None:
            raise ValueError(
                f"noise= and mean= need a Regression, and {self.draws.name!r} is not one."
            )
        return 0.0, None

    def values(
        self, target: Target, center: bool = False, rng: np.random.Generator | None = None
    ) -> Array:
        """Return the function, with a row for each draw."""
        draws, points, orders, terms = self.draws, target.points, target.derivative, target.terms
        if terms == []:
            return np.zeros((draws.count, len(points)))
        if not center or orders:
            return draws.paths(points, orders, target.joint, rng, terms)
        if terms:
            # The draws may fix only the total, so a term and its average must come from one path.
            both = np.concatenate([points, draws.typical_inputs(_CENTRING_INPUTS // 4)])
            values, typical = np.split(draws.paths(both, None, True, rng, terms), [len(points)], 1)
        else:
            values = draws.paths(points, None, target.joint, rng)
            typical = draws.paths(draws.typical_inputs(_CENTRING_INPUTS))
        values -= typical.mean(axis=1, keepdims=True)
        return values

    def integrals(
        self, weights: list, domain: Any, given: Any, options: dict[str, Any]
    ) -> xr.DataArray:
        """Return `integral`'s results, with an `entry` for each weight."""
        draws = self.draws
        is_named = options.get("term") is not None
        transform, options = self.integrand_options(options)
        axes, space = list(range(len(draws.field.schema.columns))), curved_manifold(draws)
        predict: Callable[..., xr.DataArray] = type(self).predict
        geometry, held, copies = geo_interface(domain), None, 1
        has_factors = set(Section.of(self.terms, None).factors) - {-1}
        if formula_of(draws.field.process) or has_factors or geometry or given is not None:
            section = Section.of(self.terms, options["term"], with_offsets=is_named)
            if given is not None:
                section, held = section.holding(given)
            if not section.inputs:
                raise ValueError(f"{section.title!r} has no numeric input to integrate over.")
            axes, space = sorted(section.inputs), section.manifold
            section = replace(section, inputs=axes)
            options["derivative"] = section.orders(options.get("derivative", 0))
            groups = section.groups(options.pop("by", None))
            predict = partial(_for_each_group, section, groups, held)
            copies = len(groups) * (1 if held is None else len(held.rows))
        elif isinstance(schema := draws.field.schema, GroupedSchema) and options.get("by") is None:
            copies = len(schema.labels)

        def at(own: Draws, nodes: Array, **changes: Any) -> xr.DataArray:
            return transformed(predict(type(self)(own), nodes, **options | changes), transform)

        probed: Any = {} if options.get("mean") is None else {"mean": 0.0}
        probe = partial(at, draws.thinned(_PROBED_DRAWS), **probed)
        nodes, rules = choose_rules(draws, axes, space, domain, weights, probe, copies)
        shares = xr.DataArray(rules, dims=("entry", "point"))
        parts = draws.split(1 + draws.count * len(nodes) * copies // HELD_VALUES)
        found = xr.concat([at(part, nodes).dot(shares) for part in parts], "draw")
        if held is None:
            return found
        coords = draws.field.schema.only(held.axes).coordinates(held.rows)
        return found.rename({_GIVEN: "point"}).assign_coords(coords)

    def integrand_options(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the transform among `integral`'s options, and the rest as `predict` takes them."""
        if options.get("noise", False) is not False or not options.get("joint", True):
            raise ValueError("An integral is of whole paths without noise: drop noise= and joint=.")
        options = dict(options)
        options["term"] = self.terms.read(options.get("term"), options.pop("exclude", None))
        if options.get("random_seed") is not None:  # so that no two parts share a stream
            options["random_seed"] = np.random.default_rng(options["random_seed"])
        return options.pop("transform", None), options

    def on_own_scale(self, transform: Callable | None) -> Callable | None:
        """Return what turns the values of `predict_rows` into those that the user asked for."""
        return transform

    def look_up(self, x: Any, axes: Any) -> tuple[Array, list[str]] | None:
        """Return encoded rows and any coordinates left unread, if the draws can complete x."""
        return None

    def information(self) -> Numeric:
        """Return the data's total precision on f, as a number or a column of draws, or else 0."""
        report = self.draws.report
        return np.max(report.information) if report else 0.0

    def findings(self) -> Iterator[str]:
        """Yield what `diagnose` checks for this kind of piece alone."""
        yield from ()

    @staticmethod
    def tempered_terms(
        terms: xr.DataArray, rho: float, open_draws: Callable[[], Draws]
    ) -> xr.DataArray:
        """Return what each row adds to the tempered log posterior, given its log-likelihood.

        The draws are opened only if they are needed, since that may take the model.
        """
        return rho * terms

    def is_plotted_centred(self, section: Section, mean: Any) -> bool:
        """Return whether these terms are known only up to a constant, or are a slope."""
        if isinstance(section.terms, FormulaTerms):
            return section.is_parametric and bool(section.inputs)
        return not section.weights and section.factors in ([], [-1])

    def whole_section(self, section: Section, given: Callable[[], Array | None]) -> Section:
        """Return what a plot of all the terms runs over. `given` reads any rows of the user's."""
        return section

    def line_nodes(self, section: Section) -> Array | None:
        """Return where a curve is drawn, if not on an even grid."""
        return None

    @property
    def fitted_inputs(self) -> Array:
        """Every encoded row of the fitted x."""
        return self.draws.inputs

    @property
    def observed_inputs(self) -> Array:
        """The encoded inputs at which something was observed."""
        return self.draws.inputs

    def observed_among(self, rows: Array) -> Array:
        """Return each of these fitted rows once for each observation that it has."""
        return rows[rows < len(self.observed_inputs)]

    def outline(self, place: list[int]) -> Region | None:
        """Return the polygon that a map of these encoded columns covers, if the piece has one."""
        return None

    @property
    def response(self) -> Array | None:
        """The observations there, if they are in the units of the function."""
        return None


class SequencePosterior(FunctionPosterior):
    """A `SequenceModel` observes coefficients of f, the constant's among them, and no value."""

    def is_plotted_centred(self, section: Section, mean: Any) -> bool:
        return False

    @property
    def observed_inputs(self) -> Array:
        return self.draws.inputs[:0]


def _for_each_group(
    section: Section,
    groups: list[Group],
    held: HeldInputs | None,
    posterior: FunctionPosterior,
    nodes: Array,
    **options: Any,
) -> xr.DataArray:
    """Predict a section at values of its inputs, with dimensions for any groups and held rows."""
    points = np.array([section.points(nodes, group) for group in groups])[:, None]
    if held:
        points = points.repeat(len(held.rows), axis=1)
        points[..., held.axes] = held.rows[:, None]
    found = posterior.predict_rows(points.reshape(-1, points.shape[-1]), **options)
    dim, outputs = section.grouping or "group", found.dims[3:]
    coords = posterior.draws.coords | {dim: [group.label for group in groups]}
    coords |= {str(one): found[one].to_numpy() for one in outputs}
    values = found.to_numpy().reshape(*found.shape[:2], *points.shape[:3], *found.shape[3:])
    unused = [dim] * (not section.factors) + [_GIVEN] * (not held)
    whole = xr.DataArray(values, coords, ("chain", "draw", dim, _GIVEN, "point", *outputs))
    return whole.squeeze(unused, drop=True)


def transformed(values: xr.DataArray, transform: Callable[[Array], Array] | None) -> xr.DataArray:
    """Apply a user's function of arrays to the values, if there is one."""
    if transform is None:
        return values
    found = transform(values.to_numpy()) if callable(transform) else None
    if not isinstance(found, np.ndarray) or found.shape != values.shape:
        raise ValueError(
            "transform must be a function from a NumPy array to one of the same shape, such as "
            f"np.exp or scipy.special.expit; got {transform!r}."
        )
    if "output" in values.dims:  # a softmax over every axis would give wrong shares of this shape
        alone, first = transform(values.to_numpy()[:1, :1]), found[:1, :1]
        if np.shape(alone) == first.shape and not np.allclose(alone, first, equal_nan=True):
            raise ValueError(
                "transform mixes different draws. The outputs are its last axis, so give it "
                "axis=-1, as in lambda f: scipy.special.softmax(f, axis=-1)."
            )
    return values.copy(data=found)
