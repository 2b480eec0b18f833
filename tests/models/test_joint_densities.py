"""Densities of three columns, and those that select columns or directions."""

from itertools import product

import cloudpickle
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist
from support import (
    PYTHON,
    assert_mean,
    at_centre,
    central_differences,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    sample,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.solvers.joint.cube import Cube, Eigenfunctions

SMALL = bnp.solvers.Basis(max_bandwidth=2.5)
PATTERN = bnp.SqExp(select="pattern")


def joint_model(observed, process=None, **options):
    with pm.Model() as model:
        bnp.LogisticGP("y", process, observed=observed, **options)
    return model


def dependent_pair(rows, columns, pair=(1, 7), seed=0):
    """Every margin is standard normal."""
    x = np.random.default_rng(seed).normal(size=(rows, columns))
    x[:, pair[1]] = 0.7 * x[:, pair[0]] + np.sqrt(0.51) * x[:, pair[1]]
    return x


def two_clusters(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=columns)
    direction /= np.linalg.norm(direction)
    x = rng.normal(size=(rows, columns))
    along = rng.choice([-1.2, 1.2], rows) + 0.5 * rng.normal(size=rows)
    return x + np.outer(along - x @ direction, direction), direction


def degrees_from(direction, idata):
    projection = idata.posterior["y_projection"].mean(("chain", "draw")).values
    return np.degrees(np.arccos(abs(np.linalg.eigh(projection)[1][:, -1] @ direction)))


@given(st.integers(1, 3), st.floats(0.05, 3), st.integers(0, 99))
def test_features_have_the_squared_exponential_covariance(ndim, bandwidth, seed):
    cube, x = Cube.of(ndim, 10), np.random.default_rng(seed).random((5, ndim))
    own = Eigenfunctions(cube, bandwidth)
    root = np.exp(own.log_scales) * [own.adjoint(cube.moments(x, row)) for row in np.eye(5)]
    expected = np.exp(-(bandwidth**2) * cdist(x, x, "sqeuclidean"))
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-4)


@pytest.mark.parametrize(
    "select",
    [None, bnp.SparsityPattern.dist(4, [1, 1, 1, 1]), "subspace"],
    ids=["three", "pattern", "subspace"],
)
def test_every_draw_integrates_to_one_and_its_predictive_follows_it(select):
    """Quasi-random points from a wide law integrate over all the columns at once."""
    width = 3 if select is None else 4
    y = 3 + dependent_pair(300, width, (0, 1))
    options = {"base": stats.norm(3, 1), "domain": [(None, None), (-2, 9), (None, None)]}
    model = joint_model(y, bnp.SqExp(2.0, 1.0, select=select), **options if width == 3 else {})
    prior = pm.sample_prior_predictive(8, model, random_seed=1, compile_kwargs=PYTHON)
    wide = stats.norm(3, 1.4)
    points = wide.ppf(stats.qmc.Sobol(width, seed=0).random(2**14))
    ratios = bnp.predict(prior, "y", points).values[0] / wide.pdf(points).prod(axis=1)
    np.testing.assert_allclose(ratios.mean(axis=1), 1, atol=0.02)

    def moments(x):
        return np.concatenate([x - 3, (x - 3) * np.roll(x - 3, 1, axis=-1)], axis=-1)

    drawn = moments(prior.prior_predictive["y"].values[0])
    errors = drawn.mean(axis=1) - ratios @ moments(points) / len(points)
    assert np.abs(errors / stats.sem(drawn, axis=1)).max() < 4.5


@pytest.mark.long
def test_the_transport_of_a_subspace_is_an_exact_change_of_variables():
    y, _ = two_clusters(80, 3)
    process = bnp.SqExp(select="subspace", dimension=2)
    model = joint_model(y, process, rho=0.7, solver=bnp.solvers.Basis(max_bandwidth=4))
    evaluate, start = logp_and_gradient(model)
    point = start + 0.3 * np.random.default_rng(0).normal(size=len(start))
    numerical = central_differences(lambda at: evaluate(at)[0], point)
    np.testing.assert_allclose(evaluate(point)[1], numerical, rtol=1e-4, atol=1e-3)

    constrained = [one.ravel() for one in model.replace_rvs_by_values(model.free_RVs)]
    transform, _ = on_flat_values(model, constrained)
    claimed, _ = on_flat_values(model, model.logp() - model.logp(jacobian=False))
    jacobian = central_differences(lambda at: np.concatenate(transform(at)), point)
    assert claimed(point) == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)

    idata = draws_at(model, [point])
    found = pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    np.testing.assert_allclose(found.log_likelihood["y"], np.log(bnp.predict(idata, "y")))


