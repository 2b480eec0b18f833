"""What the draws of a `Regression` say about its function, its mean and its noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import norm

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.frames import check_same_points
from pymc_bnp.domains.inputs import read_by_row
from pymc_bnp.domains.partitions import rows_needed
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import FunctionPosterior
from pymc_bnp.posterior.sections import Section
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.marginalized import key_in


class RegressionPosterior(FunctionPosterior):
    """The posterior of f plus the intercept or the mean, which is the term "mean"."""

    other_terms = ("mean",)

    def mean_and_sigma(
        self, target: Target, mean: Any, noise: Any, wants_mean: bool
    ) -> tuple[Numeric, Array | None]:
        draws, points = self.draws, target.points
        if noise is not False and not target.is_plain:
            raise ValueError("noise= applies to observations, not to a derivative or a term.")
        offset = _by_point(draws, "mean", mean, draws.record.mean, points) if wants_mean else 0.0
        if target.derivative and mean is None:
            offset = 0.0
        if noise is False:
            return offset, None
        given = None if noise is True else noise
        return offset, _by_point(draws, "noise", given, draws.record.sigma, points)

    def is_plotted_centred(self, section: Section, mean: Any) -> bool:
        if section.terms.has_mean(section.labels):
            return self.draws.record.mean is None and mean is None
        return super().is_plotted_centred(section, mean)

    @property
    def response(self) -> Array | None:
        return self.draws.observed


class SummedPosterior(RegressionPosterior):
    """It was fitted to a Dask frame, of which the draws hold a sample for the plots."""

    @property
    def fitted_inputs(self) -> Array:
        raise rows_needed(self.draws.name, "predict without x", "Pass some rows as x.")

    @property
    def response(self) -> Array | None:
        return self.draws.constants[self.draws.record.response]


class MarginalizedPosterior(RegressionPosterior):
    """f was integrated out while sampling, and is drawn from the data."""

    def information(self) -> Numeric:
        seeds, _, sigmas = self.draws.coefficients.T
        if not key_in(seeds[0]):
            return super().information()
        expansion = self.draws.field.expansion
        weights = expansion.data_of(seeds[0]).noise_weights
        return expansion.rho * np.sum(1 / weights) / sigmas[:, None] ** 2

    @staticmethod
    def tempered_terms(
        terms: xr.DataArray, rho: float, open_draws: Callable[[], Draws]
    ) -> xr.DataArray:
        """Each row's tempered likelihood is averaged over f given the other rows."""
        draws, rows = open_draws(), []
        for process, draw in zip(draws.processes, draws.coefficients, strict=True):
            gaps, variances, noise = draws.field.expansion.leave_one_out(process, draw)
            density = norm.logpdf(gaps, 0, np.sqrt(variances + noise / rho))
            rows.append(density + (1 - rho) / 2 * np.log(noise))
        return terms.copy(data=np.reshape(rows, terms.shape))


def _by_point(draws: Draws, argument: str, given: Any, recorded: Any, points: Array) -> Array:
    """Return the user's values, or else the recorded ones, to broadcast against the paths."""
    if given is None:
        if recorded is None:
            raise ValueError(
                f"{draws.name!r} was fitted with a value for each row, which is unknown at x. "
                f"Pass {argument}= with the values there."
            )
        return draws[recorded][:, None]
    if isinstance(given, xr.DataArray):
        check_same_points(
            given, xr.Dataset(coords=draws.field.schema.coordinates(points)), argument
        )
        given = _at_same_draws(draws, given, argument)
    elif not (isinstance(given, np.ndarray | list) and np.ndim(given) > 1):
        given = read_by_row(given, argument)
    try:
        given = np.ma.filled(np.ma.asarray(given, dtype=float), np.nan)
        values = np.broadcast_to(given, (*draws.shape, len(points)))
    except ValueError:
        raise ValueError(
            f"{argument} must be a number, one for each of the {len(points)} points, or draws of "
            "those."
        ) from None
    if not np.isfinite(given).all():
        row = np.argmin(np.isfinite(values).all(axis=(0, 1)))
        raise ValueError(f"{argument} is missing or infinite in row {row}.")
    if argument == "noise" and (given < 0).any():
        raise ValueError(f"noise is negative in row {np.argmin(values.min(axis=(0, 1)))}.")
    return values.reshape(draws.count, len(points))


def _at_same_draws(draws: Draws, given: xr.DataArray, argument: str) -> Array:
    """Pair the draws by their labels, and return (chain, draw, point)."""
    labelled = {dim: own for dim, own in draws.coords.items() if dim in given.indexes}
    if not all(np.isin(own, given[dim]).all() for dim, own in labelled.items()):
        raise ValueError(f"{argument} lacks some chains or draws that idata has.")
    given = given.sel(labelled)
    given = given.expand_dims([dim for dim in ("chain", "draw") if dim not in given.dims])
    values = given.transpose("chain", "draw", ...).to_numpy()
    return values[..., None] if values.ndim == 2 else values
