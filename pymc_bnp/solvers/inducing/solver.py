"""The inducing-variable solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Expansion, Marginal, Response, Solver, TooLargeError
from pymc_bnp.solvers.inducing import choice
from pymc_bnp.solvers.inducing.bound import Whitening
from pymc_bnp.solvers.inducing.marginal import InducingMarginal
from pymc_bnp.solvers.inducing.reference import Reference
from pymc_bnp.solvers.radial.terms import Terms, obstacle
from pymc_bnp.solvers.vecchia.rough import RoughFit

_KINDS = ("greedy", "dpp", "population", "sample")
_MAX_DEFAULT, _MAX_ANCHORS = 1_000, 4_000
_GROWTH, _ATTEMPTS = 1.25, 4


@dataclass(frozen=True, eq=False)
class Inducing(Solver):
    """The optimal variational posterior of m inducing variables. A gradient costs n · m².

    It serves a `Regression` on `Matern`, `SqExp`, `Linear` and their sums, and a `SequenceModel`
    on a `Series`. For `Deep` it chooses greedy points anew in each draw, at most `size` or 300.

    Parameters
    ----------
    size : int, optional
        m. Left out, it is the least, up to 1,000, for which tr(K − Q) ≤ σ² at a rough fit.
    kind : "greedy", "dpp", "population" or "sample"
        Values of f at inputs chosen by pivoted Cholesky, or drawn from a k-DPP. Or the leading
        spectral features, under the inputs' law or under the inputs themselves.
    points : in any form that x can take, optional
        Your own inducing points.
    law : "uniform" or "normal"
        Of the inputs, for population features: on their box, or with their means and deviations.
    random_seed : int or Generator
        Of the k-DPP.

    References
    ----------
    Titsias (2009), *Variational learning of inducing variables in sparse Gaussian processes*.

    Examples
    --------
    >>> few = bnp.solvers.Inducing(size=15)
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y, solver=few)
    """

    size: int | None = None
    kind: str = "greedy"
    points: Any = None
    law: str = "uniform"
    random_seed: Seed = 0

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", read_count("size", self.size, 1, _MAX_ANCHORS))
        for name, known in (("kind", _KINDS), ("law", ("uniform", "normal"))):
            if getattr(self, name) not in known:
                raise ValueError(f"{name} must be one of {known}; got {getattr(self, name)!r}.")
        if self.points is not None and (self.size or self.kind != "greedy"):
            raise ValueError("points= fixes the inducing variables. Leave out size= and kind=.")

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        if response is None or not response.can_integrate:
            raise ValueError(
                "solver='inducing' needs a Regression whose mean and sigma are not random vectors. "
                "For covariates, add bnp.Linear(active_dims=) to process. Or use solver='vecchia'."
            )
        if reason := obstacle(process, "inducing"):
            raise ValueError(reason)
        if self.points is not None:
            anchors = distinct_rows(response.schema.encode(self.points, "points"))[0]
            read_count("The number of points", len(anchors), 1, _MAX_ANCHORS)
            return InducingExpansion(InducingMarginal(anchors, None))
        if self.kind == "population" and isinstance(response.schema, GroupedSchema):
            raise ValueError("kind='population' cannot take by=. Use kind='greedy'.")
        if self.kind == "sample":
            _check_anchors(len(points), "kind='sample' needs the covariance of every row of x")
        terms = Terms(process)
        reference = Reference.near(RoughFit(terms, points, response))
        return InducingExpansion(self._choose(terms, points, reference))

    @staticmethod
    def if_enough(fit: RoughFit) -> Expansion | None:
        """Return greedy points, if a few of them close the gap."""
        few = Reference.near(fit).few
        return None if few is None else InducingExpansion(InducingMarginal(fit.points[few], None))

    def _choose(self, terms: Terms, points: Array, reference: Reference) -> InducingMarginal:
        kernel, size = reference.kernel, self.size or _MAX_DEFAULT
        tolerance = -np.inf if self.size else reference.tolerance
        if self.kind == "sample":
            masses = np.full(len(points), 1 / len(points))
            _, mixing = choice.spectral(kernel, terms.coordinates(points), masses, size, tolerance)
            return InducingMarginal(points, mixing)
        sample = points[reference.rows]
        candidates = terms.coordinates(sample)
        taken, _ = choice.greedy(kernel, candidates, size, tolerance)
        if self.kind == "population":
            return self._population(terms, points, reference, len(taken), tolerance)
        rng = np.random.default_rng(self.random_seed)
        for attempt in range(_ATTEMPTS if self.kind == "dpp" else 0):
            if attempt:  # random points leave more variance than greedy ones
                more = min(int(_GROWTH * len(taken)) + 1, size)
                taken, _ = choice.greedy(kernel, candidates, more, -np.inf)
            taken = choice.determinantal(kernel, candidates, taken, rng)
            loadings = Whitening(kernel, candidates[taken], None).loadings(candidates)
            left = kernel.variances.sum() - np.sum(loadings**2) / len(candidates)
            if self.size or len(taken) == size or left <= tolerance:
                break
        return InducingMarginal(sample[taken], None)

    def _population(
        self, terms: Terms, points: Array, reference: Reference, needed: int, tolerance: float
    ) -> InducingMarginal:
        """The eigenfunctions come from a quadrature rule, with several nodes for each."""
        moved = terms.coordinates(points[:1] + np.diag(np.ptp(points, axis=0)))
        axes = np.flatnonzero((moved != terms.coordinates(points[:1])).any(axis=1))
        total = int(np.clip(3 * needed, 100, _MAX_ANCHORS // 2))
        _check_anchors(
            int(np.ceil(total ** (1 / max(len(axes), 1)))) ** len(axes),
            "kind='population' needs the covariance of a grid over the inputs",
        )
        nodes, masses = choice.quadrature(
            points, axes if len(axes) else np.arange(1), self.law, total
        )
        given = terms.coordinates(nodes), masses, self.size or _MAX_DEFAULT, tolerance
        return InducingMarginal(nodes, choice.spectral(reference.kernel, *given)[1])


def _check_anchors(count: int, reason: str) -> None:
    if count > _MAX_ANCHORS:
        raise TooLargeError(
            f"{reason}: {count:,} points, and the limit is {_MAX_ANCHORS:,}. Use "
            "solver='inducing', whose kind='greedy' has no such limit."
        )


@dataclass(frozen=True, eq=False)
class InducingExpansion(Expansion):
    """It has no coefficients: f is always integrated out."""

    method: Marginal

    @property
    def marginal(self) -> Marginal:
        return self.method
