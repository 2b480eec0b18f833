"""A slow prediction shows a bar, unless it is told not to."""

import pymc as pm
import pytest
from support import X, Y, transported_draws

import pymc_bnp as bnp
from pymc_bnp.common import progress


@pytest.fixture(scope="module")
def idata():
    with pm.Model() as model:
        bnp.Regression("y", bnp.Matern(0.5, ls=2, scale=1), X, observed=Y, sigma=0.1)
    return transported_draws(model, 4)


@pytest.mark.parametrize("call", [bnp.predict, bnp.integral, bnp.plot_function])
def test_progressbar_turns_the_bar_off_for_one_call(call, idata, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0.0)
    call(idata, "y", progressbar=False)
    assert not capsys.readouterr().out.strip()
    call(idata, "y")
    assert "Predicting" in capsys.readouterr().out