def test_the_search_finds_columns_that_depend_on_each_other_among_skewed_ones():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(dependent_pair(400, 12) * 1e4 + 1e6).add_prefix("$")
    frame["$0"], frame["$2"] = rng.lognormal(size=400), rng.standard_t(2, 400)
    frame["$4"], frame["$5"] = rng.random(400), rng.exponential(size=400)
    frame["$3"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, 400), "D")
    idata = at_centre(joint_model(frame, PATTERN))
    assert bnp.top_patterns(idata, "y")["inputs"][0] == ("$1", "$7")
    for columns in (None, "$3", ["$7", "$0"]):
        bnp.plot_density(idata, "y", columns=columns)
    [ax] = bnp.plot_density(idata, "y", columns="$1").viz["figure"].item().axes
    x, mean = ax.lines[0].get_data()
    assert np.trapezoid(mean, x) == pytest.approx(1, abs=0.01)
    plt.close("all")
    with pytest.raises(ValueError, match="sample_posterior_predictive"):
        bnp.quantile(idata, "y", 0.5, column=0)


@pytest.mark.slow
def test_the_search_finds_three_columns_that_are_independent_in_pairs():
    rng = np.random.default_rng(0)
    x = rng.random((1000, 50))
    x = x[rng.random(1000) < (1 + np.sign((x[:, [4, 20, 41]] - 0.5).prod(axis=1)) * 0.8) / 2]
    idata = at_centre(joint_model(x, PATTERN, domain=(0, 1)))
    assert np.flatnonzero(bnp.inclusion(idata, "y")).tolist() == [4, 20, 41]


@pytest.mark.slow
def test_diagnose_names_columns_that_are_left_out():
    x = np.c_[dependent_pair(300, 3, (0, 1)), dependent_pair(300, 2, (0, 1), seed=1)]
    idata = draws_at(model := joint_model(x, PATTERN), [on_flat_values(model, [])[1]] * 4)
    assert any("depart from the base" in one for one in bnp.diagnose(idata, show=False))


@pytest.mark.slow
def test_new_data_and_copies_get_a_search_of_their_own():
    with pm.Model() as model:
        bnp.LogisticGP("y", PATTERN, observed=pm.Data("x", dependent_pair(200, 4, (0, 1))))
    assert model.initial_point()["y_pattern"].tolist() == [1, 1, 0, 0]
    pm.set_data({"x": dependent_pair(150, 4, (1, 3))}, model)
    for own in (model, cloudpickle.loads(cloudpickle.dumps(model))):
        assert own.initial_point()["y_pattern"].tolist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_a_subspace_counts_the_columns_that_its_direction_takes():
    x = np.random.default_rng(0).normal(size=(400, 5))
    x[:, :2] = np.c_[two_clusters(400, 1)[0], x[:, 1]] @ [[0.8, 0.6], [-0.6, 0.8]]
    model = joint_model(x * [1, 100, 1, 0.01, 1], bnp.SqExp(select="subspace", dimension=1))
    idata = transported_draws(model, 20)
    np.testing.assert_allclose(bnp.inclusion(idata, "y"), [1, 1, 0, 0, 0], atol=0.2)
    assert bnp.plot_density(idata, "y").viz["figure"].item().axes[0].get_xlabel() == "direction 1"
    plt.close("all")
    with pytest.raises(ValueError, match="selects among its columns"):
        bnp.laplace(model)


WIDE = dependent_pair(60, 8)


@pytest.mark.parametrize(
    ("observed", "process", "options", "message"),
    [
        (WIDE, None, {}, "may have 3, or 50 under"),
        (np.tile(WIDE, 7), PATTERN, {}, "observed has 56 columns"),
        (WIDE[:, :3], bnp.Matern(), {}, "needs SqExp"),
        (WIDE[:, :3], None, {"by": np.arange(60) % 2}, "Fit each group alone"),
        (WIDE, bnp.SqExp(select="horseshoe"), {}, "select must be 'pattern' or"),
        (WIDE, bnp.SqExp(select=bnp.SparsityPattern.dist(8)), {}, "at most 3 columns"),
        (WIDE, bnp.SqExp(select="subspace", dimension=4), {}, "from 1 to 3"),
        (np.c_[WIDE, WIDE[:, 0] > 0], PATTERN, {}, "rounded too coarsely"),
        (np.c_[WIDE, WIDE[:, 0] - WIDE[:, 1]], PATTERN, {}, "a function of the columns before"),
    ],
)
def test_bad_input_is_refused(observed, process, options, message):
    with pytest.raises(ValueError, match=message):
        joint_model(observed, process, **options)


