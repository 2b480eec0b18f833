"""The labelled terms of a fitted sum, and a formula's as they are reported."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.additive import Additive, formula_of, short_label
from pymc_bnp.processes.composite import Wrapper
from pymc_bnp.processes.hazard import BASELINE
from pymc_bnp.processes.parametric import INTERCEPT, UNUSED, VALUE, Parametric
from pymc_bnp.processes.sum import Sum, term_labels, without_intercept
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.basis.paths import term_paths
from pymc_bnp.storage.records import SurvivalRecord

MEAN = "mean"  # a `Regression`'s intercept or mean
_AVERAGED_ROWS, _JOINTLY_AVERAGED_ROWS = 20_000, 500
type Labels = str | Sequence[str] | None


@dataclass(frozen=True)
class Terms:
    """What `term=` and `exclude=` choose among. `others` are labels that no process has."""

    draws: Draws
    others: tuple[str, ...] = ()

    @property
    def of_each(self) -> list[set[str]]:
        """The labels that choose each of the process's terms."""
        return term_labels(self.draws.field.process)

    @property
    def labels(self) -> list[str]:
        """All that can be chosen."""
        return sorted(set(self.others).union(*self.of_each))

    @property
    def summands(self) -> list[str]:
        """The labels of the outermost sum, in order, without an intercept or an offset."""
        process = without_intercept(self.draws.field.process)
        while isinstance(process, Wrapper):
            process = process.inner
        return list(process.parts) if isinstance(process, Sum) else []

    def read(self, term: Labels, exclude: Labels = None) -> list[str] | None:
        """Return the chosen labels, or `None` for the whole function."""
        if exclude is None or not np.size(exclude):
            return None if term is None else self._match(term, "term")
        excluded = self._match(exclude, "exclude")
        dropped = set(self.positions(excluded))
        kept = [
            label
            for label in (self.labels if term is None else self._match(term, "term"))
            if label not in excluded and not dropped.intersection(self.positions([label]))
        ]
        if not kept:
            raise ValueError(f"exclude={exclude!r} leaves no term.")
        return kept

    def _match(self, given: Any, argument: str) -> list[str]:
        known, wanted = self._spellings(), np.ravel(given).tolist()
        found = [one if one in self.labels else known.get(_spelling(one)) for one in wanted]
        if not found or None in found:
            near = (
                get_close_matches(str(wanted[found.index(None)]), self.labels, 1) if found else []
            )
            raise ValueError(
                f"{argument} must be among {self.labels}, the labels of a sum; got {given!r}."
                + "".join(f" Did you mean {one!r}?" for one in near)
            )
        return list(dict.fromkeys(found))  # type: ignore[arg-type]

    def _spellings(self) -> dict[str, str]:
        return {}

    def positions(self, labels: Sequence[str]) -> list[int]:
        """Return where the labelled terms stand among the process's."""
        return [i for i, own in enumerate(self.of_each) if own.intersection(labels)]

    def axes(self, labels: Sequence[str]) -> list[int]:
        """Return the encoded columns that the labelled terms read."""
        terms = self.draws.field.process.terms
        return sorted({axis for i in self.positions(labels) for axis in terms[i].input_axes})

    def has_mean(self, labels: Sequence[str] | None) -> bool:
        """Return whether the choice holds a `Regression`'s mean."""
        return labels is None or MEAN in labels

    def on_basis(self, points: Array) -> dict[str, Array]:
        """Return each summand that the coefficients fix, at fitted inputs, for each draw.

        It is far cheaper than a prediction for each.
        """
        expansion, found = self.draws.field.expansion, dict[str, Any]()
        bases, rng = expansion.bases_by_term, np.random.default_rng(0)
        for label in self.summands if bases else ():
            if (own := self.positions([label])) and all(bases[i] for i in own):
                found[label] = sum(
                    self._from_basis(i, Target(points, joint=False), rng) for i in own
                )
        return found

    def _from_basis(self, position: int, target: Target, rng: np.random.Generator) -> Any:
        draws, expansion = self.draws, self.draws.field.expansion
        term: Any = draws.field.process.terms[position]
        u = draws.coefficients[:, expansion.term_columns(position)]
        return term_paths(draws.versions(term), expansion.bases_by_term[position], u, target, rng)


def _spelling(label: Any) -> str:
    """A formula's label is the same whatever its spaces and quotes."""
    return re.sub(r"[\s`]", "", str(label)).replace('"', "'")


