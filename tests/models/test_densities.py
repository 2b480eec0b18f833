"""`LogisticGP` against quadrature, SciPy and plain PyMC."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import PYTHON, assert_mean, assert_same_mean, at_centre, sample, transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.rounding import infer_resolution

rng = np.random.default_rng(0)
WAITS, BETA = rng.exponential(size=200), rng.beta(2, 5, size=150)
PAIRS = pd.DataFrame(rng.multivariate_normal([0, 50], [[1, 7], [7, 100]], 150), columns=["u", "v"])


def density_model(observed, process=None, **options):
    with pm.Model() as model:
        bnp.LogisticGP("y", process, observed=observed, **options)
    return model


def log_likelihood(idata, model):
    found = pm.compute_log_likelihood(idata, model=model, progressbar=False, compile_kwargs=PYTHON)
    return found.log_likelihood["y"].values


def integral(idata, low, high, prefix=()):
    """Integrate each draw, with the tails drawn in by a tangent."""
    nodes, weights = special.roots_sh_legendre(3000)
    start, width = np.arctan(low), np.arctan(high) - np.arctan(low)
    angles = start + width * nodes
    x = np.column_stack([np.tile(prefix, (3000, 1)), np.tan(angles)])
    return bnp.predict(idata, "y", x).values @ (weights * width / np.cos(angles) ** 2)


@pytest.mark.parametrize(
    ("observed", "options", "support"),
    [
        (BETA, {"domain": (0, 1)}, (0, 1)),
        (7 * BETA, {"process": bnp.Series(basis="legendre", domain=(0, 7))}, (0, 7)),
        (WAITS, {"domain": (0, None)}, (0, np.inf)),
        (-WAITS, {"domain": (-np.inf, 0), "process": bnp.Series()}, (-np.inf, 0)),
        (WAITS, {}, (-np.inf, np.inf)),
        (WAITS, {"base": stats.gamma(1.2)}, (0, np.inf)),
        (WAITS, {"base": pm.Normal.dist(1, 2), "domain": (0, 9)}, (0, 9)),
        ([0, 0, 0.5, 1, 1], {"domain": (0, 1)}, (0, 1)),
    ],
)
def test_every_draw_integrates_to_one_on_its_support(observed, options, support):
    model = density_model(observed, **options)
    idata = transported_draws(model, 5)
    np.testing.assert_allclose(integral(idata, *support), 1, atol=1e-5)
    beyond = [
        end + step for end, step in zip(support, (-0.01, 0.01), strict=True) if np.isfinite(end)
    ]
    assert not beyond or (bnp.predict(idata, "y", beyond) == 0).all()
    assert log_likelihood(idata, model).shape == (1, 5, len(observed))


def test_a_linear_f_has_the_closed_form():
    process = bnp.Series(1, 1, "legendre", domain=(0, 1))
    model = density_model(BETA, process, solver=bnp.solvers.Basis(size=2))
    idata = transported_draws(model, 4)
    theta = 2 * np.sqrt(3) * 2**-1.5 * idata.posterior["y_coef"].values[..., 1:]
    np.testing.assert_allclose(
        log_likelihood(idata, model), theta * BETA - np.log(np.expm1(theta) / theta), atol=1e-9
    )


def test_a_point_beyond_the_sample_has_a_sensible_density():
    found = bnp.predict(at_centre(density_model(PAIRS["u"])), "y", [3.5, 5, 10, 100]).values.ravel()
    assert (np.diff(found) < 0).all()
    assert 1e-12 < found[-1] < found[0] < 0.02
    assert found[0] > 1e-4


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_units_do_not_matter(unit):
    scaled = bnp.predict(
        at_centre(density_model(unit * (WAITS + 273))), "y", unit * (WAITS[:9] + 273)
    )
    np.testing.assert_allclose(
        unit * scaled, bnp.predict(at_centre(density_model(WAITS)), "y", WAITS[:9]), rtol=5e-3
    )


def test_dates_have_a_density_per_day():
    start = pd.Timestamp("2020-01-01")
    idata = at_centre(density_model(start + pd.to_timedelta(WAITS, unit="D"), domain=(start, None)))
    expected = bnp.predict(at_centre(density_model(WAITS, domain=(0, None))), "y", [1.0]).item()
    assert bnp.predict(idata, "y", ["2020-01-02"]).item() == pytest.approx(expected, rel=5e-3)


@pytest.mark.slow
def test_two_columns():
    model = density_model(PAIRS, dims="row")
    idata = transported_draws(model, 3)
    u, v = np.sinh(np.linspace(-5, 5, 240)), 50 + 10 * np.sinh(np.linspace(-5, 5, 240))
    found = bnp.predict(idata, "y", {"v": np.tile(v, 240), "u": np.repeat(u, 240)}).values.reshape(
        3, 240, 240
    )
    np.testing.assert_allclose(integrate.simpson(integrate.simpson(found, x=v), x=u), 1, atol=2e-3)
    np.testing.assert_allclose(
        log_likelihood(idata, model), np.log(bnp.predict(idata, "y", PAIRS)), atol=1e-3
    )
    new = pm.sample_posterior_predictive(
        idata, model, random_seed=0, progressbar=False, compile_kwargs=PYTHON
    )
    points = new.posterior_predictive["y"].values.reshape(-1, 2)
    assert stats.spearmanr(points).statistic == pytest.approx(
        stats.spearmanr(PAIRS).statistic, abs=0.15
    )


def test_conditional_density():
    model = density_model(PAIRS["v"] / 10 - 5, given=PAIRS["u"])
    idata = transported_draws(model, 3)
    for u in (-1.0, 0.3, 9.0):  # the last is far beyond the covariates
        np.testing.assert_allclose(integral(idata, -np.inf, np.inf, [u]), 1, atol=1e-3)
    np.testing.assert_allclose(
        log_likelihood(idata, model), np.log(bnp.predict(idata, "y")), atol=1e-3
    )
    grid = np.linspace(-4, 4, 200)
    modes = [
        grid[np.argmax(bnp.predict(at_centre(model), "y", {"u": u + 0 * grid, "v": grid}).values)]
        for u in (-1, 1)
    ]
    np.testing.assert_allclose(modes, [-0.7, 0.7], atol=0.35)


def test_rounded_data_integrate_their_cells_and_grow_no_spikes():
    rounded = np.round(2 * np.random.default_rng(1).normal(size=3000)) / 2
    model = density_model(rounded)
    idata = transported_draws(model, 3)
    cells = np.log(integral(idata, rounded[0] - 0.25, rounded[0] + 0.25) / 0.5)
    np.testing.assert_allclose(log_likelihood(idata, model)[..., 0], cells, atol=1e-5)
    grid = np.linspace(-2, 2, 81)
    assert np.abs(bnp.predict(idata, "y", grid).values - stats.norm.pdf(grid)).max() < 0.06
    new = pm.sample_posterior_predictive(
        idata, model, random_seed=0, progressbar=False, compile_kwargs=PYTHON
    )
    np.testing.assert_allclose(2 * new.posterior_predictive["y"] % 1, 0)


@given(st.sampled_from([1, 0.1, 0.25, 1 / 3, 50]), st.floats(-1e3, 1e3), st.integers(0, 100))
def test_resolution_is_inferred_from_ties(step, offset, seed):
    values = np.random.default_rng(seed).normal(size=60)
    assert infer_resolution(offset + step * np.round(3 * values)) == pytest.approx(step)
    assert infer_resolution(values) == 0
    assert infer_resolution(np.r_[values, values[0]]) == 0


def test_a_peak_far_narrower_than_the_domain_is_resolved():
    model = density_model(0.5 + 0.003 * np.random.default_rng(0).normal(size=300), domain=(0, 1))
    idata = at_centre(model)
    np.testing.assert_allclose(
        log_likelihood(idata, model), np.log(bnp.predict(idata, "y")), atol=1e-3
    )
    assert bnp.predict(idata, "y", [0.5]).mean() == pytest.approx(
        stats.norm.pdf(0, 0, 0.003), rel=0.25
    )


def test_a_narrow_conditional_ridge_is_resolved():
    x = np.linspace(0, 1, 60)
    y = 0.2 + 0.6 * x + 0.02 * np.random.default_rng(0).normal(size=60)
    options = {"given": x, "domain": (0, 1), "solver": bnp.solvers.Basis(size=60)}
    model = density_model(y, bnp.Series(2, 300), **options)
    idata = at_centre(model)
    np.testing.assert_allclose(
        log_likelihood(idata, model), np.log(bnp.predict(idata, "y")), atol=1e-4
    )


@pytest.mark.slow
def test_posterior_matches_plain_pymc():
    k, (nodes, weights) = np.arange(16), special.roots_sh_legendre(200)

    def features(x):
        return np.where(k, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, k))

    with pm.Model() as plain:
        theta = pm.Normal("u", size=16) * 2 * (k + 1.0) ** (-0.5 - pm.Exponential("y_alpha", 1))
        log_normaliser = pm.math.logsumexp(features(nodes) @ theta + np.log(weights))
        pm.Potential(
            "likelihood", 0.7 * (features(BETA).sum(axis=0) @ theta - 150 * log_normaliser)
        )
        pm.Deterministic(
            "density", pm.math.exp(features([0.05, 0.3, 0.7]) @ theta - log_normaliser)
        )
    expected = sample(plain, 2000, target_accept=0.95).posterior
    process, solver = bnp.Series(None, 2, "cosine", domain=(0, 1)), bnp.solvers.Basis(size=16)
    idata = sample(density_model(BETA, process, rho=0.7, solver=solver), 2000)
    assert_same_mean(idata.posterior["y_alpha"], expected["y_alpha"])
    assert_same_mean(bnp.predict(idata, "y", [0.05, 0.3, 0.7]), expected["density"])


def test_new_samples_follow_the_density():
    model = density_model(WAITS, domain=(0, None))
    idata = at_centre(model).isel(draw=[0] * 20)
    new = pm.sample_posterior_predictive(
        idata.posterior.to_dataset().assign_coords(draw=range(20)),
        model,
        random_seed=0,
        progressbar=False,
        compile_kwargs=PYTHON,
    )
    values = new.posterior_predictive["y"].values.reshape(1, -1, 1)
    below = [integral(at_centre(model), 0, end).item() for end in (0.1, 1, 3)]
    assert_mean((values < [0.1, 1, 3]).astype(float), below)


def test_missing_rows_are_left_out():
    with pytest.warns(UserWarning, match="1 of 201"):
        model = density_model(np.r_[WAITS, np.nan])
    np.testing.assert_allclose(
        bnp.predict(at_centre(model), "y", [1]),
        bnp.predict(at_centre(density_model(WAITS)), "y", [1]),
    )


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ([0.2, 1.2], {"domain": (0, 1)}, r"is 1.2 in row 1, outside the support \[0, 1\]"),
        ([2] * 50, {}, "give resolution="),
        (-WAITS, {"base": stats.expon()}, "outside the support"),
        (WAITS, {"base": stats.poisson(2)}, "base must be"),
        (WAITS, {"resolution": -1}, "resolution must be"),
        (WAITS, {"domain": (9, 0)}, "low < high"),
        (WAITS, {"process": bnp.SqExp(ls=1)}, "in place of ls"),
        (WAITS, {"solver": "exact"}, "solver must be"),
        (WAITS, {"given": BETA}, "observed has 200 rows, and given has 150"),
        (np.c_[BETA, 2 * BETA], {}, "too near a line"),
        (np.c_[BETA, 2 * BETA][:10], {}, "too near a line"),
        (WAITS**2, {"given": WAITS}, "or a curve"),
        (np.ones((9, 4)), {}, "observed has 4 columns"),
        (PAIRS, {"domain": [(0, 1)] * 3}, "one for each of the 2"),
    ],
)
def test_bad_input_is_refused(observed, options, message):
    with pytest.raises(ValueError, match=message):
        density_model(observed, **options)


def test_plots():
    idata = transported_draws(density_model(WAITS, domain=(0, None)), 20)
    [ax] = bnp.plot_density(idata, "y").viz["figure"].item().axes
    x, mean = ax.lines[0].get_data()
    assert x[0] == 0
    np.testing.assert_allclose(mean, bnp.predict(idata, "y", x).mean(("chain", "draw")))
    with pytest.raises(ValueError, match="use plot_density"):
        bnp.plot_function(idata, "y")
    conditional = transported_draws(density_model(PAIRS["v"], given=PAIRS["u"]), 5)
    assert bnp.plot_density(conditional, "y").viz["figure"].item().axes[0].get_ylabel() == "v"
    plt.close("all")
