"""The heavy-tailed series in a model, and the pilot's estimate of their variances."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.processes.hyperparameters import Stored

_LOG_VARIANCES = np.arange(-3.0, 40, 0.5)


@dataclass(frozen=True)
class ScaleMixture:
    """A series whose Student t coefficients are normals, each with a variance of its own."""

    coefficients: Tensor
    variances: Tensor
    columns: Array  # of the coefficients that the variances belong to
    nu: float

    def estimate(self, pilot: Pilot, point: Array) -> Array:
        """Move each log variance to its mean, given the other weights at their mode."""
        block, laplace = pilot.block_of[self.coefficients.name], pilot.laplace
        index, where = laplace.blocks.index(block), pilot.snapshot.held[self.variances.name]
        hessian, graphs = block.conditional.likelihood(block.conditioning)
        precision, linear = pilot.snapshot.function(graphs)(point)
        factor = laplace.factors(point)[index]
        w = np.exp(factor) * laplace.modes(point)[index]
        own = self.columns + block.columns[self.coefficients.name].start
        gains = precision * hessian.diagonal()[own].clip(1e-100)
        scores = (linear - precision * (hessian @ w))[own] + gains * w[own]
        ratios = np.outer(gains * np.exp(2 * factor[own] - point[where]), np.exp(_LOG_VARIANCES))
        logs = (scores**2 / gains)[:, None] * ratios / (1 + ratios) - np.log1p(ratios)
        logs -= self.nu * (_LOG_VARIANCES + np.exp(-_LOG_VARIANCES))
        masses = np.exp((logs - logs.max(axis=1, keepdims=True)) / 2)
        moved = point.copy()
        moved[where] = masses @ _LOG_VARIANCES / masses.sum(axis=1)
        return moved


def mixtures_of(model: Any) -> Iterator[ScaleMixture]:
    """Yield the heavy-tailed terms whose variances are free variables."""
    for rv in coefficients_of(model):
        field, start = rv.owner.op.field, 0
        for term, basis in zip(field.process.terms, field.expansion.bases_by_term, strict=False):
            stored = term.hyperparameters.get("mixing")
            if isinstance(stored, Stored) and model[stored.name] in model.free_RVs:
                columns = start + np.arange(basis.size)
                yield ScaleMixture(rv, model[stored.name], columns, term.tails)
            start += basis.size if basis else 0
