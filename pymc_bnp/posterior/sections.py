"""Some terms as a function of their own inputs, with a copy for each group."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.frames import as_frame, as_pandas, column_names
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.manifold import Space
from pymc_bnp.domains.predictors import DerivedColumn
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifolds import manifold_of
from pymc_bnp.posterior.terms import MEAN, FormulaTerms, Terms
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import Composite
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.parametric import VALUE, Parametric
from pymc_bnp.processes.varying import Varying

INPUT, SLOPE, WEIGHT, LABEL = "input", "slope", "weight", "label"
type Roles = list[tuple[int, str]]  # each encoded column that a term reads, and as what


class Group(NamedTuple):
    """One combination of labels: the user's, as one or as text; the encoded ones; its rows."""

    label: Any
    codes: Array
    rows: Array

    @property
    def name(self) -> str | None:
        """The label as text, unless the function has no groups."""
        return None if self.label is None else str(self.label)


class HeldInputs(NamedTuple):
    """Encoded columns that are held fixed, and their values, with a row for each case."""

    axes: list[int]
    rows: Array


@dataclass(frozen=True)
class Section:
    """The terms with these `labels`, or all of them, along the encoded columns `inputs`.

    The `factors` hold labels. A varying coefficient is shown with its `weights` at 1, and `offsets`
    that were not asked for are at 0. Each of the `derived` columns is computed from an input.
    """

    terms: Terms
    labels: list[str] | None
    inputs: list[int]
    factors: list[int]
    weights: list[int]
    offsets: list[int]
    derived: dict[int, int]
    is_parametric: bool  # whether it has only slopes and factors
    fill: Callable[[Array], Array] | None = None  # sets the columns that the inputs determine

    @classmethod
    def of(cls, terms: Terms, labels: list[str] | None, with_offsets: bool = False) -> Section:
        """Read the roles of the columns. `with_offsets` counts the offsets as inputs."""
        schema, parts = terms.draws.field.schema, [*_parts(terms, labels)]
        known = terms.formula.offsets if isinstance(terms, FormulaTerms) else {}
        offsets = [axis for label, axis in known.items() if labels is None or label in labels]
        parts += [[(axis, INPUT)] for axis in offsets if with_offsets]

        def read_as(*roles: str) -> list[int]:
            return [*dict.fromkeys(axis for part in parts for axis, role in part if role in roles)]

        weights = [
            axis
            for axis in read_as(WEIGHT)
            if axis not in read_as(INPUT)
            and all((axis, WEIGHT) in part or (axis, SLOPE) in part for part in parts)
        ]
        numbers = [axis for axis in read_as(INPUT, SLOPE, WEIGHT) if axis not in weights]
        plain = {schema.columns[i].position: i for i in numbers if not schema.columns[i].variant}
        derived = {
            axis: plain[column.position]
            for axis, column in enumerate(schema.columns)
            if isinstance(column, DerivedColumn) and column.position in plain
            if axis in numbers + offsets
        }
        inputs = [axis for axis in numbers if axis not in derived]
        factors = {*read_as(LABEL), *[-1] * isinstance(schema, GroupedSchema)}
        return cls(
            terms,
            labels,
            inputs if isinstance(terms, FormulaTerms) else sorted(inputs),
            sorted(factors),
            weights,
            [axis for axis in offsets if axis not in numbers + weights and axis not in derived],
            derived,
            labels is not None and not (terms.positions(labels) or terms.has_mean(labels)),
        )

    @property
    def draws(self) -> Draws:
        """Those of the piece."""
        return self.terms.draws

    @property
    def positions(self) -> list[int] | None:
        """Where its terms stand among the process's, a formula's model matrix aside."""
        if self.labels is None and not isinstance(self.terms, FormulaTerms):
            return None
        return self.terms.positions(self.labels or self.terms.labels)

    @property
    def manifold(self) -> Space | None:
        """The manifold that all its inputs lie on, if there is one."""
        space = manifold_of(self.draws, self.positions, self.inputs)
        if self.fill and space and space.is_flat:  # what is filled in need not repeat
            return None
        matrix = self.terms.matrix if isinstance(self.terms, FormulaTerms) else None
        slopes = matrix.axes_of(self.labels or matrix.labels) if matrix else []
        if space is None or set(space.axes) != set(self.inputs) or set(slopes) & set(self.inputs):
            return None
        return space

    def name_of(self, axis: int) -> str:
        """Return what the user calls an encoded column."""
        schema = self.draws.field.schema
        is_last = axis == -1 and isinstance(schema, GroupedSchema)
        return schema.dim if is_last else schema.columns[axis].label  # type: ignore[attr-defined]

    def points(self, nodes: Array, group: Group | None = None) -> Array:
        """Return whole encoded rows, from values of the `inputs`."""
        columns = self.draws.field.schema.columns
        points = np.tile(self.draws.inputs[0], (len(nodes), 1))
        points[:, self.inputs], points[:, self.weights], points[:, self.offsets] = nodes, 1, 0
        if group:
            points[:, self.factors] = group.codes
        for axis, source in self.derived.items():
            points[:, axis] = columns[axis].apply(points[:, source])  # type: ignore[attr-defined]
        return self.fill(points) if self.fill else points

    def holding(self, given: Any) -> tuple[Section, HeldInputs]:
        """Return it without the columns that `given` names, and their values there."""
        frame, schema = as_frame(given, "given"), self.draws.field.schema
        keys = [column.name or f"x{column.position}" for column in schema.columns]
        names = column_names(frame) or []
        if not names or set(names) - set(keys):
            raise ValueError(
                "given= needs a conditional density, or else the names and values of inputs to "
                f"hold fixed, as in {{{keys[-1]!r}: ...}}. Those of {self.draws.name!r} are "
                f"{[*dict.fromkeys(keys)]}. by= chooses among groups."
            )
        axes = [axis for axis, key in enumerate(keys) if key in names]
        values = {axis: frame.iloc[:, names.index(keys[axis])] for axis in axes}
        rows = np.transpose([self._learn(i, own).encode(own, "given") for i, own in values.items()])
        inputs, factors = ([i for i in own if i not in axes] for own in (self.inputs, self.factors))
        derived = {axis: source for axis, source in self.derived.items() if axis not in axes}
        section = replace(self, inputs=inputs, factors=factors, derived=derived)
        return section, HeldInputs(axes, rows)

    def orders(self, derivative: Any) -> Any:
        """Return `predict`'s argument: a lone order is along the one input that is not held."""
        if np.isscalar(derivative) and len(self.inputs) == 1 and self.weights + self.offsets:
            return {self.name_of(self.inputs[0]): derivative}
        return derivative

    @property
    def naming_factors(self) -> list[int]:
        """The factor that determines the others, as a subject does its treatment, or else all."""
        codes = self.draws.inputs[:, self.factors]
        count = len(distinct_rows(codes)[0]) if self.factors else 0
        pairs = zip(self.factors, codes.T, strict=True)
        return [axis for axis, own in pairs if len(np.unique(own)) == count][:1] or self.factors

    @property
    def grouping(self) -> str:
        """The names of those."""
        return ", ".join(map(self.name_of, self.naming_factors))

    def groups(self, by: Any = None, among: Array | None = None) -> list[Group]:
        """Return the groups in the fitted rows or `among` others, or those that `by` names.

        The draws learn any new labels.
        """
        inputs = self.draws.inputs if among is None else among
        if not self.factors:
            if by is not None:
                raise ValueError(f"by= needs a model with by=, and {self.title!r} has none.")
            return [Group(None, np.zeros(0), np.arange(len(inputs)))]
        fitted, index = distinct_rows(inputs[:, self.factors])
        rows = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
        rows_of = dict(zip(map(tuple, fitted), rows, strict=True))
        wanted = self._read(by)
        if len(wanted) == len(self.factors):
            chosen = [*product(*(wanted[axis] for axis in self.factors))]
        else:
            is_kept = np.ones(len(fitted), bool)
            for axis, own in wanted.items():
                is_kept &= np.isin(fitted[:, self.factors.index(axis)], [*own])
            chosen = [*map(tuple, fitted[is_kept])]
        if not chosen:
            raise ValueError(
                f"by={by!r} names no fitted group. For a new one, give a dictionary with a label "
                f"for each of {[self.name_of(axis) for axis in self.factors]}."
            )
        naming = self.naming_factors
        if len({tuple(one[self.factors.index(i)] for i in naming) for one in chosen}) < len(chosen):
            naming = self.factors
        names = {axis: wanted.get(axis) or self._labels(axis, inputs[:, axis]) for axis in naming}

        def label(codes: tuple) -> Any:
            pairs = zip(self.factors, codes, strict=True)
            own = [names[axis][code] for axis, code in pairs if axis in names]
            return own[0] if len(own) == 1 else ", ".join(map(str, own))

        return [Group(label(one), np.array(one), rows_of.get(one, index[:0])) for one in chosen]

    @property
    def title(self) -> str:
        """The piece's name, and the chosen labels."""
        name = self.draws.name
        return name if self.labels is None else f"{name}: {' + '.join(self.labels)}"

    def _is_numeric(self, axis: int) -> bool:
        """A map's time is a factor whose codes are its own values."""
        return axis >= 0 and self.draws.field.schema.columns[axis].kind not in ("text", "labels")

    def _labels(self, axis: int, codes: Array) -> dict[float, Any]:
        codes = np.unique(codes)
        if not self._is_numeric(axis):
            levels = self._levels(axis)
            return {code: levels[int(code)] for code in codes}
        values = pd.Index(self.draws.field.schema.columns[axis].decode(codes))
        texts = (
            [f"{one:.10g}" for one in values] if values.dtype.kind == "f" else values.astype(str)
        )
        return dict(zip(codes, texts, strict=True))

    def _levels(self, axis: int) -> Sequence[Any]:
        schema = self.draws.field.schema
        if axis == -1 and isinstance(schema, GroupedSchema):
            return schema.groups.tolist()
        column = schema.columns[axis]
        return pd.Index(column.decode(np.asarray(column.codes))).tolist()

    def _read(self, by: Any) -> dict[int, dict[float, Any]]:
        """Return, for each column that `by` restricts, its labels by their codes."""
        if by is None:
            return {}
        axes = {self.name_of(axis): axis for axis in self.factors}
        if not isinstance(by, Mapping) and len(naming := self.naming_factors) == 1:
            by = {self.name_of(naming[0]): by}
        if not isinstance(by, Mapping) or not set(by) <= set(axes):
            raise ValueError(f"by must be a dictionary of labels, with keys among {[*axes]}.")
        return {axes[name]: self.codes(axes[name], labels) for name, labels in by.items()}

    def codes(self, axis: int, labels: Any) -> dict[float, Any]:
        """Return one or more of a factor's labels, by their codes."""
        labels = [labels] if np.ndim(labels := as_pandas(labels)) == 0 else list(labels)
        field, name = self.draws.field, self.name_of(axis)
        if name in labels and (self._is_numeric(axis) or name not in self._levels(axis)):
            raise ValueError(f"by={name!r} names the column of groups. Give a label.")
        if axis == -1 and isinstance(field.schema, GroupedSchema):
            codes, found = field.schema.number(labels, len(labels))
            return dict(zip(codes, found, strict=True))
        codes = self._learn(axis, pd.Series(labels)).encode(labels, "by")
        names = self._labels(axis, codes)
        return {code: names[code] for code in codes}

    def _learn(self, axis: int, labels: pd.Series) -> Column:
        """Teach the draws any new groups in a column, and return it."""
        field = self.draws.field
        columns = list(field.schema.columns)
        columns[axis] = columns[axis].seeing(labels)
        self.draws.field = field.evolve(schema=field.schema.evolve(columns=columns))
        return columns[axis]


