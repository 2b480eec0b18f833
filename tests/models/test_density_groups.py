"""`LogisticGP(by=)` against SciPy, quadrature and plain PyMC."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats
from support import (
    PYTHON,
    REWRITTEN,
    assert_mean,
    assert_same_mean,
    at_centre,
    logp_and_gradient,
    sample,
    transported_draws,
)
from test_densities import density_model, log_likelihood

import pymc_bnp as bnp

rng = np.random.default_rng(0)
LAWS = {"$low$": stats.beta(2, 6), "high": stats.beta(9, 3), "_few": stats.beta(5, 5)}
KINDS = pd.Series(rng.permutation(np.repeat([*LAWS], [70, 45, 5])), name="kind")
VALUES = np.array([LAWS[kind].rvs(random_state=rng) for kind in KINDS])
NODES, WEIGHTS = special.roots_sh_legendre(200)
SMALL = {"domain": (0, 1), "solver": bnp.solvers.Basis(size=12)}


@pytest.fixture(scope="module")
def fit():
    model = density_model(VALUES, bnp.Series(1, 5) + bnp.Linear(1), by=KINDS, **SMALL)
    return model, transported_draws(model, 30)


def test_each_row_has_the_density_of_its_group(fit):
    model, idata = fit
    every = bnp.predict(idata, "y", NODES)
    assert every.dims == ("chain", "draw", "kind", "point")
    assert sorted(every["kind"].values) == sorted(LAWS)
    np.testing.assert_allclose(every.values @ WEIGHTS, 1, atol=1e-6)
    np.testing.assert_allclose(bnp.predict(idata, "y", NODES, by="high"), every.sel(kind="high"))
    own = bnp.predict(idata, "y", VALUES, by=KINDS)
    np.testing.assert_allclose(bnp.predict(idata, "y"), own)
    np.testing.assert_allclose(log_likelihood(idata, model), np.log(own), atol=1e-3)


def test_integrals_and_quantiles_are_those_of_the_predicted_densities(fit):
    _, idata = fit
    labels = ["high", "$low$", "new"]
    means = bnp.integral(idata, "y", lambda y: y, by=labels)
    medians = bnp.quantile(idata, "y", 0.5, by=labels)
    assert means.dims == medians.dims == ("chain", "draw", "kind")
    assert bnp.quantile(idata, "y", [0.1, 0.9]).dims == ("chain", "draw", "kind", "q")
    for label in labels:
        density = bnp.predict(idata, "y", NODES, by=label).values
        np.testing.assert_allclose(means.sel(kind=label), density @ (NODES * WEIGHTS), atol=1e-6)
        end = medians.sel(kind=label).values[0, 0]
        below = bnp.predict(idata, "y", end * NODES, by=label).values[0, 0] @ (end * WEIGHTS)
        assert below == pytest.approx(0.5, abs=1e-4)
    assert bnp.integral(idata, "y", by="high").dims == ("chain", "draw")


def test_a_new_label_has_the_prior():
    process, k = bnp.Series(1, 2, domain=(0, 1)), np.arange(1, 12)
    model = density_model(VALUES, process, by=KINDS, solver=SMALL["solver"])
    idata = at_centre(model).isel(draw=[0] * 400)
    logs = np.log(bnp.predict(idata, "y", [0.0, 1.0], by="new").values)
    variance = np.sum((2 * (k + 1.0) ** -1.5 * np.sqrt(2) * (1 - (-1.0) ** k)) ** 2)
    assert_mean(np.diff(logs), 0)
    assert_mean(np.diff(logs) ** 2, variance)


def test_new_samples_follow_their_groups(fit):
    model, idata = fit
    options = {"random_seed": 0, "progressbar": False, "compile_kwargs": PYTHON}
    new = pm.sample_posterior_predictive(idata, model, **options).posterior_predictive["y"].values
    means = bnp.predict(idata, "y", NODES) @ xr.DataArray(NODES * WEIGHTS, dims="point")
    for label in LAWS:
        assert_mean(new[..., KINDS == label].mean(axis=2) - means.sel(kind=label).values, 0)


def test_saved_draws_predict_the_same(fit, tmp_path):
    _, idata = fit
    idata.to_netcdf(tmp_path / "fit.nc")
    opened = az.from_netcdf(tmp_path / "fit.nc")
    assert bnp.predict(opened, "y", [0.3]).identical(bnp.predict(idata, "y", [0.3]))


def test_the_plot_has_a_labelled_line_for_each_group(fit):
    _, idata = fit
    [ax] = bnp.plot_density(idata, "y").viz["figure"].item().axes
    texts = ax.get_legend().get_texts()
    assert sorted(text.get_text().strip() for text in texts) == sorted(LAWS)
    assert not any(text.get_parse_math() for text in texts)
    for line, text in zip(ax.lines, texts, strict=True):
        expected = bnp.predict(idata, "y", line.get_xdata(), by=text.get_text().strip())
        np.testing.assert_allclose(line.get_ydata(), expected.mean(("chain", "draw")))
    assert len(bnp.plot_density(idata, "y", by="high").viz["figure"].item().axes[0].lines) == 1
    plt.close("all")


def test_missing_rows_are_left_out_with_their_labels():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"])[np.arange(120) % 2].tolist()
    with pytest.warns(UserWarning, match="2 of 122"):
        model = density_model(
            np.r_[np.nan, np.nan, VALUES], bnp.Series(1, 5), by=[None, days[1], *days], **SMALL
        )
    expected = at_centre(density_model(VALUES, bnp.Series(1, 5), by=days, **SMALL))
    assert bnp.predict(at_centre(model), "y", [0.5]).equals(bnp.predict(expected, "y", [0.5]))


_PATH = bnp.Graph(np.eye(10, k=1) + np.eye(10, k=-1))
_PAIRS = np.c_[VALUES, rng.uniform(size=120)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observed", "domain"),
    [
        (_PAIRS, (0, 1)),
        (_PAIRS * [300, 80], bnp.Sphere()),
        (VALUES, bnp.Circle(1)),
        ((10 * VALUES).astype(int), _PATH),
    ],
)
def test_on_any_domain_a_group_is_fitted_as_if_alone(observed, domain):
    options = {"domain": domain, "solver": bnp.solvers.Basis(size=9)}
    options |= {"base": "uniform"} if isinstance(domain, bnp.Sphere) else {}
    model = density_model(observed, bnp.Series(1, 3), by=KINDS, **options)
    idata, own = at_centre(model), observed[KINDS == "high"]
    alone = at_centre(density_model(own, bnp.Series(1, 3), **options))
    np.testing.assert_allclose(
        bnp.predict(idata, "y", own, by="high"), bnp.predict(alone, "y", own), rtol=0.03
    )
    np.testing.assert_allclose(
        log_likelihood(idata, model), np.log(bnp.predict(idata, "y")), atol=1e-3
    )


@pytest.mark.long
def test_rounded_groups_integrate_their_cells_and_the_sum_matches_its_terms():
    rounded = (0.05 + VALUES).round(1) - 0.05
    model = density_model(rounded, bnp.Series(1, 5), by=KINDS, rho=0.5, **SMALL)
    idata = transported_draws(model, 2)
    terms = pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    ).log_likelihood["y"]
    for label in LAWS:
        row = np.argmax(KINDS == label)
        cell = bnp.predict(idata, "y", rounded[row] + 0.1 * (NODES - 0.5), by=label)
        np.testing.assert_allclose(terms[..., row], np.log(cell.values @ WEIGHTS), atol=1e-3)
    plain, point = logp_and_gradient(model)
    summed, _ = logp_and_gradient(model, REWRITTEN["mode"])
    for one, other in zip(plain(point + 0.1), summed(point + 0.1), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-6)


@pytest.mark.long
def test_posterior_matches_plain_pymc():
    k, labels, at = np.arange(12), sorted(LAWS), [0.2, 0.5, 0.8]

    def features(x):
        return np.where(k, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, k))

    sums = np.array([features(VALUES[KINDS == label]).sum(axis=0) for label in labels])
    counts = KINDS.value_counts()[labels].to_numpy()
    with pm.Model() as plain:
        decay = 0.5 + pm.Exponential("y_alpha", 1)
        theta = pm.Normal("u", size=(3, 12)) * 3 * (k + 1.0) ** -decay
        normalisers = pm.math.logsumexp(theta @ features(NODES).T + np.log(WEIGHTS), axis=1)
        pm.Potential("likelihood", 0.7 * ((sums * theta).sum() - counts @ normalisers))
        pm.Deterministic("density", pm.math.exp(theta @ features(at).T - normalisers[:, None]))
    expected = sample(plain, 500, target_accept=0.95).posterior
    model = density_model(
        VALUES, bnp.Series(None, 3, "cosine", domain=(0, 1)), by=KINDS, rho=0.7, **SMALL
    )
    idata = sample(model, 1000)
    assert_same_mean(idata.posterior["y_alpha"], expected["y_alpha"])
    found = bnp.predict(idata, "y", at).sel(kind=labels).values
    assert_same_mean(found.reshape(2, -1, 9), expected["density"].values.reshape(2, -1, 9))
    assert not bnp.diagnose(idata, show=False)
    assert bnp.loo(idata, model=model).n_data_points == len(VALUES)


@pytest.mark.long
def test_groups_that_differ_in_place_and_spread_are_each_followed():
    laws, sizes = [stats.norm(0, 1), stats.norm(3, 0.1), stats.gamma(3, 10, 2)], [300, 200, 300]
    own = np.random.default_rng(1)
    values = np.concatenate([law.rvs(size, own) for law, size in zip(laws, sizes, strict=True)])
    idata = at_centre(density_model(values, by=np.repeat([0, 1, 2], sizes)))
    for label, law in enumerate(laws):
        new = law.rvs(2000, own)
        ratios = bnp.predict(idata, "y", new, by=label).values.ravel() / law.pdf(new)
        assert np.mean(1 - np.minimum(ratios, 1)) < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": KINDS[:9]}, "one label for each of the 120 rows of observed"),
        ({"by": "kind"}, "one label for each of the 120 rows of observed"),
        ({"by": KINDS.where(KINDS != "high")}, "by is missing"),
        ({"by": KINDS, "given": VALUES**2}, "not available with given="),
        ({"by": np.arange(120), "solver": bnp.solvers.Basis(size=99)}, "limit is 10,000"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        density_model(VALUES, bnp.Series(), **SMALL | options)