class FormulaTerms(Terms):
    """Slopes and factors are reported as in R, from an intercept at zero and the first levels."""

    @property
    def formula(self) -> Additive:
        """As the draws hold it."""
        formula = formula_of(self.draws.field.process)
        assert formula
        return formula

    @property
    def of_each(self) -> list[set[str]]:
        """The model matrix has none, since its terms are chosen column by column."""
        renamed = ({INTERCEPT} if own == {MEAN} else own for own in super().of_each)
        pairs = zip(renamed, self.draws.field.process.terms, strict=True)
        labels = set(self.formula.order)
        return [set() if term is self.matrix else own & labels for own, term in pairs]

    @property
    def labels(self) -> list[str]:
        has_own_mean = MEAN in self.others and not self.formula.has_intercept
        return [*self.formula.order, *[MEAN] * (has_own_mean and MEAN not in self.formula.order)]

    @property
    def summands(self) -> list[str]:
        return [one for one in self.formula.order if one not in (INTERCEPT, *self.formula.offsets)]

    def _spellings(self) -> dict[str, str]:
        intercept = dict.fromkeys([MEAN, "intercept", "1"], INTERCEPT)
        known = {_spelling(label): label for label in self.labels}
        shorter = [_spelling(short_label(label)) for label in self.labels]
        pairs = zip(shorter, self.labels, strict=True)
        unique = {short: label for short, label in pairs if shorter.count(short) == 1}
        return (intercept if self.formula.has_intercept else {}) | unique | known

    @property
    def matrix(self) -> Parametric | None:
        """The slopes and factors, if there are any."""
        return self.formula.matrix

    def coefficients(self) -> Array:
        """Return the draws of the coefficient of each column of `matrix`.

        A column labelled `INTERCEPT` has only the share of the intercept that centring moved.
        """
        field, matrix = self.draws.field, self.matrix
        assert matrix
        position = next(i for i, term in enumerate(field.process.terms) if term is matrix)
        if field.expansion.bases_by_term:
            u = self.draws.coefficients[:, field.expansion.term_columns(position)]
            return (u * self.draws[matrix.scale][:, None]) @ matrix.loadings.T
        # Under another solver, read them from the paths at rows that span the matrix.
        inputs = self.draws.inputs
        features = matrix.loadings.T @ matrix.matrix(inputs)
        rows = qr(features, mode="r", pivoting=True)[1][: len(features)]
        paths = self.draws.paths(inputs[rows], terms=[position])
        return paths @ np.linalg.pinv(features[:, rows]) @ matrix.loadings.T

    def named_coefficients(self) -> dict[str, Array]:
        """Return the draws of all but the intercept, under names such as "x:g[b]"."""
        if not (matrix := self.matrix):
            return {}
        columns = [self.draws.field.schema.columns[axis] for axis in matrix.domain.axes]
        each = zip(matrix.labels, matrix.readings, self.coefficients().T, strict=True)
        return {
            _coefficient_name(label, columns, readings): values
            for label, readings, values in each
            if label != INTERCEPT
        }

    def on_basis(self, points: Array) -> dict[str, Array]:
        found = super().on_basis(points)
        if (matrix := self.matrix) and self.draws.field.expansion.bases_by_term:
            coefficients, columns = self.coefficients(), matrix.matrix(points)
            for label in set(matrix.labels):
                found[label] = (coefficients * np.equal(matrix.labels, label)) @ columns
        return {label: found[label] for label in self.summands if label in found}

    def axes(self, labels: Sequence[str]) -> list[int]:
        offsets = [axis for label, axis in self.formula.offsets.items() if label in labels]
        return sorted(
            {*super().axes(labels), *offsets, *(self.matrix.axes_of(labels) if self.matrix else ())}
        )

    def has_mean(self, labels: Sequence[str] | None) -> bool:
        return labels is None or (INTERCEPT if self.formula.has_intercept else MEAN) in labels

    def values(
        self, labels: Sequence[str] | None, target: Target, rng: np.random.Generator | None
    ) -> Array:
        """Return the sum of the labelled terms, less any `Regression`'s mean, for each draw."""
        points, derivative = target.points, target.derivative
        known = self.formula.offset(points, labels, derivative)
        if labels is None:
            found = self._paths(None, target, rng)
            return np.add(found, known, out=found)
        later = self.positions([self.formula.labels[key] for key in self.formula.centred_later])
        level = [*self.positions([INTERCEPT]), *later] if later and not derivative else []
        chosen = self.positions(labels)
        found = self._paths([i for i in chosen if i not in level], target, rng) + known
        if self.matrix and (is_chosen := np.isin(self.matrix.labels, labels)).any():
            found += (self.coefficients() * is_chosen) @ self.matrix.matrix(points, derivative)
        if own := [i for i in chosen if i in level and i in later]:
            found += self._centred(level if own == later else own, target, rng)
        if level and INTERCEPT in labels:
            found += self._mean(level, rng)
        return found

    def _paths(self, terms: list[int] | None, target: Target, rng: Any) -> Array:
        if terms == []:
            return np.zeros((self.draws.count, len(target.points)))
        terms = None if terms is None or len(terms) == len(self.of_each) else sorted(terms)
        return self.draws.paths(target.points, target.derivative, target.joint, rng, terms)

    def _is_fixed(self, terms: list[int]) -> bool:
        """Whether the draws fix these terms' sum at the fitted rows."""
        bases = self.draws.field.expansion.bases_by_term or [None] * len(self.of_each)
        return all(i in terms for i, basis in enumerate(bases) if basis is None)

    def _mean(self, terms: list[int], rng: Any) -> Array:
        limit = _AVERAGED_ROWS if self._is_fixed(terms) else _JOINTLY_AVERAGED_ROWS
        return self._paths(terms, Target(self.draws.typical_inputs(limit)), rng).mean(1)[:, None]

    def _centred(self, terms: list[int], target: Target, rng: Any) -> Array:
        if self._is_fixed(terms):
            return self._paths(terms, target, rng) - self._mean(terms, rng)
        rows, count = self.draws.typical_inputs(_JOINTLY_AVERAGED_ROWS), len(target.points)
        both = self._paths(
            terms, replace(target, points=np.r_[target.points, rows], joint=True), rng
        )
        return both[:, :count] - both[:, count:].mean(axis=1, keepdims=True)