def roles_in(term: Process) -> Roles:
    """Return the encoded columns that a placed term reads, and how."""
    if isinstance(term, Parametric):
        return [pair for readings in term.readings for pair in _roles_of_column(term, readings)]
    if not isinstance(term, Composite):
        return [(axis, INPUT) for axis in term.input_axes]
    found = [pair for part in term.parts.values() for pair in roles_in(part)]
    if isinstance(term, Grouped):
        found.append((term.by, LABEL))
    if isinstance(term, Varying):
        found.append((term.weight, WEIGHT))
    return found


def _roles_of_column(matrix: Parametric, readings: Array) -> Roles:
    pairs = zip(matrix.domain.axes, readings, strict=True)
    return [(axis, SLOPE if one == VALUE else LABEL) for axis, one in pairs if one >= VALUE]


def _parts(terms: Terms, labels: Sequence[str] | None) -> Iterator[Roles]:
    """Yield the roles in each chosen summand, of which a model matrix has one for each column."""
    every = terms.draws.field.process.terms
    matrix = terms.matrix if isinstance(terms, FormulaTerms) else None
    chosen = every if labels is None else [every[i] for i in terms.positions(labels)]
    yield from (roles_in(term) for term in chosen if term is not matrix)
    for label, readings in zip(matrix.labels, matrix.readings, strict=True) if matrix else ():
        if labels is None or label in labels:
            yield _roles_of_column(matrix, readings)  # type: ignore[arg-type]
    if MEAN in terms.others and terms.has_mean(labels):
        yield []