def brute_force_evidence(x, bandwidth, scales, rng):
    """Average the likelihood over paths from the prior, and return that mean and its error."""
    if not x.shape[1]:
        return 1.0, 0.0
    nodes, weights = special.roots_sh_legendre(10)
    on_grid, at_rows, masses = np.ones((1, 1)), np.ones((len(x), 1)), np.ones(1)
    for column in x.T:
        points = np.r_[nodes, column]
        values, vectors = np.linalg.eigh(np.exp(-((bandwidth * (points - points[:, None])) ** 2)))
        root = vectors[:, -6:] * np.sqrt(values[-6:])
        on_grid, masses = np.kron(on_grid, root[:10]), np.kron(masses, weights)
        at_rows = (at_rows[:, :, None] * root[10:, None]).reshape(len(x), -1)
    u = rng.normal(size=(len(scales), at_rows.shape[1])) * scales[:, None]
    likelihoods = np.exp(u @ at_rows.sum(axis=0) - len(x) * np.log(np.exp(u @ on_grid.T) @ masses))
    return likelihoods.mean(), stats.sem(likelihoods)


@pytest.mark.long
def test_the_posterior_over_patterns_is_that_of_brute_force():
    rng = np.random.default_rng(3)
    x = special.ndtr(dependent_pair(16, 3, (0, 1), seed=2) * [1, 1, 0.9] + [0, 0, 0.5])
    patterns = np.array([*product([0, 1], repeat=3)])
    evidence, errors = np.transpose(
        [
            brute_force_evidence(x[:, one > 0], 1.5, rng.lognormal(0.3, 0.3, 40_000), rng)
            for one in patterns
        ]
    ) / special.comb(3, patterns.sum(axis=1))
    select = bnp.SparsityPattern.dist(3, [1, 1, 1, 1])
    process = bnp.SqExp(1.5, pm.LogNormal.dist(0.3, 0.3), select=select)
    model = joint_model(x, process, domain=(0, 1), solver=SMALL)
    drawn = sample(model, 1500, tune=150, chains=1).posterior["y_pattern"].values
    visits = 1.0 * (drawn[:, :, None] == patterns).all(axis=-1)
    assert_mean(visits, evidence / evidence.sum(), errors / evidence.sum())


@pytest.mark.long
def test_ten_columns_that_depend_on_two():
    model = joint_model(dependent_pair(500, 10, seed=1), PATTERN)
    found = bnp.inclusion(sample(model, 200, tune=200, chains=1), "y").values
    assert found[[1, 7]].min() > 0.95
    assert np.delete(found, [1, 7]).max() < 0.2


@pytest.mark.long
def test_two_directions_in_six_columns():
    """The sample lies about a ring in their plane."""
    rng = np.random.default_rng(2)
    y, angles = rng.normal(size=(300, 6)), rng.uniform(0, 2 * np.pi, 300)
    y[:, :2] = 1.3 * np.c_[np.cos(angles), np.sin(angles)] + 0.3 * y[:, :2]
    rotation = stats.ortho_group(6).rvs(random_state=rng)
    model = joint_model(y @ rotation, bnp.SqExp(select="subspace"))
    idata = sample(model, 60, tune=80, chains=1)
    projection = idata.posterior["y_projection"].mean(("chain", "draw")).values
    angles = linalg.subspace_angles(np.linalg.eigh(projection)[1][:, -2:], rotation[:2].T)
    assert np.degrees(angles.max()) < 10
    assert (idata.posterior["y_dimension"] == 2).mean() > 0.9


@pytest.mark.long
def test_a_single_direction_in_ten_columns():
    y, direction = two_clusters(500, 10, seed=1)
    idata = sample(joint_model(y, bnp.SqExp(select="subspace")), 200, tune=200, chains=1)
    assert degrees_from(direction, idata) < 10
    assert (idata.posterior["y_dimension"] == 1).mean() > 0.9
