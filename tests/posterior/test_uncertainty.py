"""Credible sets and functionals, against closed forms and independent quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from support import X, Y, assert_mean, sample, transported_draws

import pymc_bnp as bnp
from pymc_bnp import credible_ball, credible_band, integral, quantile, shift_and_rescale
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.integrals import _resolving_axes
from pymc_bnp.posterior.kinds import posterior_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("uncertainty")]
K = np.arange(1, 257)


def cosines(x):
    return np.where(K > 1, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, K - 1))


def curves(values, x):
    return xr.DataArray(values, dims=("draw", "point"), coords={"x": ("point", x)})


def assert_share(hits, expected):
    assert abs(np.mean(hits) - expected) < 4.5 * np.sqrt(expected * (1 - expected) / len(hits))


def sequence_draws(y, n, draws, rho=1.0):
    with pm.Model() as model:
        bnp.SequenceModel("f", bnp.Series(1, 1), observed=y, n=n, rho=rho)
    return transported_draws(model, draws)


def density_draws(observed, draws=6, process=None, **options):
    with pm.Model() as model:
        bnp.LogisticGP("y", process or bnp.SqExp(4, 1), observed=observed, **options)
    return transported_draws(model, draws)


@pytest.fixture(scope="module")
def regression():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(ls=1, scale=1), X, observed=Y + 3, sigma=0.1)
    return transported_draws(model, 20)


@pytest.fixture(scope="module")
def density():
    return density_draws(np.random.default_rng(0).gamma(3, size=200))


# Bands and balls


def test_band_of_independent_points_has_sidaks_multiplier():
    values = 3 + np.arange(1, 21) * np.random.default_rng(0).normal(size=(4, 10_000, 20))
    band = credible_band(xr.DataArray(values, dims=("chain", "draw", "point")), 0.9)
    level = (2 * stats.norm.cdf(band.attrs["multiplier"]) - 1) ** 20
    assert level == pytest.approx(0.9, abs=4.5 * np.sqrt(0.09 / 40_000))
    half = stats.norm.ppf((1 + 0.9 ** (1 / 20)) / 2) * np.arange(1, 21)
    np.testing.assert_allclose(band.sel(ci_bound="upper") - 3, half, rtol=0.03)


def test_ball_on_an_uneven_grid_has_the_radius_of_the_coefficients():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 400) ** 2
    coefficients = rng.normal(size=(4000, 256)) * K**-1.5 * (K > 1)
    ball = credible_ball(curves(coefficients @ cosines(x).T, x), 0.8)
    radius = np.quantile(np.linalg.norm(coefficients - coefficients.mean(axis=0), axis=1), 0.8)
    assert ball["radius"].item() == pytest.approx(radius, rel=1e-3)


def test_sets_cover_a_truth_drawn_from_the_prior_at_the_nominal_rate():
    rng, x, n, prior = np.random.default_rng(0), np.linspace(0, 1, 60), 200, K**-3.0
    variance, features = 1 / (1 / prior + n), cosines(x).T
    spread = np.sqrt(variance) * rng.normal(size=(20_000, 256)) @ features
    band, ball = credible_band(curves(spread, x), 0.8), credible_ball(curves(spread, x), 0.8)
    truth = np.sqrt(prior) * rng.normal(size=(2000, 256))
    y = truth + rng.normal(size=truth.shape) / np.sqrt(n)
    errors = curves((truth - n * variance * y) @ features, x)
    assert_share(((band[0] <= errors) & (errors <= band[1])).all("point"), 0.8)
    squares = (ball["weight"] * (errors - ball["center"]) ** 2).sum("point")
    assert_share(np.sqrt(squares) <= ball["radius"], 0.8)


@given(st.floats(0.05, 0.99), st.floats(1, 5), st.floats(-8, 8), st.integers(0, 99))
def test_sets_hold_their_share_in_any_units_and_order(prob, blowup, power, seed):
    rng, unit = np.random.default_rng(seed), 10.0**power
    values, x = rng.normal(size=(200, 12)).cumsum(axis=1), np.sort(rng.integers(0, 9999, 12))
    values[:, 0] = 0.1  # a point without uncertainty
    band, ball = credible_band(values, prob), credible_ball(curves(values, x), prob)
    inside = (band[0].to_numpy() <= values) & (values <= band[1].to_numpy())
    assert inside.all(axis=1).mean() == pytest.approx(prob, abs=0.006)
    order = rng.permutation(12)
    dates = np.datetime64("2020-01-01T00", "s") + x * np.timedelta64(1, "h")
    other = curves(unit * values, dates).isel(point=order).T
    widths = credible_band(other, prob, blowup).diff("ci_bound") / unit
    np.testing.assert_allclose(widths, blowup * band.diff("ci_bound")[:, order], atol=1e-9)
    radius = credible_ball(other, prob, blowup)["radius"].item()
    assert radius == pytest.approx(unit * blowup * ball["radius"].item())


@pytest.mark.parametrize("make", [credible_band, credible_ball])
def test_sets_refuse_what_they_cannot_use(make, regression):
    draws = bnp.predict(regression, "y", X)
    with az.rc_context({"stats.ci_prob": 0.5}):
        assert make(draws).attrs["prob"] == 0.5
    for arguments, message in [
        ((draws, 95), "prob must"),
        ((draws, 0.9, 0.5), "blowup must"),
        ((bnp.predict(regression, "y", X, joint=False),), "joint=True"),
        ((draws.mean(("chain", "draw")),), "several draws"),
        ((draws.where(draws["x"] > 1),), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(*arguments)
    with pytest.raises(TypeError, match=r"bnp\.predict"):
        make(regression)


# Integrals of a function


def test_integrals_match_antiderivatives(regression):
    ends = bnp.predict(regression, "y", [0, np.e, 10]).to_numpy()
    whole = integral(regression, "y", derivative=1)
    np.testing.assert_allclose(whole, ends[..., 2] - ends[..., 0], atol=1e-6)
    part = integral(regression, "y", derivative=1, domain=(np.e, None))
    np.testing.assert_allclose(part, ends[..., 2] - ends[..., 1], atol=1e-6)
    step = integral(regression, "y", lambda x: x > np.e, derivative=1)
    np.testing.assert_allclose(step, part, atol=1e-4)
    by_parts = integral(regression, "y", lambda x: x, derivative=1) + integral(regression, "y")
    np.testing.assert_allclose(by_parts, 10 * ends[..., 2], atol=1e-5)
    assert list(az.summary(whole, kind="stats").index) == ["y_integral"]


def test_integrals_over_dates_count_days(regression):
    start = pd.Timestamp("2021-03-01")
    with pm.Model() as model:
        process = bnp.SqExp(ls=pd.Timedelta(days=1), scale=1)
        bnp.Regression("y", process, start + pd.to_timedelta(X, "D"), observed=Y + 3, sigma=0.1)
    weights = {"all": None, "late": lambda day: day > np.datetime64("2021-03-05")}
    dated = integral(transported_draws(model, 20), "y", weights, domain=("2021-03-02", None))
    plain = integral(regression, "y", {"all": None, "late": lambda x: x > 4}, domain=(1, 10))
    xr.testing.assert_allclose(dated, plain, rtol=1e-5)


@pytest.mark.parametrize(("width", "tolerance"), [(2, 1e-4), (3, 2e-3)])
def test_integrals_over_several_inputs(width, tolerance):
    x = np.random.default_rng(0).uniform(size=(40, width))
    with pm.Model() as model:
        bnp.Regression("y", bnp.Series(3, 1, domain=(0, 2)), x, observed=2 + Y, sigma=0.3)
    draws, (nodes, weights) = transported_draws(model, 3), np.polynomial.legendre.leggauss(14)
    grid = np.stack(np.meshgrid(*[nodes + 1] * width, indexing="ij"), -1).reshape(-1, width)
    cells = np.prod(np.meshgrid(*[weights] * width), axis=0).ravel()
    expected = bnp.predict(draws, "y", grid).to_numpy() @ (cells * grid[:, 0] ** 2 * grid[:, 1])
    found = integral(draws, "y", lambda a, b, *_: a**2 * b, domain=(0, 2))
    np.testing.assert_allclose(found, expected, rtol=tolerance)


def test_integrals_follow_groups_and_terms():
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.SqExp(2, 1), X, by=np.tile(["a", "b"], 20))
        g = bnp.Latent("g", bnp.Sum(line=bnp.Linear(1), wave=bnp.SqExp(3, 1)), X)
        pm.Normal("y", f + g, 0.5, observed=Y)
    draws, grid = transported_draws(model, 4), np.linspace(0, 10, 2001)
    for name, options in [("f", {}), ("f", {"by": "b"}), ("g", {"term": "wave"})]:
        expected = bnp.predict(draws, name, grid, **options).integrate("x")
        found = integral(draws, name, **options)
        assert found.dims == expected.dims
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_integral_of_a_rough_path_has_the_closed_form_variance():
    with pm.Model() as model:
        bnp.Latent("f", bnp.Brownian(released=False, scale=1), [0.0, 0.4, 1.0])
    prior = pm.sample_prior_predictive(500, model=model, random_seed=0)
    assert_mean(integral(prior, "f") ** 2, 1 / 3)


def test_integral_under_the_exact_solver_has_the_closed_form_variance():
    with pm.Model() as model:
        bnp.Latent("f", bnp.SqExp(2, 1), [0.0, 1.0], solver="exact")
    prior = pm.sample_prior_predictive(500, model=model, random_seed=0)
    variance = np.sqrt(np.pi) * (stats.norm.cdf(2 * np.sqrt(2)) - 0.5) - (1 - np.exp(-4)) / 4
    assert_mean(integral(prior, "f") ** 2, variance)


@pytest.mark.parametrize("rho", [1.0, 0.25])
def test_a_smooth_linear_functional_is_bernstein_von_mises(rho):
    """The posterior is normal about the efficient estimate, with variance ‖b‖² / n."""
    n = 1e6
    y = np.sin(K) * K**-1.5 + np.random.default_rng(1).normal(size=256) / np.sqrt(n)
    b = (
        np.where(K > 1, np.sqrt(2), 1)
        * ((-1.0) ** (K - 1) * np.e - 1)
        / (1 + (np.pi * (K - 1)) ** 2)
    )
    draws = shift_and_rescale(integral(sequence_draws(y, n, 2000, rho), "f", np.exp), rho)
    scores = ((draws - b @ y) * np.sqrt(n / ((np.e**2 - 1) / 2))).to_numpy().ravel()
    # The centre is a mean of the draws before they were rescaled.
    assert abs(scores.mean()) < 4.5 / np.sqrt(rho * 2000)
    assert_mean(((scores - scores.mean()) ** 2)[None], 1)
    assert stats.kstest(scores - scores.mean(), "norm").pvalue > 1e-5


def test_shift_and_rescale_keeps_the_centre_and_the_labels():
    np.testing.assert_allclose(shift_and_rescale([0, 2, 10], 0.25), [2, 3, 7])
    draws = xr.Dataset({"a": (("chain", "draw"), [[0, 2, 10]])})
    np.testing.assert_allclose(shift_and_rescale(draws, 0.25, center="median")["a"], [[1, 2, 6]])
    with pytest.raises(ValueError, match="rho must"):
        shift_and_rescale(draws, 2)
    with pytest.raises(ValueError, match="draws must"):
        shift_and_rescale(draws.mean(), 0.5)


# Functionals of a density


def test_moments_and_tails_of_a_density_match_direct_quadrature(density):
    t = np.linspace(-16, 16, 20_001)
    y = 3 + np.sinh(t)
    masses = bnp.predict(density, "y", y).to_numpy() * np.cosh(t) * (t[1] - t[0])
    found = integral(density, "y", {"one": None, "mean": lambda y: y, "square": np.square})
    np.testing.assert_allclose(found["one"], 1, atol=1e-12)
    np.testing.assert_allclose(found["mean"], masses @ y, rtol=1e-6)
    np.testing.assert_allclose(found["square"], masses @ y**2, rtol=1e-4)
    tail = masses @ ((1 + np.sign(t.round(9))) / 2)
    np.testing.assert_allclose(integral(density, "y", domain=(3, np.inf)), tail, atol=1e-6)
    np.testing.assert_allclose(integral(density, "y", lambda y: y > 3), tail, atol=2e-5)
    with pytest.raises(ValueError, match="diverges"):
        integral(density, "y", lambda y: y**3)


@given(q=st.floats(1e-4, 1 - 1e-4))
def test_a_quantile_has_that_probability_below_it(density, q):
    one = density.isel(draw=[0])
    found = quantile(one, "y", q)
    assert found.dims == ("chain", "draw")
    assert integral(one, "y", domain=(None, found.item())).item() == pytest.approx(q, abs=1e-9)


def test_quantiles_of_dates_decode_to_dates():
    days = np.random.default_rng(0).beta(2, 3, 100) * 30
    start = pd.Timestamp("2021-01-01")
    dates = density_draws(start + pd.to_timedelta(days, "D"), domain=("2021-01-01", "2021-01-31"))
    found = quantile(dates, "y", [0.25, 0.5])
    assert len(az.summary(found, kind="stats")) == 2
    decoded = xr.decode_cf(found.to_dataset())["y_quantile"]
    plain = quantile(density_draws(days, domain=(0, 30)), "y", [0.25, 0.5])
    np.testing.assert_allclose((decoded - start.to_numpy()) / np.timedelta64(1, "D"), plain, 1e-5)


def test_functionals_of_two_columns_and_of_a_conditional_density():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.beta(2, 4, 80)}).assign(b=lambda f: f.a + rng.beta(3, 3, 80))
    a, b = np.linspace(0, 1, 201), np.linspace(0, 2, 301)
    grid = np.stack(np.meshgrid(a, b, indexing="ij"), axis=-1).reshape(-1, 2)

    def median(values):
        return np.interp(0.5, cumulative_trapezoid(values, b, initial=0), b)

    joint = density_draws(frame, 1, bnp.SqExp(2, 1), domain=[(0, 1), (0, 2)])
    values = bnp.predict(joint, "y", grid).to_numpy().reshape(201, 301)
    moment = np.trapezoid(np.trapezoid(values * b**2, b) * a, a)
    assert integral(joint, "y", lambda a, b: a * b**2).item() == pytest.approx(moment, rel=1e-3)
    found = quantile(joint, "y", 0.5, column="b").item()
    assert found == pytest.approx(median(np.trapezoid(values, a, axis=0)), abs=1e-4)
    with pytest.raises(ValueError, match="column must"):
        quantile(joint, "y", 0.5)

    conditional = density_draws(frame["b"], 1, bnp.SqExp(2, 1), given=frame["a"], domain=(0, 2))
    found = quantile(conditional, "y", 0.5, given=[0.3, 3.0])
    values = bnp.predict(conditional, "y", {"a": 0.3, "b": b}).to_numpy().ravel()
    assert found["a"].to_numpy().tolist() == [0.3, 3.0]
    assert found[0, 0, 0].item() == pytest.approx(median(values), abs=1e-4)
    np.testing.assert_allclose(integral(conditional, "y", given=[0.3, 3.0]), 1)
    with pytest.raises(ValueError, match="needs given="):
        integral(conditional, "y")


def test_functionals_refuse_what_they_cannot_use(regression, density):
    for call, message in [
        (lambda: integral(regression, "y", domain=(5, 1)), "low < high"),
        (lambda: integral(regression, "y", domain=(0, np.inf)), "infinite"),
        (lambda: integral(regression, "y", domain=[1, 2, 3]), "one such pair"),
        (lambda: integral(regression, "y", lambda x: x[:3]), "one number for each"),
        (lambda: integral(regression, "y", lambda x: np.where(x > 1, x, np.nan)), "weight is"),
        (lambda: integral(regression, "y", noise=True), "without noise"),
        (lambda: integral(regression, "y", given=[1]), "conditional density"),
        (lambda: integral(density, "y", derivative=1), "do not apply"),
        (lambda: quantile(regression, "y", 0.5), "must be a density"),
        (lambda: quantile(density, "y", [0.5, 1]), "q must"),
        (lambda: integral(sequence_draws([1.0], 9, 2), "f", derivative=1), "needs alpha > 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_pseudo_observations_of_a_slope_make_a_function_rise():
    x = np.linspace(0, 10, 150)
    y = np.tanh(x - 5) + 0.2 * np.random.default_rng(0).normal(size=150)
    grid = np.linspace(x.min(), x.max(), 60)
    softness = 0.1 * y.std() / np.ptp(x)
    with pm.Model() as model:
        f = bnp.Regression("y", bnp.SqExp(), x, observed=y)
        slope = bnp.evaluate(f, grid, derivative=1)
        pm.Bernoulli("rising", logit_p=slope / softness, observed=np.ones(len(grid)))
    idata = sample(model, 500, target_accept=0.95)
    curve = bnp.predict(idata, "y", grid)
    assert az.rhat(curve).max() < 1.05
    # A slope of -15 softnesses has a likelihood of 3e-7. Unconstrained draws go far lower.
    assert bnp.predict(idata, "y", grid, derivative=1).min() > -15 * softness
    rising = curve.cumulative("point").max()
    assert (rising.diff("point") >= 0).all()
    assert (rising - curve).max("point").mean() < 0.2 * curve.std(("chain", "draw")).mean()
    assert np.sqrt(((rising.mean(("chain", "draw")) - np.tanh(grid - 5)) ** 2).mean()) < 0.08


def test_integral_of_a_rough_dense_path_takes_few_nodes():
    """Given both ends, the area under Brownian motion has a variance of 1/12."""
    with pm.Model() as model:
        process = bnp.FractionalBrownian(0.5, released=False, scale=1)
        bnp.Regression("y", process, [0.0, 1.0], observed=[0.0, 1.0], sigma=1e-3, mean=0)
    draws = Draws(idata := transported_draws(model, 150), "y")
    probe = posterior_of(draws.thinned(16)).predict
    [axis] = _resolving_axes(draws, draws.field.schema.columns, np.array([[0.0, 1.0]]), probe)
    assert axis.panels.size < 400
    gaps = bnp.integral(idata, "y") - 0.5
    assert_mean(gaps, 0)
    assert_mean(gaps**2, 1 / 12)
