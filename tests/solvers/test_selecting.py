"""Selection on many rows: the statistics, the search, and the choice of solver."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from support import (
    assert_same_mean,
    central_differences,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    sample,
)

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.placement import InAngles
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.selection import screen
from pymc_bnp.solvers.selection.compression import compress


def regression(select, x, y, **options):
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(select=select), x, observed=y, **options)
    return model


def field_of(model):
    return model["y_coef"].owner.op.field


def design(rows, inputs, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(size=(rows, inputs)), rng.normal(size=rows)


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]


def gaussian(x, bandwidth):
    return np.exp(-cdist(bandwidth * x, bandwidth * x, "sqeuclidean"))


@given(st.integers(0, 100), st.integers(3, 12), st.floats(0.5, 4), st.floats(0.1, 2))
def test_statistics_are_sufficient_for_any_interpolated_process(seed, size, bandwidth, noise):
    x, y = design(40, 2, seed)
    weights, reference = np.random.default_rng(seed).uniform(0.5, 2, 40), gaussian(x, 2.0)
    data = Observations(x, y, weights)
    found, left = compress(lambda a, b: reference[a][:, b], np.ones(40), data, (size, size), abs)
    rows = np.ix_(found.rows, found.rows)
    interpolation = np.linalg.solve(reference[rows], reference[found.rows]).T
    assert left == pytest.approx(
        (1 - (interpolation * reference[:, found.rows]).sum(1)) @ weights**-1
    )

    other = gaussian(x, bandwidth)[rows]
    covariance = interpolation @ other @ interpolation.T + noise * np.diag(weights)
    small = stats.multivariate_normal(cov=other + noise * found.noise).logpdf(found.y)
    expected = stats.multivariate_normal(cov=covariance).logpdf(y - y.mean())
    assert small + found.remainder(noise) == pytest.approx(expected)


@pytest.mark.parametrize("order", screen.ORDERS)
def test_uneven_and_heavy_tailed_noise_shows_no_effect(order):
    rng = np.random.default_rng(0)
    columns = np.exp(rng.normal(size=(8, 3000)))
    scores = rng.standard_t(2, 3000) * columns[0]
    assert not screen.effects(columns, scores, screen.subsets(order, [], range(8)))


TRUTHS = {
    "quick": (lambda x: np.sin(40 * x[:, 3]), [3]),
    "weak": (lambda x: 3 * np.sin(3 * x[:, 0]) + 0.9 * x[:, 5], [0, 5]),
    "pair": (lambda x: 2 * np.prod(np.sin(4 * np.pi * x[:, [1, 6]]), axis=1), [1, 6]),
    "triple": (lambda x: 30 * np.prod(x[:, [2, 5, 7]] - 0.5, axis=1), [2, 5, 7]),
}


@pytest.mark.parametrize(
    "case",
    ["weak", *(pytest.param(one, marks=pytest.mark.slow) for one in TRUTHS if one != "weak")],
)
def test_the_search_finds_the_inputs_that_all_the_rows_show(case):
    (x, errors), (truth, inputs) = design(2000, 8), TRUTHS[case]
    expansion = field_of(regression("pattern", x, truth(x) + errors)).expansion
    assert expansion.solver_name == "inducing"
    assert np.flatnonzero(expansion.method.start["pattern"]).tolist() == inputs


@pytest.mark.slow
def test_the_search_tells_an_input_from_its_near_copy_in_any_units():
    x, errors = design(2000, 5)
    frame = pd.DataFrame(x * [1, 1e6, 1, 1, 0]).add_prefix("x")
    frame["x0"] = x[:, 1] + 0.05 * x[:, 0]
    frame["kind"] = np.where(x[:, 4] > 0.7, "a", "b")
    y = 1e5 + 1e-3 * (4 * np.sin(5 * x[:, 1]) + (x[:, 4] > 0.7) + 0.3 * errors)
    start = field_of(regression("pattern", frame, y)).expansion.method.start
    assert frame.columns[start["pattern"] > 0].tolist() == ["x1", "kind"]


@pytest.mark.slow
def test_the_search_finds_a_direction_that_has_no_slope():
    rng = np.random.default_rng(0)
    x, direction = rng.normal(size=(2000, 10)), stats.uniform_direction(10).rvs(random_state=rng)
    y = np.cos(2 * x @ direction) + 0.5 * rng.normal(size=2000)
    start = field_of(regression("subspace", x, y)).expansion.method.start
    found = start["frame"][:, 0] / np.ptp(x, axis=0)
    # Each of nine angles has a standard error of 0.5 / √(2 · 2000).
    assert start["dimension"] == 1
    assert np.arccos(abs(found @ direction) / np.linalg.norm(found)) < 6 * 0.5 / np.sqrt(4000)


@pytest.mark.slow
def test_the_likelihood_is_the_exact_one_near_the_mode_and_rules_out_what_that_does():
    x, errors = design(1100, 6)
    y, sigmas = 3 * np.sin(4 * x[:, 0] * x[:, 1]) + errors * (1 + x[:, 2]), 1 + x[:, 2]
    field = field_of(regression("pattern", x, y, sigma=sigmas))
    method, data = field.expansion.method, field.expansion.data_of(0)
    inputs = [pt.tensor(dtype="float64", shape=shape) for shape in ((6,), (), ())]
    given = field.process.fill(inputs), data, pt.as_tensor(y.mean()), pt.ones((), "float64")
    evidence = interpret(inputs, [method.evidence(*given)])

    def both(on, bandwidth):
        pattern, scale = 1.0 * np.isin(range(6), on), np.array(method.start["scale"])
        kernel = scale**2 * gaussian(x / np.ptp(x, axis=0), bandwidth * pattern) + 4 * y.var()
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(kernel + np.diag(sigmas**2)))
        exact = stats.multivariate_normal(cov=root).logpdf(y - y.mean())
        return evidence(pattern, np.array(bandwidth), scale)[0], exact

    mode = method.start["bandwidth"]
    for on, bandwidth in (([0, 1], 0.7 * mode), ([0], mode), ([0, 1], 1.3 * mode), ([0, 1], mode)):
        found, exact = both(on, bandwidth)
        assert found == pytest.approx(exact, abs=0.05)
    assert max(both([0, 1, 4], mode)) < exact - 10


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda p, x: bnp.Latent("f", p, x), "5,001 distinct rows.*need a Regression"),
        (lambda p, x: bnp.Regression("y", p + bnp.Linear(), x, observed=x[:, 0]), "alone"),
        (
            lambda p, x: bnp.Regression(
                "y", p, x, observed=x[:, 0], solver=bnp.solvers.Inducing(kind="dpp")
            ),
            "chooses its own points",
        ),
        (
            lambda p, x: bnp.Regression("y", p, x.repeat(20, 0), observed=x[:, 0].repeat(20)),
            "up to 100,000 rows",
        ),
    ],
)
def test_what_the_solvers_for_many_rows_cannot_serve_is_refused(add, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        add(bnp.SqExp(select="pattern"), design(5001, 2)[0])


@pytest.mark.long
@pytest.mark.parametrize("select", ["horseshoe", "subspace"])
def test_vecchia_has_the_gradient_of_its_density(select):
    x, errors = design(30, 3)
    process = bnp.SqExp(select=select, dimension=2 if select == "subspace" else None)
    with pm.Model() as model:
        solver = bnp.solvers.Vecchia(neighbors=30)
        bnp.Regression("y", process, x, observed=np.sin(5 * x[:, 0]) + errors / 5, solver=solver)
    evaluate, start = logp_and_gradient(model)
    numerical = central_differences(lambda at: evaluate(at)[0], start + 0.2, step=1e-4)
    np.testing.assert_allclose(evaluate(start + 0.2)[1], numerical, rtol=1e-4, atol=2e-3)
    idata = draws_at(model, [on_flat_values(model, [])[1]])
    assert np.isfinite(bnp.predict(idata, "y", x[:3], derivative=[1, 0, 0])).all()


@pytest.mark.long
def test_a_function_too_detailed_for_the_anchors_takes_neighbors(monkeypatch):
    monkeypatch.setattr("pymc_bnp.solvers.selection.solver._MOST_ANCHORS", 60)
    x, errors = design(5001, 4)
    y = np.sin(14 * x[:, 0]) * np.sin(14 * x[:, 2]) + 0.1 * errors
    expansion = field_of(regression("pattern", x, y)).expansion
    assert expansion.solver_name == "vecchia"
    assert expansion.method.start["pattern"].tolist() == [1, 0, 1, 0]


@pytest.mark.long
def test_a_frame_that_is_placed_in_angles_is_an_exact_change_of_variables():
    x, errors = design(60, 6)
    with pm.Model() as model:
        process = bnp.SqExp(select="subspace", dimension=2)
        bnp.Regression("y", process, x, observed=3 * x[:, 0] * (x[:, 1] + x[:, 2]) + errors / 50)
    placement = fit_of(model).placements["y_frame"]
    assert isinstance(placement, InAngles)
    z = pt.tensor(dtype="float64", shape=(6, 2))
    frame, log_slopes = placement.apply(z, [])
    evaluate = interpret([z], [frame, log_slopes.sum(), placement.invert(frame, [])])
    point = np.random.default_rng(0).normal(size=(6, 2))
    jacobian = central_differences(lambda at: evaluate(at.reshape(6, 2))[0].ravel(), point.ravel())
    assert evaluate(point)[1] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)
    np.testing.assert_allclose(evaluate(point)[2], point, atol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("select", ["pattern", "horseshoe", "subspace"])
def test_the_posterior_is_the_exact_solvers(select):
    """The second input is weak enough to be in doubt."""
    x, errors = design(250, 4, seed=2)
    y, few = np.sin(4 * x[:, 0]) + 0.35 * x[:, 1] + 0.6 * errors, bnp.solvers.Inducing(150)
    models = [regression(select, x, y, solver=one) for one in (few, "exact")]
    fits = [sample(model, 250, tune=150, chains=1) for model in models]
    assert_same_mean(*(np.log(one.posterior["y_sigma"]) for one in fits))
    assert_same_mean(*(np.log(one.posterior["y_scale"]) for one in fits))
    assert_same_mean(*(np.log(one.posterior["y_bandwidth"]) for one in fits))
    paths = [bnp.predict(one, "y", x[:5] + 0.01, random_seed=0) for one in fits]
    assert_same_mean(*paths)
    assert_same_mean(*((one - paths[1].mean(("chain", "draw"))) ** 2 for one in paths))
    if select == "pattern":
        assert_same_mean(*(one.posterior["y_pattern"][..., 1:].sum("y_input") for one in fits))


@pytest.mark.long
def test_friedman_on_20000_rows_finds_its_five_inputs_among_50():
    x, errors = design(20_000, 50)
    idata = sample(regression("pattern", x, friedman(x) + errors), 50, tune=100, chains=1)
    assert bnp.inclusion(idata, "y").values.round(2).tolist() == [1] * 5 + [0] * 45
    new = design(300, 50, seed=1)[0]
    paths = bnp.predict(idata, "y", new, joint=False, random_seed=0)[0]
    scores = (paths.mean("draw") - friedman(new)) / paths.std("draw")
    assert 0.7 < scores.std() < 1.3
