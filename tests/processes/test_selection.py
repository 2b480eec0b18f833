"""Variable selection, against enumeration, quadrature and brute force."""

import itertools

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import PYTHON, assert_mean, at_centre, draws_at, leave_one_out, on_flat_values, sample

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.inference import selection
from pymc_bnp.posterior.draws import Draws

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The effect of Potentials")]
UNIT = {"domain": (0, 1)}


def gram(x, rates, scale=1.0):
    return scale**2 * np.exp(-(((x[:, None] - x) * rates) ** 2).sum(-1))


def evidence(covariance, y, noise_variance):
    total = covariance + noise_variance * np.eye(len(y))
    return -(np.linalg.slogdet(total)[1] + y @ np.linalg.solve(total, y)) / 2


def patterns(inputs):
    return np.array(list(itertools.product((0, 1), repeat=inputs)))


def assert_patterns(idata, name, log_masses):
    """Check each input's inclusion, and the share of each of the likeliest patterns."""
    drawn, masses = idata.posterior[f"{name}_pattern"].values, special.softmax(log_masses)
    every, top = patterns(drawn.shape[-1]), np.argsort(masses)[-3:]
    assert 0.1 < masses.max() < 0.7  # so that the chains must move
    assert_mean(drawn.astype(float), masses @ every, reference_error=2e-3)
    is_top = (drawn[:, :, None] == every[top]).all(-1).astype(float)
    assert_mean(is_top, masses[top], reference_error=2e-3)


def test_half_horseshoe_density():
    value = pt.dvector()
    logp = pm.logp(bnp.HalfHorseshoe.dist(0.3), value)
    evaluate = interpret([value], [logp, pt.grad(logp.sum(), value)])
    a = np.geomspace(1e-6, 10, 200)
    z = a**2 / (2 * 0.3**2)
    expected = np.log(np.sqrt(2 / np.pi**3) / 0.3 * np.exp(z) * special.exp1(z))
    found, slope = evaluate(a)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(slope, a / 0.09 * (1 - np.exp(-z) / (z * special.exp1(z))), 1e-7)
    assert np.isfinite(evaluate([1e-150, 1e150])).all()
    below, _ = integrate.quad(lambda at: np.exp(evaluate([at])[0][0]), 0, 0.3)
    assert below == pytest.approx(0.627532, abs=1e-6)


def test_half_horseshoe_draws_with_the_theorys_tau():
    draws = pm.draw(bnp.HalfHorseshoe.dist(n=10, inputs=5, shape=20_000), random_seed=0, **PYTHON)
    assert_mean([draws < 0.586751 / 250], 0.5)


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=5))
def test_sparsity_pattern_spreads_each_size_evenly(sizes):
    every, value = patterns(4), pt.lmatrix()
    [logp] = interpret([value], [pm.logp(bnp.SparsityPattern.dist(4, sizes), value)])(every)
    weights = np.pad(sizes, (0, 5 - len(sizes))) / sum(sizes)
    np.testing.assert_allclose(np.exp(logp), weights[every.sum(1)] / special.comb(4, every.sum(1)))


def test_sparsity_pattern_draws():
    draws = pm.draw(bnp.SparsityPattern.dist(4, size=10_000), random_seed=0, **PYTHON)
    assert_mean([draws], 0.2)
    assert_mean([draws[:, 0] * draws[:, 3]], 0.04)


