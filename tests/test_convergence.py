"""R-hat's alarm, on autoregressive chains whose agreement is known."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from pymc_bnp.posterior.convergence import alarming_rhat


def chains(entries, correlation=0.5):
    """Two chains of 1,000 standard normal draws, with an ESS of about 670."""
    noise = np.random.default_rng(0).normal(size=(2, 1100, entries))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)
    return xr.DataArray(values[:, 100:], dims=("chain", "draw", "entry"))


def test_chains_that_agree_rarely_raise_it():
    draws = chains(1000)
    high = np.flatnonzero(az.rhat(draws) >= 1.01)
    alarms = [i for i in high if alarming_rhat(draws.isel(entry=[i]))]
    assert len(alarms) < len(high) / 4


@pytest.mark.parametrize(("shift", "stretch"), [(0.6, 1), (0, 2), (10, 1)])
def test_chains_that_differ_raise_it(shift, stretch):
    draws = chains(20)
    draws[1] = shift + stretch * draws[1]
    for i in range(20):
        entry = draws.isel(entry=[i])
        assert alarming_rhat(entry) == pytest.approx(az.rhat(entry).item())


def test_chains_that_are_too_short_are_not_excused():
    draws = chains(20, correlation=0.97)
    assert alarming_rhat(draws) == pytest.approx(az.rhat(draws).max().item())