class HazardTerms(FormulaTerms):
    """A `Survival`'s function is the log hazard ratio, unless its baseline is asked for."""

    @property
    def baseline(self) -> str:
        """The label of the baseline's curve."""
        return self.formula.labels[BASELINE]

    def read(self, term: Labels, exclude: Labels = None) -> list[str] | None:
        """The baseline comes with the intercept."""
        if term is None:
            term = [one for one in self.labels if one not in (INTERCEPT, self.baseline)]
            if not term:
                raise ValueError(
                    f"{self.draws.name!r} has no covariates, and so no hazard ratio. Use "
                    f"term={self.baseline!r} for the log hazard, or bnp.survival_curve."
                )
        elif self.baseline in (term := self._match(term, "term")):
            term = [*term, INTERCEPT]
        return super().read(term, exclude)

    def values(
        self, labels: Sequence[str] | None, target: Target, rng: np.random.Generator | None
    ) -> Array:
        record, derivative = self.draws.record, target.derivative
        schema, plateaus = record.schema, record.timeline.plateaus
        moved = replace(target, points=schema.within(target.points, *plateaus.bounds))
        found = super().values(labels, moved, rng)
        times, read_at = (one.points[:, schema.time_axes[0]] for one in (target, moved))
        if derivative:
            is_in_time = any(derivative[axis] for axis in schema.time_axes)
            return found * (times == read_at) if is_in_time else found
        if labels is None or self.baseline in labels:
            found += plateaus.log_factors(times)
        return found + self.has_mean(labels) * record.log_rate


def _coefficient_name(label: str, columns: Sequence[Column], readings: Array) -> str:
    """Join a matrix column's inputs, each factor with its level, in the order of the label."""
    parts = []
    for column, code in zip(columns, readings, strict=True):
        if code != UNUSED:
            found = re.search(rf"(?<!\w){re.escape(column.label)}(?!\w)", label)
            level = "" if code == VALUE else f"[{pd.Index(column.decode(np.array([code])))[0]}]"
            parts.append((found.start() if found else len(label), column.label + level))
    return label if readings.max() == VALUE else ":".join(text for _, text in sorted(parts))


def terms_of(draws: Draws, others: tuple[str, ...] = ()) -> Terms:
    """Return the terms of a piece's function."""
    if isinstance(draws.record, SurvivalRecord):
        return HazardTerms(draws, others)
    return (FormulaTerms if formula_of(draws.field.process) else Terms)(draws, others)
