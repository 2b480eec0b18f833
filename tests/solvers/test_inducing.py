"""The inducing-variable solver against Titsias's formulas and the exact solver."""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from large_support import NEW, X, Y, kernel_of, learnt, marginal, method_of, regression
from scipy import stats
from support import (
    PYTHON,
    assert_mean,
    at_centre,
    central_differences,
    logp_and_gradient,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.posterior.approximation import inducing_gap
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.solvers import Inducing
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.inducing import bound, choice
from pymc_bnp.solvers.radial.terms import Terms

AT = [0.3, 0.2, -1, -0.5]
KINDS = ["greedy", "dpp", "population", "sample"]
MATERN = bnp.Matern(2.5, ls=4.0, scale=1.5)


def compiled(process, x):
    terms = Terms(process.place(Schema.read(x), x))
    return terms.kernel(x), terms.coordinates(x), terms


def titsias(process, method, x, y, noise, new):
    """Return the ELBO, the trace, and the variational mean and covariance at `new`."""
    kernel, z = kernel_of(process, x), method.anchors
    mixing = np.eye(len(z)) if method.mixing is None else method.mixing
    uu, uf, ux = mixing.T @ kernel(z, z) @ mixing, *(mixing.T @ kernel(z, one) for one in (x, new))
    q, b = uf.T @ np.linalg.solve(uu, uf), uu + uf @ uf.T / noise
    trace = np.trace(kernel(x, x) - q)
    elbo = (
        stats.multivariate_normal(0 * y, q + noise * np.eye(len(y))).logpdf(y) - trace / noise / 2
    )
    covariance = kernel(new, new) - ux.T @ (np.linalg.inv(uu) - np.linalg.inv(b)) @ ux
    return elbo, trace, ux.T @ np.linalg.solve(b, uf @ y) / noise, covariance


@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        ("sum", Inducing(34)),
        ("learnt-nu", Inducing(34, "sample")),
        ("by-input", Inducing(points=X)),
    ],
)
def test_with_as_many_variables_as_rows_it_is_exact(kind, solver):
    found, expected = (marginal(learnt(kind, one), AT) for one in (solver, "exact"))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("solver", [Inducing(5), Inducing(5, "population")])
def test_gradient_with_few_variables(solver, monkeypatch):
    monkeypatch.setattr(bound, "_KEPT", 0)
    evaluate, start = logp_and_gradient(learnt("sum", solver, sigma=np.linspace(0.3, 1, 34)))
    numerical = central_differences(lambda at: evaluate(at)[0], start + 0.1)
    np.testing.assert_allclose(evaluate(start + 0.1)[1], numerical, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_bound_and_predictions_are_the_variational_ones(kind, tmp_path):
    x, new = X[:, :2], NEW[:, :2]
    model = regression(MATERN, Inducing(7, kind), x, sigma=0.3, mean=0)
    elbo, trace, mean, covariance = titsias(MATERN, method_of(model), x, Y, 0.09, new)
    assert marginal(model)[0] == pytest.approx(elbo, rel=1e-7)
    transported_draws(model, 300).to_netcdf(tmp_path / "draws.nc")
    idata = xr.load_datatree(tmp_path / "draws.nc")
    assert inducing_gap(Draws(idata, "y")) == (7, pytest.approx(trace / 0.09))
    for joint in (False, True):
        found = bnp.predict(idata, "y", new, joint=joint).values - mean
        assert_mean(found, 0)
        assert_mean(found**2, covariance.diagonal())
    assert_mean(found[..., 1:] * found[..., :-1], covariance.diagonal(1))
    above = titsias(MATERN, method_of(model), x, Y, 0.09, new + np.array([1e-5, 0]))[2]
    assert_mean(bnp.predict(idata, "y", new, derivative=[1, 0]), (above - mean) / 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_divergence_falls_with_the_size_and_is_small_by_default(kind):
    x = (rng := np.random.default_rng(0)).uniform(0, 10, 300)
    y, process = np.sin(x) + 0.3 * rng.normal(size=300), bnp.Matern(2.5, ls=2, scale=1)
    evidence = stats.multivariate_normal(0 * y, process.covariance(x) + 0.09 * np.eye(300)).logpdf(
        y
    )
    sizes = (6, 12, 24, 48, None)
    models = [regression(process, Inducing(m, kind), x, y, sigma=0.3, mean=0) for m in sizes]
    *divergences, default = [evidence - marginal(model)[0] for model in models]
    assert (np.diff(divergences) < 0).all() and 0 < divergences[-1] < 0.2
    assert 0 < default < 1.5 and method_of(models[-1]).size < 48


@given(st.floats(0.5, 20), st.floats(0.05, 2), st.integers(1, 34))
def test_bound_is_below_the_evidence(ls, sigma, size):
    process = bnp.Matern(1.5, ls=ls, scale=1)
    law = stats.multivariate_normal(0 * Y, process.covariance(X) + sigma**2 * np.eye(34))
    model = regression(process, Inducing(size), sigma=sigma, mean=0)
    seeded = (field := model["y_coef"].owner.op.field).expansion
    found = seeded.method.evidence(field.process, seeded.data_of(0), 0.0, sigma**2).eval(**PYTHON)
    assert found <= law.logpdf(Y) + 1e-5


def test_subsets_are_drawn_in_proportion_to_their_determinant():
    x, process = np.array([[0], [0.3], [1], [1.2], [3.0]]), bnp.SqExp(ls=1, scale=1)
    kernel, coordinates, _ = compiled(process, x)
    subsets, rng = list(combinations(range(5), 3)), np.random.default_rng(0)
    masses = np.array([np.linalg.det(process.covariance(x)[np.ix_(s, s)]) for s in subsets])
    drawn = [sorted(choice.determinantal(kernel, coordinates, [0, 1, 2], rng)) for _ in range(150)]
    counts = [drawn.count(list(subset)) for subset in subsets]
    assert (stats.binom(150, masses / masses.sum()).pmf(counts) > 1e-6).all()


def test_population_eigenvalues_under_a_normal_design():
    x = np.array([[-2.0], [2.0]])  # of deviation 2
    kernel, _, terms = compiled(bnp.SqExp(ls=1.5, scale=1), x)
    nodes, masses = choice.quadrature(x, np.arange(1), "normal", 100)
    values, _ = choice.spectral(kernel, terms.coordinates(nodes), masses, 8, -np.inf)
    c = (2 / 1.5) ** 2
    ratio = c / (c + 0.5 + np.sqrt(c + 0.25))
    np.testing.assert_allclose(values, (1 - ratio) * ratio ** np.arange(8), rtol=1e-6)


def test_log_likelihood_terms_leave_one_out():
    x = X[:, :2]
    model = regression(MATERN, Inducing(7), x, sigma=0.3, mean=0, rho=0.5)
    idata, expected = transported_draws(model, 2), []
    pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    for i in range(34):
        rest = np.delete(x, i, axis=0), np.delete(Y, i)
        *_, mean, variance = titsias(MATERN, method_of(model), *rest, 0.18, x[[i]])
        expected.append(stats.norm(mean[0], np.sqrt(variance[0, 0] + 0.09)).logpdf(Y[i]))
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 1], expected, atol=1e-6)


