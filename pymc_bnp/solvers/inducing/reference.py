"""Rough hyperparameters, at which the inducing variables are chosen and counted."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.optimize import minimize

from pymc_bnp.backend.arrays import Array
from pymc_bnp.solvers.base import Observations, Response
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import Evidence

_ROWS, _NEIGHBORS = 10_000, 20
_RATES = np.log([0.3, 1e4])
_MARGIN = 1.15  # on a learnt rate, since the posterior spreads about its estimate


@dataclass(frozen=True)
class Reference:
    """`information` is the data's total precision, and `rows` are a random sample of theirs."""

    kernel: Kernel
    information: float
    rows: Array

    @classmethod
    def fit(cls, terms: Terms, points: Array, response: Response) -> "Reference":
        """Maximise a Vecchia likelihood, which holds at any roughness, over what is learnt."""
        rows = np.sort(np.random.default_rng(0).permutation(len(points))[:_ROWS])
        y, layout, count = response.residuals[rows], terms.layout(points), len(terms.forms)
        spread, widths = np.mean(y**2) or 1.0, np.diff(layout.edges)
        # The rates, variances and noise. Those with the same owner move together; 0 owns the fixed.
        values, owners = [], []
        for i, form, width, edge in zip(
            terms.radial, terms.forms, widths, layout.edges, strict=False
        ):
            is_learnt = isinstance(form.rates, Variable)
            is_by_input = any(one.ndim for one in terms.all[i].values(Variable))
            values += [1.0] * width if is_learnt else list(form.rates)
            owners += list(is_learnt * (1 + edge + is_by_input * np.arange(width)))
        for one in (*(form.variance for form in terms.forms), response.sigma and response.sigma**2):
            is_learnt = isinstance(one, Variable | None)
            values.append(spread / (count + 1) if is_learnt else one)
            owners.append(is_learnt * len(values))
        is_owned = np.equal.outer(owners, np.setdiff1d(owners, 0)).astype(float)
        is_rate = is_owned[: -count - 1].any(axis=0)
        tables = terms.parameters[2]
        if isinstance(tables, Variable):
            tables = np.median(pm.draw(tables, 15, random_seed=0, mode="FAST_COMPILE"), axis=0)

        def unpack(logs: Array) -> list[Array]:
            return np.split(np.exp(is_owned @ logs) * values, [-count - 1, -1])

        logs = np.zeros(len(is_rate))
        if len(logs):
            rule = Rule(_NEIGHBORS, terms.metric(points), None)
            op = Evidence(rule, terms, Observations(points[rows], y, np.ones(len(y))))
            log_scales = np.full(len(op.ties.columns) - 2, np.log(100 * spread) / 2)

            def loss(logs: Array) -> tuple[float, Array]:
                rates, variances, noise = found = unpack(logs)
                height, *slopes = op.forward(
                    rates, variances, tables, log_scales, 0 * noise[0], *noise
                )
                slope = (np.r_[*slopes[:2], slopes[-1]] * np.concatenate(found)) @ is_owned
                return (
                    (-height / len(y), -slope / len(y)) if np.isfinite(height) else (1e6, 0 * logs)
                )

            # The terms of a sum start apart, or they would stay alike.
            term_of = np.repeat(np.arange(count), widths)[is_owned[: -count - 1].argmax(axis=0)]
            starts = [is_rate * (rung + term_of - term_of.mean()) for rung in range(1, 7)]
            bounds = np.where(is_rate[:, None], _RATES, [-18.0, 10.0])
            start = min(starts, key=lambda logs: loss(logs)[0])
            options = {"maxfun": 60, "ftol": 1e-6}
            logs = minimize(loss, start, jac=True, bounds=bounds, options=options).x
        rates, variances, noise = unpack(logs + is_rate * np.log(_MARGIN))
        information = response.rho * len(points) / noise[0]
        return cls(layout.kernel(rates, variances, tables), information, rows)
