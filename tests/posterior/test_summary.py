"""`summary`, `describe` and `integral` of a formula."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from additive_fits import (
    CURVES,
    FRAME,
    GROUPS,
    NOISE,
    SEASON,
    SIGMA,
    SMOOTH,
    VARYING,
    fit,
    mixed_terms,
    subject_curves,
)
from scipy.integrate import simpson
from support import sqexp

import pymc_bnp as bnp

pytestmark = pytest.mark.xdist_group("formula reports")
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("solver", ["auto", "exact"])
def test_coefficients_are_those_of_least_squares_under_their_names_in_r(solver):
    x, cost, kind = FRAME["x"], FRAME["cost in $ or $_^"], FRAME["_kind"]
    columns = {
        "Intercept": 1 + 0 * x,
        "x": x,
        "_kind[_a]": kind == "_a",
        "_kind[b c]": kind == "b c",
        "cost in $ or $_^": cost,
        "log(exposure)": np.log(FRAME["exposure"]),
        "x:_kind[_a]": x * (kind == "_a"),
        "x:_kind[b c]": x * (kind == "b c"),
    }
    design = pd.DataFrame(columns).to_numpy(float)
    y = design @ [-600, 1, 2, -1, 0.3, 2, 0.5, 0] + NOISE
    idata = fit("x * _kind + `cost in $ or $_^` + log(exposure)", y, draws=400, solver=solver)
    table = bnp.summary(idata, "y", ci_prob=0.5)
    assert table.index.tolist() == [*columns]
    estimates = np.linalg.lstsq(design, y)[0]
    errors = SIGMA * np.linalg.norm(np.linalg.pinv(design), axis=1)
    np.testing.assert_array_less(abs(table["mean"] - estimates), 4.5 * errors / np.sqrt(400))
    np.testing.assert_allclose(table["sd"], errors, rtol=4.5 / np.sqrt(2 * 400))
    widths = table["eti50_ub"] - table["eti50_lb"]
    np.testing.assert_allclose(widths, 1.349 * errors, rtol=4.5 * 1.17 / np.sqrt(400))


def test_other_terms_have_their_lengthscales_scales_and_sizes():
    table = bnp.summary(mixed_terms()[0], "y")
    assert table.index[-4:].tolist() == [SMOOTH, VARYING, SEASON, GROUPS]
    assert table.loc[[SMOOTH, VARYING], "ls"].tolist() == [1.5, 0.4]
    assert table.loc[SEASON, "ls"] == pytest.approx(365.25 / np.sqrt(2) / 2)
    assert table.loc[GROUPS, ["scale", "size"]].tolist() == [1, 12]
    printed = repr(table)
    assert "129 days" in printed and max(map(len, printed.splitlines())) <= 100
    assert all(label in printed and label in table.index for label in ("_kind[b c]", GROUPS))


def test_a_sum_has_a_lengthscale_for_each_input_and_the_trace_of_each_smoother():
    frame = FRAME[["x", "w", "z"]][:60]
    process = bnp.Sum(
        plane=bnp.SqExp(ls=[3, 0.5], scale=2, active_dims=["x", "w"]),
        curve=bnp.SqExp(ls=1, scale=0.5, active_dims="z"),
    )
    table = bnp.summary(fit(process, np.sin(frame["x"] / 3), frame, draws=8, mean=0), "y")
    assert table["ls"].to_dict() == {"plane": {"x": 3, "w": 0.5}, "curve": 1}
    x, w, z = frame.to_numpy().T
    kernels = sqexp(x, x, 3, 2) * sqexp(w, w, 0.5), sqexp(z, z, 1, 0.5)
    total = sum(kernels) + SIGMA**2 * np.eye(60)
    traces = [np.trace(np.linalg.solve(total, one)) for one in kernels]
    np.testing.assert_allclose(table["edf"], traces, rtol=0.01)


@pytest.mark.parametrize("case", ["dates", "markov", "groups", "exact_latent"])
def test_released_draws_are_summarised_as_arviz_does(case):
    idata = az.from_netcdf(FORMATS / "posterior_1" / f"{case}.nc").load()
    table, posterior = bnp.summary(idata, "f"), idata["posterior"]
    assert table["edf"].isna().all()
    for column in ("ls", "scale"):
        medians = [one.median().item() for key, one in posterior.items() if key.endswith(column)]
        assert all(np.isclose(table[column].astype(float), one).any() for one in medians)
    if "f_sigma" in posterior:
        expected = az.summary(idata, var_names="f_sigma", round_to="none").iloc[0, :7]
        np.testing.assert_allclose(table.loc["sigma", expected.index].astype(float), expected)


def test_describe_lists_a_formulas_terms_by_their_labels():
    with pm.Model():
        formula = f"_kind + {GROUPS} + z + offset(w)"
        bnp.Regression("y", formula, FRAME, observed=FRAME["x"], sigma=1)
        table = bnp.describe(show=False).loc["y"]
    sizes = {"Intercept": 1, "_kind": 2, GROUPS: 12, "z": 1, "offset(w)": 0}
    assert [*table["size"].items()] == [*sizes.items()]
    assert table.loc[GROUPS, "prior"] == "Normal(scale=1) for each id"


def test_an_integral_is_over_a_terms_own_inputs_for_each_group():
    idata, grid = subject_curves()[0].isel(draw=slice(5)), np.linspace(1, 8, 301)
    found = bnp.integral(idata, "y", lambda x: x, domain=(1, 8), transform=np.exp)
    assert found["id"].values.tolist() == list(range(12))
    paths = np.exp(bnp.predict(idata, "y", {"x": grid, "id": np.full(301, 7)}))
    np.testing.assert_allclose(found.sel(id=7), simpson(grid * paths, x=grid), rtol=1e-4)
    rise = bnp.integral(idata, "y", domain=(1, 8), derivative=1, exclude=CURVES)
    ends = bnp.predict(idata, "y", [1, 8], term=SMOOTH)
    np.testing.assert_allclose(rise, ends.diff("point")[..., 0], atol=1e-4)

    idata, grid = mixed_terms()[0].isel(draw=slice(5)), np.linspace(0.1, 0.9, 101)
    coefficient = bnp.predict(idata, "y", {"w": grid, "z": 1 + 0 * grid}, term=VARYING)
    found = bnp.integral(idata, "y", domain=(0.1, 0.9), term=VARYING)
    np.testing.assert_allclose(found, simpson(coefficient, x=grid), atol=1e-6)
    with pytest.raises(ValueError, match="no numeric input"):
        bnp.integral(idata, "y", term="_kind")