def test_own_points_may_be_dates_and_many_joint_points_keep_their_variance():
    days, own = np.linspace(0, 9, 34), np.array([1.0, 4, 8])
    dates, own_dates = (pd.Timestamp("2020") + pd.to_timedelta(one, "D") for one in (days, own))
    process = bnp.Matern(0.5, 10, 1)
    model = regression(process, Inducing(points=own_dates), dates, sigma=0.3, mean=0)
    clean = regression(process, Inducing(points=own), days, sigma=0.3, mean=0)
    assert marginal(model) == pytest.approx(marginal(clean))
    far = bnp.predict(transported_draws(clean, 4), "y", np.linspace(100, 5000, 2500))
    assert abs(float(far.var()) - 1) < 4.5 * np.sqrt(2 / far.size)


def test_size_follows_learnt_hyperparameters_and_diagnose_reports_the_gap(capsys):
    x = (rng := np.random.default_rng(0)).uniform(0, 10, 500)
    y = 100 * np.sin(3 * x) + 10 * rng.normal(size=500)
    for solver, is_enough in (("inducing", True), (Inducing(12), False)):
        idata = bnp.empirical_bayes(regression(bnp.SqExp(), solver, x, y), 20, random_seed=0)
        size, gap = inducing_gap(Draws(idata, "y"))
        assert (gap < 1) == is_enough and size < 40
        assert any("Inducing(size=24)" in one for one in bnp.diagnose(idata)) != is_enough
        assert f"{size} inducing variables of y leave a gap" in capsys.readouterr().out


def test_auto_takes_few_inducing_points_only_if_they_are_enough():
    x = (rng := np.random.default_rng(0)).uniform(size=(5001, 5))
    for ls, expected in ((3.0, "InducingMarginal"), (0.2, "VecchiaMarginal")):
        model = regression(bnp.SqExp(ls=ls, scale=1), "auto", x, rng.normal(size=5001), sigma=1)
        assert type(method_of(model)).__name__ == expected