def test_subspace_is_uniform():
    frames = pm.draw(bnp.Subspace.dist(5, 3), 3000, random_seed=0, **PYTHON)
    projections = np.array([bnp.Subspace.projection(frame, 2) for frame in frames])
    assert_mean([projections.reshape(-1, 25)], 0.4 * np.eye(5).ravel())
    assert stats.kstest(projections.sum((1, 2)) / 5, stats.beta(1, 1.5).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("correlation", "rho"), [pytest.param(0, 1, marks=pytest.mark.slow), (0.98, 0.6)]
)
def test_pattern_probabilities_match_enumeration(correlation, rho):
    rng = np.random.default_rng(6)
    normal = rng.normal(size=(30, 6))
    normal[:, 1] = correlation * normal[:, 0] + np.sqrt(1 - correlation**2) * normal[:, 1]
    x = special.ndtr(normal)
    y = 0.6 * np.sin(4 * x[:, 0]) + 0.5 * x[:, 2] + 0.3 * rng.normal(size=30)
    rates, log_masses = np.geomspace(0.02, 60, 80), []
    for pattern in patterns(6):
        d = max(pattern.sum(), 1)
        prior = stats.gengamma(min(2, 4 / d), d, scale=(2 * 10.0**-d) ** (-1 / d))
        logs = [evidence(gram(x, rate * pattern, 0.4), y, 0.09 / rho) for rate in rates]
        log_masses.append(special.logsumexp(logs + prior.logpdf(rates) + np.log(rates)))
    log_masses += stats.bernoulli(0.4).logpmf(patterns(6)).sum(1)

    select = bnp.SparsityPattern.dist(6, stats.binom(6, 0.4).pmf(np.arange(7)))
    with pm.Model() as model:
        process = bnp.SqExp(scale=0.4, select=select, **UNIT)
        bnp.Regression("y", process, x, observed=y, sigma=0.3, mean=0, rho=rho)
    idata = sample(model, 2500, tune=500)
    assert idata.sample_stats["pattern_moves"].mean() > 0.05
    assert_patterns(idata, "y", log_masses)


@pytest.mark.long
def test_pattern_under_a_bernoulli_likelihood_matches_brute_force():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(20, 3))
    y = rng.random(20) < special.expit(5 * (x[:, 0] - 0.5))
    normals, log_masses = rng.normal(size=(20, 400_000)), []
    for pattern in patterns(3):
        f = np.linalg.cholesky(gram(x, 1.5 * pattern, 2) + 1e-9 * np.eye(20)) @ normals
        log_masses.append(special.logsumexp(special.log_expit((2 * y[:, None] - 1) * f).sum(0)))
    with pm.Model() as model:
        own = bnp.SparsityPattern("f_pattern", 3, sizes=[1, 3, 3, 1])
        f = bnp.Latent("f", bnp.SqExp(1.5, 2, select=own, **UNIT), x)
        pm.Bernoulli("y", logit_p=f, observed=y)
    assert_patterns(sample(model, 2500, tune=300), "f", log_masses)


