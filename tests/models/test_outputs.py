"""Functions with several outputs have the prior that was named, and results for each output."""

from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph.replace import graph_replace
from scipy import stats
from scipy.special import softmax
from support import (
    PYTHON,
    assert_mean,
    assert_same_mean,
    at_centre,
    converged,
    read_data,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.bridge.fused import plain_pullback
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.hyperpriors import loadings
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.solvers.basis.low_rank import LowRankConditional
from pymc_bnp.solvers.outputs.expansion import CorrelatedConditional
from pymc_bnp.solvers.quadratic import Quadratic

_rng = np.random.default_rng(2)
X = np.linspace(0, 10, 24)
FRAME = pd.DataFrame({"x": X, "z": _rng.uniform(size=24), "g": ["a", "b", "c"] * 8})
Y = pd.DataFrame(
    {"u": np.sin(X) + 0.2 * _rng.normal(size=24), "v": 500 - 80 * np.sin(X) + _rng.normal(0, 9, 24)}
)
GAPPY = Y.assign(v=Y["v"].where(X < 7))
LOADINGS = np.array([[0.9, -0.7, 0.3], [0, 1.4, 0.5], [0, 0, 0.6]])
SMOOTH = partial(bnp.SqExp, ls=2, scale=1)


def prior(process, x, draws=2, **options):
    with pm.Model() as model:
        bnp.Latent("f", process, x, dims="row", **options)
    if options.get("correlated"):
        model = pm.do(model, {"f_loadings": LOADINGS}, make_interventions_shared=False)
    return pm.sample_prior_predictive(draws, model, random_seed=0, compile_kwargs=PYTHON)


@pytest.mark.parametrize("solver", ["basis", "exact"])
@pytest.mark.parametrize("correlated", [False, True])
def test_prior_covariance_is_a_kronecker_product(solver, correlated):
    with pm.Model() as model:
        f = bnp.Latent("f", SMOOTH(), X[::3], outputs=3, correlated=correlated, solver=solver)
    u, known = (
        model["f_coef"].type(),
        {model["f_loadings"]: pt.constant(LOADINGS)} if correlated else {},
    )
    values = interpret([u], [graph_replace(f, known | {model["f_coef"]: u})])
    root = np.array([values(one)[0].ravel() for one in np.eye(len(model.coords["f_feature"]))])
    between = LOADINGS @ LOADINGS.T if correlated else np.eye(3)
    np.testing.assert_allclose(root.T @ root, np.kron(sqexp(X[::3], X[::3], 2), between), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_forecasts_keep_the_correlation(solver):
    idata = prior(SMOOTH(), X[::6], 300, outputs=3, correlated=True, solver=solver)
    far = bnp.predict(idata, "f", [30.0]).values[:, :, 0]
    assert_mean(
        (far[..., None] * far[..., None, :]).reshape(1, -1, 9), (LOADINGS @ LOADINGS.T).ravel()
    )


@pytest.mark.parametrize(
    ("process", "x", "options"),
    [
        ("z + s(x) + re(g) + offset(z)", FRAME, {"correlated": True}),
        ("s(x, monotone='increasing') + s(z, by=g)", FRAME, {}),
        (bnp.Matern(1.5), FRAME[["x", "g"]], {"by": "g"}),
    ],
)
def test_predictions_are_the_models_values(process, x, options):
    idata = prior(process, x, outputs=["p", "q", "r"], **options)
    found = bnp.predict(idata, "f")
    assert found.dims == ("chain", "draw", "point", "output")
    assert found["output"].values.tolist() == ["p", "q", "r"]
    np.testing.assert_allclose(found, idata.prior["f"], rtol=1e-4, atol=1e-3)


@given(st.integers(2, 5), st.integers(0, 99))
def test_the_root_gives_a_correlation_matrix_with_those_partial_correlations(count, seed):
    shares = np.random.default_rng(seed).uniform(0.05, 0.95, count * (count - 1) // 2)
    [root] = interpret([], [loadings.correlation_root(pt.constant(shares), count)])()
    correlation = root @ root.T
    np.testing.assert_allclose(correlation.diagonal(), 1)
    for share, i, j in zip(shares, *np.triu_indices(count, 1), strict=True):
        own = [i, j, *range(j + 1, count)]
        precision = np.linalg.inv(correlation[np.ix_(own, own)])
        expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
        assert 2 * share - 1 == pytest.approx(expected)


def test_correlations_have_the_lkj_margins():
    shares = pm.draw(loadings.partial_correlations(4), 1500, random_seed=0, **PYTHON)
    root = interpret([given := pt.dvector()], [loadings.correlation_root(given, 4)])
    found = np.array([(one @ one.T)[np.triu_indices(4, 1)] for [one] in map(root, shares)])
    assert min(stats.kstest((1 + one) / 2, stats.beta(2, 2).cdf).pvalue for one in found.T) > 1e-4


def test_a_low_rank_transport_is_the_exact_conditional():
    rng, size = np.random.default_rng(0), 200
    design, logs = rng.normal(size=(6, size)), rng.normal(size=size) / 4
    quadratic = Quadratic(design.T @ design, rng.normal(size=(2, 6)) @ design, np.array([0.1, 0.3]))
    conditional = LowRankConditional.if_possible(quadratic, 1e3 * quadratic.diagonal)
    z, given = pt.dvector(), (pt.constant(logs), [pt.constant(np.array([0.5]))])
    u, log_det = conditional.unwhiten(z, *given)
    evaluate = interpret([z], [u, log_det, conditional.whiten(u, *given)])
    weights = np.exp(logs) * np.sqrt(multiple := quadratic.precision([0.5]))
    covariance = np.linalg.inv(np.eye(size) + np.outer(weights, weights) * quadratic.hessian)
    mean, *ends = (evaluate(one)[0] for one in (0 * logs, *np.eye(size)))
    linear = multiple * np.exp(logs) * ([1, 0.5] @ quadratic.linear)
    np.testing.assert_allclose(mean, covariance @ linear, atol=1e-6)
    np.testing.assert_allclose((ends - mean).T @ (ends - mean), covariance, atol=1e-6)
    np.testing.assert_allclose(evaluate(logs)[1], np.linalg.slogdet(covariance)[1] / 2)
    np.testing.assert_allclose(evaluate(logs)[2], logs, atol=1e-8)


@pytest.mark.long
def test_the_transport_is_the_exact_conditional_and_its_kernels_match_stock_ops():
    rng, size = np.random.default_rng(0), 15
    bases = [SimpleNamespace(size=3 * n, count=3, basis=SimpleNamespace(size=n)) for n in (1, 4)]
    design = rng.normal(size=(9, size))
    quadratic = Quadratic(design.T @ design, rng.normal(size=(3, size)), np.array([0.1, 0.3, -1]))
    expansion = SimpleNamespace(bases_by_term=bases, correlated=[False, True])
    op = CorrelatedConditional(expansion, quadratic).op
    logs = np.r_[[0.3] * 3, np.tile([0.2, -20, -0.5, -1], 3)]
    values = rng.normal(size=size), np.r_[logs, LOADINGS.ravel()], np.array([0.2, -0.1])
    inputs, seeds = (
        [*map(pt.constant, values)],
        [pt.constant(rng.normal(size=size)), pt.constant(0.7)],
    )
    outputs = op(*inputs)
    fused = [
        *outputs[:2],
        *op.pullback(inputs, outputs, seeds),
        op.inverse(outputs[0], *inputs[1:]),
    ]
    plain = [*op.plain(*inputs), *plain_pullback(op, inputs, seeds), inputs[0]]
    for pair in zip(interpret([], fused)(), interpret([], plain)(), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-8)

    mixing = np.eye(size)
    mixing[3:, 3:] = np.kron(LOADINGS, np.eye(4))
    weights, multiple = np.exp(logs)[:, None] * mixing, quadratic.precision(values[2])
    covariance = np.linalg.inv(np.eye(size) + multiple * weights.T @ quadratic.hessian @ weights)
    mean, *ends = (op.run(z, *values[1:])[0] for z in (0 * logs, *np.eye(size)))
    linear = multiple * np.r_[1, values[2]] @ quadratic.linear @ weights
    np.testing.assert_allclose(mean, covariance @ linear, atol=1e-6)
    np.testing.assert_allclose((ends - mean).T @ (ends - mean), covariance, atol=1e-6)


def fitted(observed, x=X, **options):
    with pm.Model() as model:
        bnp.Regression("y", SMOOTH(scale=None), x, observed=observed, **{"outputs": 2} | options)
    return model


@pytest.mark.slow
def test_responses_in_any_container_order_or_units_give_one_fit():
    expected = bnp.predict(at_centre(fitted(GAPPY)), "y")
    assert expected["output"].values.tolist() == ["u", "v"]
    np.testing.assert_allclose(expected[0, 0, :, 1][X < 7], (500 - 80 * np.sin(X))[X < 7], atol=15)
    table = pl.from_pandas(GAPPY.assign(u=1e-6 * Y["u"], other=1)[["other", "v", "u"]])
    found = bnp.predict(at_centre(fitted(table, outputs=["u", "v"])), "y")
    np.testing.assert_allclose(found * [1e6, 1], expected, rtol=0.01, atol=0.01)


def test_only_the_observed_cells_are_in_the_likelihood():
    x = np.where(X > 0, X, np.nan)
    with pytest.warns(UserWarning, match="an input is missing in 1 of 24 rows"):
        model = fitted(GAPPY, x, sigma={"v": 9, "u": 0.2})
    idata = pm.sample_prior_predictive(2, model, random_seed=0, compile_kwargs=PYTHON)
    cells = idata.observed_data["y"]
    assert cells.size == GAPPY[1:].count().sum()
    assert cells.sel(y_cell="3, v") == GAPPY.loc[3, "v"]
    errors = idata.prior_predictive["y"] - bnp.predict(idata, "y").values[..., GAPPY[1:].notna()]
    sigmas = np.broadcast_to([0.2, 9], (23, 2))[GAPPY[1:].notna()]
    assert 0.7 < (errors / sigmas).std() < 1.3


@pytest.mark.parametrize("observed", [Y, GAPPY])
def test_new_inputs_get_every_output_in_a_predictive(observed):
    with pm.Model() as model:
        options = {"outputs": 2, "sigma": 1e-3, "mean": [0, 500]}
        bnp.Regression("y", SMOOTH(), pm.Data("x", X), observed=observed, **options)
        idata = pm.sample_prior_predictive(2, random_seed=0, compile_kwargs=PYTHON)
        idata["posterior"] = idata["prior"]
    pm.set_data({"x": [1.0, 2.0, 9.5]}, model)
    options = {"predictions": True, "progressbar": False, "compile_kwargs": PYTHON}
    found = pm.sample_posterior_predictive(idata, model, **options).predictions["y"]
    expected = bnp.predict(idata, "y", [1.0, 2.0, 9.5])
    np.testing.assert_allclose(found.values.reshape(expected.shape), expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": 1}, "from 2 up"),
        ({"outputs": ["u", "u"]}, "each label once"),
        ({"outputs": 3}, "a column for each of the outputs"),
        ({"outputs": ["u", "w"]}, "a column for each of the outputs"),
        ({"outputs": None, "correlated": True}, "needs outputs="),
        ({"outputs": 50, "correlated": True}, "limit is 20"),
        ({"correlated": True, "solver": "vecchia"}, "'basis' or 'exact'"),
        ({"sigma": np.ones(24)}, "one for each of the 2 outputs"),
        ({"sigma": {"u": 1}}, "a finite value for each"),
        ({"observed": Y.assign(v=np.nan)}, "every row of 'v'"),
        ({"observed": Y.assign(v=np.where(X > 9.9, np.inf, 0))}, "'v' is infinite in row 23"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**{"observed": Y} | options)


@pytest.mark.long
def test_every_result_has_each_output():
    with pm.Model() as model:
        y = bnp.Regression(
            "y", "z + s(x)", FRAME, observed=GAPPY, outputs=2, correlated=True, rho=0.5
        )
        pm.Deterministic("first", bnp.evaluate(y, FRAME[:3]))
    idata = transported_draws(model, 300)
    np.testing.assert_allclose(
        idata.posterior["first"], bnp.predict(idata, "y", FRAME[:3]), atol=1e-3
    )
    table = bnp.summary(idata, "y")
    assert table.loc[("v", "correlation with u"), "mean"] < -0.5
    assert table.loc[("v", "Intercept"), "mean"] == pytest.approx(490, abs=40)
    assert table.loc[("v", "s(x)"), "scale"] > 30 * table.loc[("u", "s(x)"), "scale"]
    assert "sigma" in repr(table)
    assert bnp.describe(model, show=False).loc["y"].index.tolist() == ["Intercept", "z", "s(x)"]
    area = bnp.integral(idata, "y", term="s(x)", domain=(0, np.pi)).mean(("chain", "draw"))
    assert area.sel(output="u") > 1 and area.sel(output="v") < -80
    noise = bnp.predict(idata, "y", noise=True, random_seed=0) - bnp.predict(idata, "y")
    assert abs(np.corrcoef(noise.values.reshape(-1, 2).T)[0, 1]) < 0.05
    assert bnp.loo(idata, model=model).n_data_points == GAPPY.count().sum()
    assert not [one for one in bnp.diagnose(idata) if "residuals" in one]
    bnp.plot_terms(idata, "y")
    assert [ax.get_title() for ax in plt.gcf().axes][-1] == "y[v]: s(x)"
    bnp.plot_function(idata, "y", term="s(x)", output="v")
    plt.close("all")


@pytest.mark.long
@pytest.mark.parametrize("solver", ["exact", "sparse", "vecchia"])
def test_classes_under_other_solvers_find_the_same_mode(solver):
    classes = (X // 3.4).astype(int)
    with pm.Model() as model:
        process = bnp.Matern(1.5, ls=3, scale=2)
        pm.Categorical(
            "y", logit_p=bnp.Latent("f", process, X, outputs=3, solver=solver), observed=classes
        )
    f = bnp.predict(at_centre(model), "f").values[0, 0]
    expected = process.covariance(X) @ (np.eye(3)[classes] - softmax(f, axis=1))
    np.testing.assert_allclose(f, expected, atol=0.3)


@pytest.mark.long
def test_a_softmax_over_every_axis_is_refused():
    with pm.Model() as model:
        bnp.Latent("f", bnp.SqExp(ls=3, scale=2), X, outputs=3)
    idata = transported_draws(model, 4)
    shares = bnp.predict(idata, "f", transform=partial(softmax, axis=-1))
    np.testing.assert_allclose(shares.sum("output"), 1)
    with pytest.raises(ValueError, match="axis=-1"):
        bnp.predict(idata, "f", transform=softmax)


@pytest.mark.long
@pytest.mark.parametrize(("slope", "is_separated"), [(2, False), (100, True)])
def test_separated_classes_get_smaller_steps(slope, is_separated):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=200)
    classes = slope * np.sin(6 * x) > rng.logistic(size=200)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=bnp.Latent("f", bnp.SqExp(), x), observed=classes)
    assert fit_of(model).is_separated == is_separated


@pytest.mark.long
@pytest.mark.parametrize("correlated", [False, True])
def test_laplace_serves_several_outputs(correlated):
    x, truth, y = two_outputs(0)
    with pm.Model():
        bnp.Regression("y", bnp.SqExp(), x, observed=y, outputs=2, correlated=correlated)
        idata = bnp.laplace(draws=100, random_seed=0)
    assert idata["sample_stats"].attrs["corrected"]
    assert (bnp.predict(idata, "y").mean(("chain", "draw")) - truth)[:100].std() < 0.07


@pytest.mark.long
def test_posterior_matches_a_plain_pymc_model():
    x, y = X[::2], np.c_[Y["u"], (GAPPY["v"] - 500) / 50][::2]
    present = ~np.isnan(y.ravel())
    with pm.Model() as plain:
        correlation = pm.Uniform("correlation", -1, 1)
        sds = pt.exp(pm.StudentT("ratio", 4) * np.array([1, -1]) / np.sqrt(2))
        between = pt.outer(sds, sds) * (np.eye(2) + correlation * (1 - np.eye(2)))
        covariance = pt.linalg.kron(pt.constant(sqexp(x, x, 2)), between)
        noisy = covariance[present][:, present] + 0.09 * np.eye(present.sum())
        pm.MvNormal("y", 0 * y.ravel()[present], noisy, observed=y.ravel()[present])
        pm.Deterministic(
            "last", covariance[-1, present] @ pt.linalg.solve(noisy, y.ravel()[present])
        )
    with pm.Model() as model:
        options = {"outputs": 2, "correlated": True, "sigma": 0.3, "mean": 0}
        bnp.Regression("y", SMOOTH(), x, observed=y, **options)
    found, expected = converged(model), sample(plain).posterior
    assert_same_mean(found.posterior["y_correlation"][..., 0, 1], expected["correlation"])
    assert_same_mean(found.posterior["y_log_ratio"], expected["ratio"])
    assert_same_mean(bnp.predict(found, "y")[..., -1, 1], expected["last"])


def two_outputs(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 200)
    between = np.linalg.cholesky([[1, 0.9], [0.9, 1]])
    truth = rng.multivariate_normal(0 * x, sqexp(x, x, 0.03), 2, method="eigh").T @ between.T
    y = truth + 0.1 * rng.normal(size=truth.shape)
    y[100:, 1] = np.nan
    return x, truth, y


@pytest.mark.long
def test_a_correlated_output_fills_the_missing_half_of_another():
    errors = []
    for x, truth, y in map(two_outputs, range(4)):
        for correlated in (True, False):
            with pm.Model() as model:
                bnp.Regression("y", bnp.SqExp(), x, observed=y, outputs=2, correlated=correlated)
            mean = bnp.predict(transported_draws(model, 100), "y").mean(("chain", "draw"))
            errors.append(np.sqrt(np.mean((mean.values - truth)[100:, 1] ** 2)))
    together, apart = np.reshape(errors, (-1, 2)).T
    print(together, apart)
    assert together.mean() < 0.6 * apart.mean()


@pytest.mark.long
def test_two_measures_tell_the_penguin_species():
    birds = read_data("penguins").dropna(subset="bill_length_mm")
    codes, species = pd.factorize(birds["species"])
    with pm.Model() as model:
        f = bnp.Latent(
            "f", bnp.SqExp(), birds[["bill_length_mm", "bill_depth_mm"]], outputs=species
        )
        pm.Categorical("species", logit_p=f, observed=codes)
    shares = bnp.predict(converged(model), "f", transform=partial(softmax, axis=-1))
    assert np.mean(shares.mean(("chain", "draw")).argmax("output") == codes) > 0.95
