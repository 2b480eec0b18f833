"""A basis grows or shrinks to what the likelihood shows, and its draws serve every later call."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import cholesky
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_model
from scipy import stats
from support import (
    PYTHON,
    at_centre,
    central_differences,
    condition,
    on_flat_values,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.solvers.resolution import feature_labels, read_labels

DRAWS = ("chain", "draw")
LEVELS = st.integers(0, 10**8) | st.integers(-48, -1)
_rng = np.random.default_rng(0)
X = np.sort(_rng.uniform(0, 10, 300))
SMOOTH, ROUGH = (np.sin(rate * X) + _rng.normal(0, 0.2, 300) for rate in (1, 25))


def refitted(**options):
    """A regression that was built on a smooth response, and now has a rough one."""
    with pm.Model() as model:
        x, y = pm.Data("x", X), pm.Data("y", SMOOTH)
        bnp.Regression("f", bnp.SqExp(), x, observed=y, mean=0, **options)
        pm.set_data({"y": ROUGH})
    return model


def counts(x, y, process=None, **options):
    with pm.Model() as model:
        f = bnp.Latent("f", process or bnp.SqExp(), x, **options)
        pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 5) + f), observed=y)
    return model


def with_known_noise(y=SMOOTH):
    """A `Latent`, which starts from a generous basis, with a posterior in closed form."""
    with pm.Model() as model:
        pm.Normal("y", bnp.Latent("f", bnp.SqExp(), X), 0.2, observed=pm.Data("response", y))
    return model


def error_at_mode(model, x, truth):
    mode = at_centre(model)
    f = bnp.predict(mode, "f", x) + mode.posterior.get("intercept", 0)
    return np.sqrt(np.mean((f.values.ravel() - truth) ** 2))


def built_size(model):
    return model["f_coef"].owner.op.field.expansion.size


@pytest.fixture(scope="module")
def model():
    return refitted()


@pytest.fixture(scope="module")
def idata(model):
    return transported_draws(model, 5)


@settings(derandomize=True, max_examples=50)
@given(st.integers(3, 5000), st.integers(1, 10**9 - 1), st.lists(LEVELS, max_size=2))
def test_labels_hold_the_fingerprint_and_the_resolution(size, fingerprint, levels):
    labels = feature_labels(size, fingerprint, (*levels, 1))
    assert read_labels(labels) == (fingerprint, (*levels, 1))
    assert len(set(labels)) == size


def test_a_refit_gives_the_posterior_of_the_named_process(model):
    mode = at_centre(model)
    assert mode.posterior["f_coef"].size > built_size(model)
    ls, scale, sigma = (mode.posterior[f"f_{one}"].item() for one in ("ls", "scale", "sigma"))
    assert sigma == pytest.approx(0.2, rel=0.2)
    expected, _ = condition(lambda a, b: sqexp(a, b, ls, scale), X, ROUGH, sigma**2, X)
    np.testing.assert_allclose(bnp.predict(mode, "f").values.ravel(), expected, atol=0.01)


def test_a_basis_sized_by_hand_stays_and_is_refused():
    with pytest.raises(ValueError, match="too small"):
        refitted(solver=bnp.solvers.Basis(max_bandwidth=45)).initial_point()


def test_the_gradient_is_right_without_any_rewrite(model):
    logp = model.logp()
    slopes = pt.concatenate([one.ravel() for one in pt.grad(logp, model.value_vars)])
    evaluate, start = on_flat_values(model, [logp, slopes])
    point = start + 0.3 * np.random.default_rng(0).normal(size=len(start))
    directions = np.random.default_rng(1).normal(size=(4, len(start)))
    found = central_differences(lambda at: evaluate(point + at @ directions)[0], np.zeros(4))
    np.testing.assert_allclose(found, directions @ evaluate(point)[1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("route", [lambda one: one, freeze_model], ids=["plain", "frozen"])
def test_prior_draws_do_not_depend_on_the_pilot(route):
    model = route(counts(X[:40], np.arange(40) % 7, bnp.SqExp(pm.LogNormal.dist(4.5, 0.1), 1)))
    options = {"model": model, "random_seed": 0, "compile_kwargs": PYTHON}
    before = pm.sample_prior_predictive(3, **options)
    assert model.initial_point()["f_coef_transport__"].size != built_size(model)
    after = pm.sample_prior_predictive(3, **options)
    np.testing.assert_array_equal(bnp.predict(before, "f"), bnp.predict(after, "f"))
    assert before.prior["f_coef"].equals(after.prior["f_coef"])
    np.testing.assert_array_equal(before.prior_predictive["y"], after.prior_predictive["y"])


def test_draws_predict_after_a_merge_with_earlier_prior_draws_and_a_save(tmp_path):
    model = refitted()
    prior = pm.sample_prior_predictive(3, model=model, random_seed=0, compile_kwargs=PYTHON)
    idata = transported_draws(model, 3)
    expected = bnp.predict(idata, "f", [1.0, 11.0])
    idata.update(prior)
    idata.to_netcdf(tmp_path / "draws.nc")
    found = bnp.predict(az.from_netcdf(tmp_path / "draws.nc"), "f", [1.0, 11.0])
    np.testing.assert_allclose(found, expected)


def test_a_model_built_again_scores_the_finer_draws(idata):
    options = {"progressbar": False, "compile_kwargs": PYTHON, "extend_inferencedata": False}
    terms = pm.compute_log_likelihood(idata, model=refitted(), **options)["f"]
    f, sigma = bnp.predict(idata, "f").values, idata.posterior["f_sigma"].values[..., None]
    expected = -0.5 * ((ROUGH - f) / sigma) ** 2 - np.log(np.sqrt(2 * np.pi) * sigma)
    np.testing.assert_allclose(terms, expected, atol=1e-3)


def test_each_copy_of_a_model_has_its_own_resolution(model, idata):
    smooth = model.copy()
    pm.set_data({"y": SMOOTH}, model=smooth)
    assert error_at_mode(smooth, X, np.sin(X)) < 0.08
    assert len(smooth.coords["f_feature"]) <= built_size(model) < len(idata.posterior["f_feature"])
    assert error_at_mode(model, X, np.sin(25 * X)) < 0.2


def test_coefficients_without_their_transform_keep_their_basis():
    with pytest.raises(ValueError, match="too small"):
        remove_value_transforms(refitted(), vars=["f_coef"]).initial_point()


def test_only_the_term_that_needs_it_grows():
    x = np.random.default_rng(1).uniform(size=(600, 2))
    truth = 3 + np.sin(3 * x[:, 0]) + 0.7 * np.sin(330 * x[:, 1])
    process = bnp.Sum(slow=bnp.SqExp(active_dims=[0]), quick=bnp.SqExp(active_dims=[1]))
    with pm.Model() as model:
        y = pm.Data("y", np.sin(3 * x).sum(axis=1) + 2 + _rng.normal(0, 0.2, 600))
        bnp.Regression("f", process, x, observed=y)
        pm.set_data({"y": truth + np.random.default_rng(2).normal(0, 0.2, 600)})
    assert error_at_mode(model, x, truth) < 0.17
    _, (_, slow, quick) = read_labels(model.coords["f_feature"])
    assert slow == 0 < quick


def test_log_densities_are_comparable_between_resolutions():
    with pm.Model() as model:
        bnp.Regression("f", bnp.SqExp(), X, observed=SMOOTH)
    pilots = [Pilot(Snapshot(model, (), {"f_coef": (0, level)})) for level in (0, 4, -2)]
    built, *others = (one.objective.evaluate(one.snapshot.start)[0] for one in pilots)
    np.testing.assert_allclose(others, built, atol=0.01)


@pytest.fixture(scope="module")
def shrunk():
    model = with_known_noise()
    return model, transported_draws(model, 100)


def test_a_smaller_basis_keeps_the_evidence_wherever_it_is_plausible(shrunk):
    model, idata = shrunk
    assert idata.posterior.sizes["f_feature"] < built_size(model) / 3
    assert not any("too small" in one for one in bnp.diagnose(idata, show=False))
    _, resolution = read_labels(idata.posterior["f_feature"])
    pilot, gaps = Pilot(Snapshot(model, (), {"f_coef": resolution})), []
    unit = stats.iqr(SMOOTH, scale="normal")
    for bandwidth, scale in ((a, s) for a in np.geomspace(1.5, 30, 16) for s in (0.4, 1, 4)):
        kernel = sqexp(X, X, np.ptp(X) / np.sqrt(2) / bandwidth, scale) + 0.04 * np.eye(len(X))
        exact = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(cholesky(kernel)))
        prior = stats.gamma.logpdf(bandwidth, 2, scale=5) + stats.halfcauchy.logpdf(scale, 0, unit)
        expected = exact.logpdf(SMOOTH) + prior + np.log(bandwidth * scale)
        pilot.laplace.refit(point := np.log([bandwidth, scale]), np.ones(2))
        gaps.append((expected, pilot.objective.evaluate(point)[0] - expected))
    expected, errors = np.transpose(gaps)
    assert expected[-3:].max() < expected.max() - 10
    np.testing.assert_allclose(errors[expected > expected.max() - 10], 0, atol=0.1)


def test_draws_of_a_smaller_basis_are_saved_predict_and_serve_a_model_built_again(shrunk, tmp_path):
    idata = shrunk[1].isel(draw=slice(3))
    f = bnp.predict(idata, "f", [*X, 11.0]).values
    options = {"model": with_known_noise(), "random_seed": 0, "compile_kwargs": PYTHON}
    prior = pm.sample_prior_predictive(3, **options)
    assert prior.prior.sizes["f_feature"] == built_size(shrunk[0])
    idata.update(prior)
    idata.to_netcdf(tmp_path / "draws.nc")
    idata = az.from_netcdf(tmp_path / "draws.nc")
    np.testing.assert_allclose(bnp.predict(idata, "f", [*X, 11.0]), f)

    y = pm.sample_posterior_predictive(idata, progressbar=False, **options).posterior_predictive
    assert np.std(y["y"].values - f[..., :-1]) == pytest.approx(0.2, abs=4.5 * 0.2 / np.sqrt(1800))
    options = {"model": with_known_noise(), "progressbar": False, "compile_kwargs": PYTHON}
    terms = pm.compute_log_likelihood(idata, extend_inferencedata=False, **options)["y"]
    np.testing.assert_allclose(terms, stats.norm(f[..., :-1], 0.2).logpdf(SMOOTH), atol=1e-3)


def test_a_basis_that_shrank_is_whole_again_for_new_data(shrunk):
    rough = shrunk[0].copy()
    pm.set_data({"response": ROUGH}, model=rough)
    assert error_at_mode(rough, X, np.sin(25 * X)) < 0.2


def test_a_basis_does_not_shrink_past_a_second_mode():
    def evidence(y, ls):
        kernel = sqexp(X, X, ls) + 0.04 * np.eye(len(X))
        return stats.multivariate_normal.logpdf(
            y, cov=stats.Covariance.from_cholesky(cholesky(kernel))
        )

    # Make a quick wave just too weak to win, under a prior that is flat in the log bandwidth.
    lengths = np.geomspace(0.2, 3, 20)
    for amplitude in np.arange(0.1, 0.4, 0.005):
        profile = np.array(
            [evidence(y := SMOOTH + amplitude * np.sin(8 * X), ls) for ls in lengths]
        )
        if profile[:7].max() > profile.max() - 6:
            break
    assert profile[7:12].min() < profile[:7].max() - 3 < profile.max() - 4
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.SqExp(pm.LogNormal.dist(2, 10), 1), X)
        pm.Normal("y", f, 0.2, observed=y)
    assert at_centre(model).posterior["f_ls"].item() > 1
    _, resolution = read_labels(model.coords["f_feature"])
    pilot = Pilot(Snapshot(model, (), {"f_coef": resolution}))
    second = np.ptp(X) / np.sqrt(2) / lengths[profile[:7].argmax()]
    assert pilot.shortfall("f_coef", np.log([second])) is None


def test_only_the_term_that_can_shrinks():
    x = np.random.default_rng(1).uniform(size=(400, 2))
    truth = 3 + 0.5 * np.sin(3 * x[:, 0]) + 0.7 * np.sin(200 * x[:, 1])
    process = bnp.Sum(slow=bnp.SqExp(active_dims=[0]), quick=bnp.SqExp(active_dims=[1]))
    model = counts(x, np.random.default_rng(2).poisson(np.exp(truth)), process)
    model.initial_point()
    slow, quick = (*read_labels(model.coords["f_feature"])[1], 0)[:2]
    assert slow < -4 and quick > -4


@pytest.mark.slow
def test_a_cycle_beyond_the_built_basis_is_found_in_counts():
    x = np.arange(900.0)
    truth = 3 + 0.5 * np.sin(x / 60) + 0.5 * np.sin(2 * np.pi * x / 4.5)
    model = counts(x, np.random.default_rng(0).poisson(np.exp(truth)))
    assert error_at_mode(model, x, truth) < 0.28  # 0.35 without the cycle
    assert at_centre(model).posterior["f_ls"].item() < 2


@pytest.mark.long
def test_a_latent_turns_to_vecchia_past_the_limit_of_a_basis():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2_100, 2))
    truth = 2 + np.sin(150 * x[:, 0]) + x[:, 1]
    y = rng.poisson(np.exp(truth))
    model = counts(x, y)
    assert error_at_mode(model, x, truth) < 0.15  # 0.71 without the stripes
    mode = at_centre(model)
    assert mode.posterior.sizes["f_feature"] == len(x)
    options = {"progressbar": False, "compile_kwargs": PYTHON, "extend_inferencedata": False}
    terms = pm.compute_log_likelihood(mode, model=counts(x, y), **options)["y"]
    eta = bnp.predict(mode, "f") + mode.posterior["intercept"]
    np.testing.assert_allclose(terms, stats.poisson(np.exp(eta)).logpmf(y), atol=1e-3)


@pytest.mark.slow
def test_a_likelihood_that_reads_f_elsewhere_keeps_a_basis():
    with counts(X[:40], np.arange(40) % 7, bnp.SqExp(pm.LogNormal.dist(4.5, 0.1), 1)) as alone:
        assert bnp.describe(show=False)["solver"].tolist() == ["exact"]
    with pm.Model():
        f = bnp.Latent("f", bnp.SqExp(pm.LogNormal.dist(4.5, 0.1), 1), X[:40])
        pm.Poisson("y", pm.math.exp(1 + f), observed=np.arange(40) % 7)
        pm.Normal("other", bnp.evaluate(f, [X[:2].mean()]), 1, observed=[0.0])
        [(solver, size)] = bnp.describe(show=False)[["solver", "size"]].values
    assert solver == "basis"
    assert size > built_size(alone)


@pytest.mark.slow
def test_empirical_bayes_refines_too():
    fit = bnp.empirical_bayes(refitted(), draws=50, random_seed=0)
    assert fit.posterior["f_sigma"].values[0, 0] == pytest.approx(0.2, rel=0.2)
    assert np.std(bnp.predict(fit, "f").mean(DRAWS) - np.sin(25 * X)) < 0.2


@pytest.mark.slow
@pytest.mark.long
def test_a_function_for_the_noise_leaves_a_markov_mean_easy_to_sample():
    x = np.linspace(0, 1, 150)
    y = np.sin(5 * x) + np.random.default_rng(3).normal(0, 0.03 * np.exp(2.5 * x))
    with pm.Model() as model:
        sd = pm.math.exp(pm.Normal("log_sd", 0, 3) + bnp.RescaledSqExp("g", x))
        pm.Normal("y", bnp.Latent("f", bnp.Matern(1.5), x), sd, observed=y)
    idata = sample(model)
    assert idata.sample_stats["diverging"].mean() < 0.005
    assert az.rhat(idata, var_names=["log_sd", "f_scale"]).to_dataset().to_array().max() < 1.02