@pytest.mark.long
def test_a_jump_does_not_cost_a_large_smooth_fit_its_basis():
    x = (rng := np.random.default_rng(0)).uniform(size=(6000, 2))
    f = np.sin(4 * x[:, 0]) * x[:, 1] + 1.5 * (x[:, 0] > 0.5)
    y = rng.normal(f, 0.3)
    with pytest.raises(ValueError, match="leave room for"):
        regression(bnp.SqExp(), "basis", x, y)
    model = regression(bnp.SqExp(), "auto", x, y)
    assert isinstance(model["y_coef"].owner.op.field.expansion, BasisExpansion)
    assert np.std(bnp.predict(at_centre(model), "y")[0, 0] - f) < 0.2  # two thirds of the noise


def sequence(y, n, solver, process):
    with pm.Model() as model:
        bnp.SequenceModel("y", process, observed=y, n=n, operator=lambda k: 1 / k, solver=solver)
    return model


def test_inverse_problem_learns_the_leading_coefficients_and_keeps_the_prior_on_the_rest():
    ranks, process = np.arange(1.0, 41), bnp.Series(alpha=1, scale=1)
    y = np.sin(ranks) / ranks**3 + 0.01 * np.random.default_rng(0).normal(size=40)
    signals = 1e4 * np.linalg.norm(coefficient_root(process, 40), axis=0) ** 2 / ranks**2
    model, kept = sequence(y, 1e4, Inducing(4), process), ranks <= 4
    elbo = stats.norm(0, 0.01 * np.sqrt(1 + kept * signals)).logpdf(y).sum() - signals[4:].sum() / 2
    assert marginal(model)[0] == pytest.approx(elbo, rel=1e-6)
    idata = transported_draws(model, 400)
    centres = kept * 100 * y * np.sqrt(signals) / (1 + signals)
    found = idata.posterior["y_coef"].values[..., :40] - centres
    assert_mean(found[..., :8], 0)
    assert_mean(found[..., :8] ** 2, 1 / (1 + kept * signals)[:8])
    assert inducing_gap(Draws(idata, "y")) == (4, pytest.approx(signals[4:].sum()))
    exact, whole, chosen = (
        marginal(sequence(y, 1e4, one, process))[0] for one in ("auto", Inducing(40), "inducing")
    )
    assert whole == pytest.approx(exact) and 0 < abs(exact - chosen) < 1


def coefficient_root(process, count):
    """Return a root of the covariance of a series' cosine coefficients."""
    nodes = (np.arange(600) + 0.5) / 600
    cosines = np.cos(np.pi * np.outer(nodes, np.arange(count))) * np.sqrt(
        2 - (np.arange(count) == 0)
    )
    covariance = process.evolve(domain=(0, 1)).covariance(nodes)
    return np.linalg.cholesky(cosines.T @ covariance @ cosines / 600**2).T


def test_what_it_cannot_do_is_refused():
    many = np.arange(4001.0)
    for build, message in [
        (lambda: Inducing(0), "size must be"),
        (lambda: Inducing(kind="best"), "kind must be"),
        (lambda: Inducing(3, points=X), "points= fixes"),
        (lambda: regression(MATERN, Inducing(points=X[:, :1])), "points"),
        (lambda: regression(bnp.Series(active_dims=0), "inducing"), "serves Matern"),
        (lambda: regression(MATERN, Inducing(kind="sample"), many, many), "kind='greedy'"),
        (lambda: sequence(Y, 1, "inducing", bnp.SqExp()), "Gaussian series"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
    with pm.Model(), pytest.raises(ValueError, match="solver='vecchia'"):
        bnp.Latent("f", MATERN, X, solver="inducing")


@pytest.mark.long
def test_contraction_rate_survives_with_enough_variables():
    """For α = β = 3/2 the squared risk falls as n^(−3/4), if m grows as n^(1/4)."""
    ranks, grid, rng = np.arange(1, 200), np.linspace(0, 1, 500), np.random.default_rng(0)
    truth = np.cos(np.pi * np.outer(grid, ranks)) @ (np.sin(ranks) / ranks**2)
    sizes, risks = np.array([256, 4096, 65_536]), []
    for n in sizes:
        x = rng.uniform(size=n)
        y = np.interp(x, grid, truth) + 0.5 * rng.normal(size=n)
        for solver in ("markov", Inducing(int(4 * n**0.25)), Inducing(int(4 * n ** (1 / 12)))):
            model = regression(bnp.Matern(1.5, ls=0.5, scale=1), solver, x, y, sigma=0.5, mean=0)
            found = bnp.predict(transported_draws(model, 30), "y", grid, joint=False)
            risks.append(float(((found - truth) ** 2).mean()))
    exact, enough, few = np.polyfit(np.log(sizes), np.log(risks).reshape(3, 3), 1)[0]
    assert exact == pytest.approx(-0.75, abs=0.15)
    assert enough == pytest.approx(exact, abs=0.1)
    assert few > exact + 0.2
