"""The sum that a formula stands for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.labels import match_label
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.hyperpriors.amplitude import Amplitude
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.centred import Centred
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.parametric import INTERCEPT, VALUE, Constant, Parametric
from pymc_bnp.processes.protocols import has_lean_basis
from pymc_bnp.processes.sum import Sum, without_intercept

LINEAR = "linear"
# The prior sd of an intercept, and of each standardised slope, in units of the function.
_WEAK_SCALES = {INTERCEPT: 8.0, LINEAR: 2.5}


@dataclass(frozen=True)
class Coding:
    """One variable in a slope or factor. With contrasts, the `reference` level has no column."""

    predictor: Predictor
    has_contrasts: bool = False
    reference: Any = None  # by default the first

    def readings(self, schema: Schema) -> list[tuple[int, int]]:
        """Return the axis, and how each of its columns reads that."""
        column = schema.columns[axis := self.predictor.axis(schema)]
        if self.predictor.role == "numbers":
            return [(axis, VALUE)]
        levels: Any = column.levels
        first = 0 if self.reference is None else match_label(levels, self.reference, column.label)
        return [
            (axis, code) for code in range(len(levels)) if code != first or not self.has_contrasts
        ]


@dataclass(frozen=True, eq=False, init=False)
class Additive(Sum):
    """`parts` go by keys that suit the names of variables, and `labels` has each one's text.

    All slopes and factors are the one part `LINEAR`. A smooth that is `Centred` has a mean of zero
    in the model. One in `centred_later` has no lean basis, so its mean is moved to the intercept
    only when it is reported.
    """

    order: Sequence[str] = ()  # every term's label, as the formula has them
    labels: dict[str, str] = field(default_factory=dict)
    offsets: dict[str, Any] = field(default_factory=dict)  # `Predictor`s, and once placed, axes
    centred_later: Sequence[str] = ()
    effects: Any = field(default=None, metadata={"saved": False})  # each label's `Coding`s
    derived: Sequence[Predictor] = field(default=(), metadata={"saved": False})  # in `active_dims`

    @classmethod
    def build(cls, order: Sequence[str], smooths: dict[str, Process], **fields: Any) -> Additive:
        """Return it from the processes by their labels, and its other fields."""
        parts: dict[str, Process] = {INTERCEPT: Constant()} if INTERCEPT in order else {}
        labels = {key: key for key in parts}
        for label, process in smooths.items():
            stem = re.sub(r"\W+", "_", short_label(label)).strip("_")
            numbered = (f"{stem}_{i}" for i in range(2, len(parts) + 3))
            key = next(one for one in (stem, *numbered) if one not in parts)
            parts[key], labels[key] = process, label
        own = {"parts": parts, "order": list(order), "labels": labels, "centred_later": []}
        return cls.restore({"domain": None, "active_dims": None} | own | fields)

    @property
    def has_intercept(self) -> bool:
        """Whether the formula has one, even if a `Regression` has put its own in that place."""
        return INTERCEPT in self.order

    def without_constant(self) -> Self:
        """Leave the intercept to a `Regression`."""
        return self.evolve(parts={key: one for key, one in self.parts.items() if key != INTERCEPT})

    @property
    def selections(self) -> list[Any]:
        derived = {one.text for one in self.derived}
        plain = [
            [key for key in keys if key not in derived] if isinstance(keys, list) else keys
            for keys in super().selections
        ]
        coded = [coding.predictor for codings in self.effects.values() for coding in codings]
        return [*plain, *self.derived, *coded, *self.offsets.values()]

    def place(self, schema: Schema, points: Array) -> Self:
        placed = super().place(schema, points).centring_later(lambda one: not _is_on_basis(one))
        parts = dict(placed.parts)
        columns = [
            (label, dict(readings))
            for label, codings in self.effects.items()
            for readings in product(*(coding.readings(schema) for coding in codings))
        ]
        if columns:
            columns = [(INTERCEPT, {})] * self.has_intercept + columns
            first = {key: parts.pop(key) for key in [INTERCEPT] if key in parts}
            parts = first | {LINEAR: Parametric.of(columns, points, None)} | parts
        offsets = {label: one.axis(schema) for label, one in self.offsets.items()}
        return placed.evolve(parts=parts, offsets=offsets)

    def centring_later(self, lacks_basis: Callable[[Process], bool]) -> Self:
        """Take the centring off the placed smooths that will have no basis."""
        parts, later = dict(self.parts), list(self.centred_later)
        for key, part in parts.items():
            if isinstance(part, Centred) and lacks_basis(part.inner):
                # A rough one has no cheap centring, so without an intercept it keeps its mean.
                parts[key] = part.inner if self.has_intercept or part.is_rough else part
                later += [key] * self.has_intercept
        return self.evolve(parts=parts, centred_later=later)

    def with_default_priors(self, amplitude: Numeric) -> Self:
        def weak(key: str, part: Any) -> Process:
            if key not in _WEAK_SCALES or part.scale is not None:
                return part
            scale = _WEAK_SCALES[key] * amplitude
            # Where the unit is found only from the finished model, the draws must hold the scale.
            # Its tail then also serves a likelihood in units of which the unit knows nothing.
            is_known = not isinstance(amplitude, Variable)
            return part.evolve(
                scale=scale if is_known else Amplitude.dist(scale / 4, 3 * scale / 4)
            )

        parts = {key: weak(key, part) for key, part in self.parts.items()}
        return self.evolve(parts=parts).each(lambda part: part.with_default_priors(amplitude))

    def label_of(self, key: str) -> str:
        return self.labels.get(key, key)

    @property
    def matrix(self) -> Parametric | None:
        """The slopes and factors, if there are any."""
        found = self.parts.get(LINEAR)
        return found if isinstance(found, Parametric) else None

    def offset(
        self, points: Array, labels: Sequence[str] | None = None, derivative: Orders = None
    ) -> Array:
        """Return the sum of the known terms, or of those with these labels."""
        axes = [axis for label, axis in self.offsets.items() if labels is None or label in labels]
        if derivative:
            points = np.ones_like(points) * derivative * (sum(derivative) == 1)
        return points[:, np.array(axes, int)].sum(axis=1)


def short_label(label: str) -> str:
    """Return a term's text without the arguments that only set its prior."""
    kept, depth, is_dropped = "", 0, False
    for token in re.findall(r"""`[^`]*`|'[^']*'|"[^"]*"|,\s*\w+\s*=|.""", label):
        if depth == 1 and token[0] in ",)":
            is_dropped = token[-1] == "=" and token.strip(", =") not in ("by", "period")
        depth += (token in "([{") - (token in ")]}")
        kept += "" if is_dropped else token
    return kept


def _is_on_basis(term: Process) -> bool:
    is_heavy = any("mixing" in leaf.hyperparameters for leaf in leaves(term).values())
    return has_lean_basis(term) and not is_heavy


def formula_of(process: Process) -> Additive | None:
    """Return the formula that a piece was given, if it was given one."""
    given = without_intercept(process)
    return given if isinstance(given, Additive) else None
