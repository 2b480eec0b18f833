"""Find terms that stand in for each other: collinear slopes, and smooths with concurvity."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.sections import Section
from pymc_bnp.posterior.terms import terms_of

_DRAWS, _ROWS = 400, 200
# How many times its sum's sd each term's must be. For two slopes, that is a correlation of 0.97.
_RATIO = 3.0


def concurvity_findings(draws: Draws) -> Iterator[str]:
    """Yield a finding for each set of terms that are far less certain than their sum."""
    terms = terms_of(draws.thinned(_DRAWS))
    if len(terms.summands) < 2:
        return
    values = terms.on_basis(draws.typical_inputs(_ROWS))
    if len(labels := list(values)) < 2:
        return
    errors = np.array([one - one.mean(axis=1, keepdims=True) for one in values.values()])
    errors = (errors - errors.mean(axis=1, keepdims=True)).reshape(len(labels), -1)
    covariance, sections = errors @ errors.T, [Section.of(terms, [label]) for label in labels]
    are_rivals = np.reshape(
        [_are_rivals(*pair) for pair in product(sections, repeat=2)], covariance.shape
    )
    reported: set[int] = set()
    for first in map(int, np.argsort(-covariance.diagonal())):
        members, ratio = _cancelling(covariance, are_rivals, first)
        if ratio > _RATIO and not reported.issuperset(members):
            reported.update(members)
            yield _finding(draws.name, [sections[i] for i in sorted(members)], ratio)


def _are_rivals(first: Section, second: Section) -> bool:
    """Return whether two terms were meant to explain different things.

    They were not if one reads only columns of the other, as a trend and a season do, or a main
    effect and its interaction. Groups' own effects always blur what the groups share.
    """
    columns = first.draws.field.schema.columns

    def read(one: Section) -> set[int]:
        return {columns[i].position for i in one.inputs + one.weights + one.factors if i >= 0}

    def groups(one: Section) -> list[int]:
        return [] if one.is_parametric else one.factors

    is_nested = read(first) <= read(second) or read(second) <= read(first)
    return not is_nested and groups(first) == groups(second)


def _cancelling(covariance: Array, are_rivals: Array, first: int) -> tuple[list[int], float]:
    """Add the term that most lowers the sum's variance, and again. Return the best set found."""
    members, best = [first], ([first], 1.0)
    while True:
        changes = covariance.diagonal() + 2 * covariance[members].sum(axis=0)
        changes[~are_rivals[members].all(axis=0)] = 0
        if changes.min() >= 0:
            return best
        members = [*members, int(changes.argmin())]
        block = covariance[np.ix_(members, members)]
        ratio = np.sqrt(block.diagonal().min() / max(block.sum(), 1e-12 * block.trace()))
        best = (members, ratio) if ratio > best[1] else best


def _finding(name: str, sections: list[Section], ratio: float) -> str:
    labels = [label for one in sections for label in one.labels or ()]
    kind = "collinearity" if all(one.is_parametric for one in sections) else "concurvity"
    return (
        f"The terms {', '.join(labels[:-1])} and {labels[-1]} of {name} stand in for each other "
        f"({kind}): each is at least {int(ratio):,} times as uncertain as their sum. That does no "
        f"harm to predictions at inputs like the fitted ones, but the data cannot say which term "
        f"has the effect. Drop one, or report only the sum, with term={labels}."
    )