@pytest.mark.long
def test_pattern_in_a_conditional_density_matches_brute_force():
    rng = np.random.default_rng(0)
    x = np.r_[[[0, 0], [1, 1]], rng.uniform(size=(8, 2))]
    y = np.clip(0.1 + 0.8 * x[:, 0] + 0.1 * rng.normal(size=10), 0.02, 0.98)
    nodes, weights = special.roots_sh_legendre(24)
    values, count = np.r_[nodes, y][:, None], 40_000
    # The response's bandwidth has its default prior, taken here at the quantiles.
    rates = stats.gamma(2, scale=5).ppf((np.arange(40) + 0.5) / 40).clip(0.5)
    roots = [np.linalg.cholesky(gram(values, rate) + 1e-9 * np.eye(34)) for rate in rates]
    along = np.concatenate([rng.normal(size=(count // 40, 10, 34)) @ root.T for root in roots])
    log_masses = []
    for pattern in patterns(2):
        f = np.linalg.cholesky(gram(x, 1.5 * pattern) + 1e-9 * np.eye(10)) @ along
        logs = np.einsum("sii->s", f[..., 24:]) - np.log(np.exp(f[..., :24]) @ weights).sum(1)
        log_masses.append(special.logsumexp(logs))
    process = bnp.SqExp(1.5, 1, select=bnp.SparsityPattern.dist(2, [1, 2, 1]))
    solver = bnp.solvers.Basis(max_bandwidth=25)
    with pm.Model() as model:
        bnp.LogisticGP("y", process, observed=y, given=x, domain=(0, 1), solver=solver)
    idata = sample(model, 500, tune=150)
    drawn = idata.posterior["y_pattern"].values.astype(float)
    assert_mean(drawn, special.softmax(log_masses) @ patterns(2), reference_error=0.015)
    few, grid = idata.isel(draw=slice(0, None, 100)), (np.arange(400) + 0.5) / 400
    for row in (x[3], [0.3, 1.4]):
        density = bnp.predict(few, "y", np.column_stack([np.tile(row, (400, 1)), grid]))
        np.testing.assert_allclose(density.mean("point"), 1, atol=2e-3)


@pytest.mark.parametrize(
    "select", ["horseshoe", pytest.param("exponential", marks=pytest.mark.slow)]
)
def test_bandwidths_match_quadrature(select):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(25, 2))
    y = np.sin(4 * x[:, 0]) + 0.2 * rng.normal(size=25)
    logs = np.linspace(-14, 3, 100)
    z = np.exp(2 * logs) / (2 * 0.5**2)
    prior = logs + (np.log(special.hyperu(1, 1, z)) if select == "horseshoe" else -np.exp(logs))
    grid = np.array(list(itertools.product(logs, repeat=2)))
    heights = [evidence(gram(x, np.exp(at)), y, 0.04) for at in grid]
    masses = special.softmax(heights + np.add.outer(prior, prior).ravel())
    with pm.Model() as model:
        process = bnp.SqExp(scale=1, select=select, **UNIT)
        bnp.Regression("y", process, x, observed=y, sigma=0.2, mean=0)
    idata = sample(model)
    assert idata.posterior.attrs["inference_library"] == "nutpie"
    assert_mean(np.log(idata.posterior["y_bandwidth"]), masses @ grid)
    found = bnp.inclusion(idata, "y")
    assert found[0] > 0.99 and found[1] < 0.3
    expected = (idata.posterior["y_bandwidth"] > 0.2).mean(("chain", "draw"))
    np.testing.assert_allclose(bnp.inclusion(idata, "y", threshold=0.2), expected)


@pytest.mark.long
def test_subspace_of_learnt_dimension_matches_quadrature():
    rng = np.random.default_rng(2)
    x = rng.uniform(size=(14, 2))
    y = np.sin(3 * x[:, 0] + 2 * x[:, 1]) + 0.4 * rng.normal(size=14)
    angles = np.pi * np.arange(200) / 200
    lines = [evidence(gram(x @ [[np.cos(a)], [np.sin(a)]], 2), y, 0.16) for a in angles]
    masses = special.softmax([*(lines - np.log(200)), evidence(gram(x, 2), y, 0.16)])
    with pm.Model() as model:
        process = bnp.SqExp(2, 1, select="subspace", domain=[(0, 1), (0, 10)])
        bnp.Regression("y", process, x * [1, 10], observed=y, sigma=0.4, mean=0)
    posterior = sample(model, 2500, tune=500).posterior
    assert_mean(posterior["y_dimension"].astype(float), 1 + masses[-1])
    # The projection is in the inputs' own units.
    turned = np.arctan2(np.sin(angles) / 10, np.cos(angles))
    assert_mean(posterior["y_projection"][..., 0, 1], masses[:-1] @ np.sin(2 * turned) / 2)


FRAME = pd.DataFrame(np.random.default_rng(4).uniform(size=(60, 3)), columns=["a", "$b$", "c"])
FRAME = FRAME.assign(site=["north", "south", "east"] * 20, rig=pd.Categorical([7, 9] * 30), k=1.0)
RESPONSE = 2 * np.sin(4 * FRAME["a"]) + 2 * (FRAME["site"] == "east")
RESPONSE += 0.2 * np.random.default_rng(5).normal(size=60)


@pytest.fixture(scope="module")
def mixed():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(select="pattern"), FRAME, observed=RESPONSE)
    return model, sample(model, 600, tune=300)


together = pytest.mark.xdist_group("selection")


@together
def test_inclusion_is_labelled_and_a_constant_column_keeps_its_prior(mixed):
    _, idata = mixed
    found = bnp.inclusion(idata, "y").to_series()
    assert list(found.index) == list(FRAME)
    assert (found[["a", "site"]] > 0.95).all() and (found[["$b$", "c", "rig"]] < 0.2).all()
    assert_mean(idata.posterior["y_pattern"].sel(y_input="k").astype(float), 1 / 7)
    top = bnp.top_patterns(idata, "y", 2)
    assert top["inputs"].tolist() == [("a", "site"), ("a", "site", "k")]
    assert top["probability"].sum() == pytest.approx(1, abs=0.1)


@together
def test_predict_averages_over_patterns_after_saving(mixed, tmp_path):
    few = mixed[1].isel(draw=slice(0, None, 20))
    few.to_netcdf(tmp_path / "fit.nc")
    new = FRAME.iloc[:6].assign(a=0.4, k=5.0)
    found = bnp.predict(az.from_netcdf(tmp_path / "fit.nc"), "y", new[new.columns[::-1]])
    np.testing.assert_allclose(found, bnp.predict(few, "y", new))
    assert found["site"].values.tolist() == new["site"].tolist()
    truth = 2 * np.sin(1.6) + 2 * (new["site"] == "east")
    np.testing.assert_allclose(found.mean(("chain", "draw")), truth, atol=0.3)
    for column, value in (("site", "west"), ("rig", 8)):
        with pytest.raises(ValueError, match=rf"'{column}'.*not one of its categories"):
            bnp.predict(few, "y", new.assign(**{column: value}))


@together
def test_standard_calls_under_a_pattern(mixed):
    model, few = mixed[0], mixed[1].isel(draw=slice(0, None, 60))
    options = {"progressbar": False, "compile_kwargs": PYTHON}
    terms = pm.compute_log_likelihood(few.copy(), model=model, **options).log_likelihood["y"]
    law = stats.norm(bnp.predict(few, "y"), few.posterior["y_sigma"].values[..., None])
    draws = Draws(few, "y")
    for found, process, (*_, sigma) in zip(
        terms.values.reshape(-1, 60), draws.processes, draws.coefficients, strict=True
    ):
        covariance = process.kernel(draws.inputs, draws.inputs) + sigma**2 * np.eye(60)
        expected = leave_one_out(covariance, RESPONSE.values - RESPONSE.mean())
        np.testing.assert_allclose(found, expected, atol=1e-3)
    new = pm.sample_posterior_predictive(few, model, random_seed=0, **options)
    assert_mean(new.posterior_predictive["y"].values[..., :5] - law.mean()[..., :5], 0)
    prior = pm.sample_prior_predictive(200, model, random_seed=0, compile_kwargs=PYTHON)
    assert_mean(prior.prior["y_size"].astype(float), 6 / 7)
    for derived in (model.copy(), cloudpickle.loads(cloudpickle.dumps(model))):
        assert derived.initial_point(0)["y_pattern"].tolist() == [1, 0, 0, 1, 0, 0]
    with pytest.raises(ValueError, match="discrete"):
        bnp.empirical_bayes(model)


@together
def test_diagnose_and_the_plot_show_chains_that_disagree(mixed):
    idata = mixed[1].isel(draw=slice(0, None, 10)).copy(deep=True)
    assert not [one for one in bnp.diagnose(idata, show=False) if "uses the inputs" in one]
    idata.posterior["y_pattern"].values[0, :, 1] = 1
    assert [one for one in bnp.diagnose(idata, show=False) if "uses the inputs ['$b$']" in one]
    [ax] = bnp.plot_inclusion(idata, "y", top=3).viz["figure"].item().axes
    labels = ax.get_yticklabels()
    assert labels[2].get_text() == "$b$" and not labels[2].get_parse_math()
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [1, 1, 0.5], atol=0.05)


def test_categories_are_unordered_and_a_unit_apart():
    x = {"t": [0.0, 1.0, 0.5, 0.0], "kind": ["c", "a", "b", "b"], "n": pd.Categorical([1, 5, 9, 1])}
    found = bnp.SqExp([1.0, 0.5, 2.0], 1, select="horseshoe").covariance(x)
    differ = [np.not_equal.outer(*[np.asarray(x[name])] * 2) for name in ("kind", "n")]
    squares = np.subtract.outer(x["t"], x["t"]) ** 2 + 0.25 * differ[0] + 4 * differ[1]
    np.testing.assert_allclose(found, np.exp(-squares))


def test_derivatives_in_a_subspace_match_differences():
    x = np.random.default_rng(0).uniform(size=(30, 3)) * [1, 2, 3]
    frame = np.array([[1.0, 0], [1, 1], [0, 2]])
    with pm.Model() as model:
        process = bnp.SqExp(1.0, 1, select=frame)
        bnp.Regression("y", process, x, observed=np.sin(x[:, 0] + x[:, 1]), sigma=0.1)
    step, at = np.array([[0.02, 0, 0], [0, 0.02, 0]]), np.array([0.5, 1, 1.5])
    tree = at_centre(model)
    f = bnp.predict(tree, "y", at + np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) @ step)
    cross = bnp.predict(tree, "y", [at], derivative=[1, 1, 0]).item()
    assert cross == pytest.approx(f.values.ravel() @ [1, -1, -1, 1] / 0.04**2, abs=0.02)


