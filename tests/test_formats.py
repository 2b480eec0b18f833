"""Draws saved by any release predict as they did then."""

from pathlib import Path

import arviz as az
import numpy as np
import pytest
from formats.write import NEW

import pymc_bnp as bnp
from pymc_bnp.backend.codec import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("name", NEW)
def test_saved_draws_predict_the_same(version, name):
    saved = az.from_netcdf(Path(__file__).parent / "formats" / f"format_{version}.nc")
    found = bnp.predict(saved, name, NEW[name])
    np.testing.assert_allclose(found, saved["expected"][name], rtol=1e-5, atol=1e-6)