@pytest.mark.parametrize("select", ["pattern", "horseshoe", "subspace"])
def test_pilot_finds_an_interaction_without_main_effects(select):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size=(80, 6))
    with pm.Model() as model:
        y = 3 * x[:, 1] * x[:, 4] + 0.2 * rng.normal(size=80)
        bnp.Regression("y", bnp.SqExp(select=select), x, observed=y)
    start = draws_at(model, [on_flat_values(model, [])[1]])
    assert bnp.inclusion(start, "y", threshold=0.3).values.tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("select", ["horseshoe", "exponential", "pattern"])
def test_pilot_finds_a_quick_input_beside_slow_ones(select):
    x = (rng := np.random.default_rng(0)).uniform(size=(200, 5))
    y = np.sin(25 * x[:, 0]) + np.sin(6 * x[:, 1]) + x[:, 2] + rng.normal(0, 0.3, 200)
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(select=select), x, observed=y)
    start = draws_at(model, [on_flat_values(model, [])[1]])
    assert bnp.inclusion(start, "y", threshold=1).values.tolist() == [1, 1, 0, 0, 0]
    assert start.posterior["y_sigma"].item() < 0.5  # without the quick input it is 0.77


def test_an_error_at_a_trial_point_only_rules_it_out(monkeypatch):
    def fragile(pilot, point):
        if point.max() > 2.5:
            raise FloatingPointError
        return stands(pilot, point)

    stands = selection._evaluate
    monkeypatch.setattr(selection, "_evaluate", fragile)
    x = (rng := np.random.default_rng(0)).uniform(size=(60, 3))
    with pm.Model() as model:
        y = np.sin(4 * x[:, 1]) + rng.normal(0, 0.1, 60)
        bnp.Regression("y", bnp.SqExp(select="horseshoe"), x, observed=y)
    start = draws_at(model, [on_flat_values(model, [])[1]])
    assert bnp.inclusion(start, "y", threshold=0.5).values.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"select": "lasso"}, FRAME, "select must be one of"),
        ({"select": "pattern", "ls": 1}, FRAME, "not with ls"),
        ({"select": "pattern", "dimension": 2}, FRAME, "dimension= needs"),
        ({"select": [1, 0]}, FRAME, "each of the 6 inputs"),
        ({"select": "subspace"}, FRAME, "'site' of x is a category"),
        ({"select": "subspace", "dimension": 4}, FRAME.iloc[:, :3], "from 1 to 3"),
        ({"select": "subspace"}, np.eye(60), "up to 50 inputs"),
        ({"select": "pattern"}, FRAME.astype({"a": str}), "'a' of x holds '0.94.*in row 0"),
        ({}, FRAME[["a", "site"]], r"SqExp\(select=\)"),
    ],
)
def test_bad_selection_is_refused(options, x, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bnp.Regression("y", bnp.SqExp(**options), x, observed=RESPONSE)


def test_selection_has_no_basis():
    with pm.Model(), pytest.raises(ValueError, match="needs the exact solver"):
        bnp.Latent("f", bnp.SqExp(select="pattern"), FRAME, solver="basis")
