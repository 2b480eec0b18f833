"""Deep processes at fixed parameters: the prior, the Ops, the solvers and prediction."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.spatial.distance import cdist
from support import KEPT, PYTHON, X, Y, assert_mean, at_centre, central_differences

import pymc_bnp as bnp
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.deep.layer import Units
from pymc_bnp.processes.deep.network import Wiring, live_units
from pymc_bnp.processes.gram import GramOfColumns
from pymc_bnp.processes.sum import Intercept, Sum
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.deep.bound import GAP
from pymc_bnp.solvers.deep.marginal import PivotedMarginal

pytestmark = pytest.mark.slow

_rng = np.random.default_rng(0)
PLANE = _rng.uniform(size=(30, 2))
PLANE[1] = PLANE[0]
HEIGHTS = np.sin(5 * PLANE[:, 0] ** 2) + 0.1 * _rng.normal(size=30)


def placed(x, seed=0, **options):
    options = {"bandwidth": 1.5, "coupling": 0.8, "scale": 1.3} | options
    process = bnp.Deep(**options).place(Schema.read(x), x)
    shape = len(process.network.hidden), len(process.knots)
    return process.evolve(hidden=np.random.default_rng(seed).normal(size=shape))


def two_layer_covariance(a, b, inner, outer, direct, width):
    squares = cdist(a, b, "sqeuclidean")
    apart = 1 - np.exp(-(inner**2) * squares)
    return np.exp(-(direct**2) * squares) * (1 + 4 * outer**2 * apart) ** (-width / 2)


@pytest.mark.parametrize("skip", [False, True])
def test_prior_covariance_matches_the_closed_form(skip):
    x = PLANE[1:6]
    options = {"bandwidth": 1.5, "coupling": 0.8, "scale": 1, "clip": None, "domain": (0, 1)}
    paths = bnp.Deep(2, 2, skip=skip, **options).draw(x, 4000, random_seed=0).to_numpy()
    products = paths[:, :, None] * paths[:, None, :]
    assert_mean(
        products.reshape(1, 4000, -1), two_layer_covariance(x, x, 1.5, 0.8, 1.5 * skip, 2).ravel()
    )


def test_hidden_units_keep_their_variance_away_from_the_data():
    new = np.array([[1.2, 0.5], [1.5, 0.5], [9, 9], [9.2, 9]])
    options = {"skip": False, "clip": None, "scale": 1, "domain": (0, 1), "knots": 5}
    process = placed(PLANE, **options)
    hidden = np.random.default_rng(1).normal(size=(1500, 2, 5))
    found = [process.evolve(hidden=u).kernel(new, new)[np.triu_indices(4, 1)] for u in hidden]
    expected = two_layer_covariance(new, new, 1.5, 0.8, 0, 2)
    assert_mean(np.array([found]), expected[np.triu_indices(4, 1)])


def test_clipping_flattens_its_share_of_a_layer():
    units = np.array([placed(PLANE, seed, coupling=1).warp(PLANE[:1])[0] for seed in range(1000)])
    assert np.abs(units).max() == 1
    assert_mean((np.abs(units) == 1)[None] * 1.0, 2 * stats.norm.cdf(-1))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [(Units(True), [(3, 11), (2, 3), (2, 5)]), (GramOfColumns(6), [(3, 6), ()])],
    ids=["units", "gram"],
)
def test_op_equals_its_plain_definition(op, shapes):
    values = [np.random.default_rng(len(shape)).normal(size=shape) for shape in shapes]
    inputs = [pt.tensor(shape=shape, dtype="float64") for shape in shapes]
    found, expected = (
        pytensor.function(inputs, [one, *pt.grad(pt.sin(one).sum(), inputs)], **PYTHON)(*values)
        for one in (op(*inputs), *op.plain(*inputs))
    )
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-8)


def dense_evidence(process, data, mean, noise):
    covariance = process.kernel(data.points, data.points) + np.diag(noise * data.noise_weights)
    return stats.multivariate_normal(np.full(len(data.y), mean), covariance).logpdf(data.y)


@given(st.integers(2, 150), st.integers(1, 3), st.floats(0.003, 1), st.integers(0, 99))
def test_bound_is_close_below_the_marginal_likelihood(rows, inputs, noise, seed):
    rng = np.random.default_rng(seed)
    x, noise_weights = rng.uniform(size=(rows, inputs)), rng.uniform(0.5, 2, rows)
    process = Sum({"level": Intercept(2.0), "f": placed(x, seed)})
    covariance = process.kernel(x, x) + np.diag(noise * noise_weights)
    data = Observations(x, np.linalg.cholesky(covariance) @ rng.normal(size=rows), noise_weights)
    bound = PivotedMarginal(300, False).evidence(process, data, 0.3, noise).eval(**PYTHON)
    assert -1e-6 < dense_evidence(process, data, 0.3, noise) - bound < 10 * GAP


def as_function_of_everything(method, **options):
    """Return the evidence and its gradient in all of a three-layer process's parameters."""
    process, flat = placed(PLANE, layers=3, knots=4, clip=None, **options), pt.dvector(shape=(35,))
    parts = pt.split(flat, [16, 10, 6, 1, 1, 1])
    hidden, bandwidth, coupling, (scale, mean, noise) = *parts[:3], [one[0] for one in parts[3:]]
    free = {"hidden": hidden.reshape((4, 4)), "bandwidth": bandwidth.reshape((5, 2))}
    process = Sum(
        {"level": Intercept(2.0), "f": process.evolve(coupling=coupling, scale=scale, **free)}
    )
    data = Observations(PLANE, HEIGHTS, np.linspace(0.5, 2, 30))
    evidence = method(process).evidence(process, data, mean, noise)
    return pytensor.function([flat], [evidence, pt.grad(evidence, flat)], **PYTHON)


POINT = np.r_[_rng.normal(size=16), _rng.uniform(0.3, 1.5, 16), 1.2, 0.1, 0.05]


def vecchia(neighbors):
    return lambda process: bnp.solvers.Vecchia(neighbors).expand(process, PLANE, None).marginal


@pytest.mark.parametrize(
    "method",
    [lambda _: PivotedMarginal(30, True), lambda _: PivotedMarginal(9, False), vecchia(5)],
    ids=["dense", "bound", "vecchia"],
)
def test_gradient_of_the_evidence(method):
    function = as_function_of_everything(method)
    numerical = central_differences(lambda at: function(at)[0], POINT, 1e-6)
    np.testing.assert_allclose(function(POINT)[1], numerical, rtol=1e-4, atol=1e-4)


def test_vecchia_with_every_neighbour_is_dense():
    dense, full = map(as_function_of_everything, [lambda _: PivotedMarginal(30, True), vecchia(29)])
    for found, expected in zip(full(POINT), dense(POINT), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_latent_vecchia_with_every_neighbour_has_the_exact_covariance():
    process, flat = placed(PLANE, bandwidth=3.0, clip=None, knots=4), pt.dvector(shape=(8,))
    expansion = bnp.solvers.Vecchia(29).expand(process, PLANE, None)
    factor = expansion.factor(process.evolve(hidden=flat.reshape((2, 4))))
    cost = pt.log(factor[:, -1]).sum()
    function = pytensor.function([flat], [factor, pt.grad(cost, flat)], **PYTHON)
    found, slope = function(process.hidden.ravel())
    root = np.array([expansion.weights(u, found) for u in np.eye(expansion.size)]).T
    sites = expansion.sites
    np.testing.assert_allclose(root @ root.T, process.kernel(sites, sites), atol=1e-6)

    def expected(u):
        return (
            -np.linalg.slogdet(process.evolve(hidden=u.reshape(2, 4)).kernel(sites, sites))[1] / 2
        )

    numerical = central_differences(expected, process.hidden.ravel())
    np.testing.assert_allclose(slope, numerical, rtol=1e-3, atol=1e-3)


def test_one_layer_is_the_horseshoe_process():
    def density(process, bandwidth):
        with pm.Model() as model:
            bnp.Regression("y", process, PLANE, observed=HEIGHTS, solver=KEPT)
        point = {"y_bandwidth": bandwidth, "y_scale": 1.2, "y_sigma": 0.3, "y_coef": POINT[:29]}
        return remove_value_transforms(model).compile_logp(**PYTHON)(point)

    expected = density(bnp.SqExp(select="horseshoe"), np.array([3.0, 0.4]))
    assert density(bnp.Deep(1), np.array([[3.0, 0.4]])) == pytest.approx(expected, abs=1e-4)


def with_draws(process, x=PLANE, y=HEIGHTS, draws=1500, **options):
    """Return posterior draws of f with the hidden layer held, and the process that they hold."""
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, sigma=0.2, **options)
    one, rng = at_centre(model), np.random.default_rng(0)
    many = one.isel(draw=np.zeros(draws, int), missing_dims="ignore")
    many["posterior"]["y_coef"] = many.posterior["y_coef"] + rng.normal(size=(1, draws, 1))
    return many, Draws(one, "y").processes[0]


FIXED = {"bandwidth": 1.5, "coupling": 0.8, "scale": 1.3, "knots": 8}


@pytest.mark.parametrize("solver", ["auto", bnp.solvers.Vecchia(30)], ids=["auto", "vecchia"])
def test_predictions_and_leave_one_out_match_conditioning(solver):
    idata, process = with_draws(bnp.Deep(**FIXED), solver=solver, rho=0.5, draws=600)
    new = np.array([[0.5, 0.5], [0.6, 0.4], [100, 100], PLANE[3]])
    noisy = process.kernel(PLANE, PLANE) + 0.08 * np.eye(30)
    gain = np.linalg.solve(noisy, process.kernel(PLANE, new)).T
    mean = HEIGHTS.mean() + gain @ (HEIGHTS - HEIGHTS.mean())
    covariance = process.kernel(new, new) - gain @ process.kernel(PLANE, new)
    gaps = bnp.predict(idata, "y", new).to_numpy() - mean
    assert_mean(gaps, 0)
    assert_mean(gaps**2, covariance.diagonal())
    assert_mean(gaps[..., 0] * gaps[..., 1], covariance[0, 1])

    draws, precision = Draws(idata, "y"), np.linalg.inv(noisy)
    found = draws.field.expansion.leave_one_out(process, draws.coefficients[0])
    expected = precision @ (HEIGHTS - HEIGHTS.mean()) / precision.diagonal()
    np.testing.assert_allclose(found[:2], [expected, 1 / precision.diagonal() - 0.08], atol=1e-3)


def prior_of(process, x, **options):
    with pm.Model():
        bnp.Latent("f", process, x, dims="row", **options)
        return pm.sample_prior_predictive(5, random_seed=0, compile_kwargs=PYTHON)


FRAME = pd.DataFrame({"$a_": PLANE[:, 0], "f": PLANE[:, 1], "kind": ["x", "y", "z"] * 10})


@pytest.mark.parametrize(
    ("process", "options"),
    [
        (bnp.Deep(3, select="exponential"), {}),
        (bnp.Deep(select="pattern", knots=7), {}),
        (bnp.Deep(select="gamma", skip=False, clip=None), {"solver": "vecchia"}),
        (bnp.Deep(1), {"by": "kind"}),
        (bnp.Deep(active_dims=["f", "kind"]) + bnp.Linear(active_dims="$a_"), {}),
    ],
)
def test_saved_draws_give_the_model_s_own_values(process, options, tmp_path):
    prior_of(process, FRAME, **options).to_netcdf(tmp_path / "draws.nc")
    saved = az.from_netcdf(tmp_path / "draws.nc")
    found, expected = bnp.predict(saved, "f", FRAME[::-1]), saved.prior["f"].to_numpy()[..., ::-1]
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_units_and_offsets_do_not_matter():
    found, expected = (prior_of(bnp.Deep(), x).prior["f"] for x in (1e4 * X + 1.7e9, X))
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_pattern_prior_penalises_depth_and_width():
    with pm.Model():
        bnp.Latent("f", bnp.Deep(2, 2, select="pattern", knots=2), X[:3])
        options = {"var_names": ["f_depth", "f_width"], "compile_kwargs": PYTHON}
        prior = pm.sample_prior_predictive(4000, random_seed=0, **options).prior
    # A unit is live if its two connections are on, each with probability 1/5.
    assert_mean((prior["f_depth"] == 2) * 1.0, 1 - (1 - 1 / 25) ** 2)
    assert_mean(prior["f_width"], 2 / 25)


def test_a_unit_is_live_only_on_a_path_from_an_input_to_f():
    from_inputs = np.array([[1.0], [0], [0], [0], [0]])
    links = dict.fromkeys(Wiring(3, 2, 1, True).links, 0.0)
    links |= dict.fromkeys([("h1.1", "h2.2"), ("h1.2", "h2.1"), ("h2.1", "f"), ("h2.2", "f")], 1.0)
    layers = Wiring(3, 2, 1, True).split(from_inputs, np.array([*links.values()]))
    np.testing.assert_array_equal(live_units(layers), [[1, 0], [0, 1]])


def test_plots_show_the_warping_and_the_connections():
    prior = prior_of(bnp.Deep(1, bandwidth=[[2.0, 0.5, 1.0]], scale=1), FRAME)
    first, second = bnp.plot_warping(prior, "f").viz["figure"].item().axes
    assert (first.get_xlabel(), second.get_xlabel()) == ("$a_", "f")
    np.testing.assert_allclose(first.lines[-1].get_ydata(), np.linspace(0, 2, 150), atol=1e-9)

    idata, _ = with_draws(bnp.Deep(**FIXED), FRAME, draws=3)
    figure = bnp.plot_connections(idata, "y").viz["figure"].item()
    figure.canvas.draw()
    texts = [one.get_text() for one in figure.axes[0].texts]
    assert texts == [""] * 15 + ["$a_", "f", "kind", "h1.1", "h1.2", "h1.3", "y"]


def test_diagnose_asks_for_more_knots():
    for knots, is_short in ((4, True), (32, False)):
        idata, _ = with_draws(bnp.Deep(**FIXED | {"knots": knots, "bandwidth": 6}), X, Y, 10)
        assert any("knots=" in one for one in bnp.diagnose(idata, show=False)) == is_short


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("layers", lambda: bnp.Deep(0)),
        ("width", lambda: bnp.Deep(2, 1.5)),
        ("clip", lambda: bnp.Deep(clip=-1)),
        ("select", lambda: bnp.Deep(select="subspace")),
        ("box", lambda: bnp.Deep(domain=bnp.Sphere())),
        ("draw", lambda: bnp.Deep().covariance(X)),
        ("shape", lambda: bnp.Latent("f", bnp.Deep(bandwidth=[1, 2, 3]), X)),
        ("100 inputs", lambda: bnp.Latent("f", bnp.Deep(), np.eye(101))),
        ("solver", lambda: bnp.Latent("f", bnp.Deep(), X, solver="basis")),
        ("Regression", lambda: bnp.Latent("f", bnp.Deep(), X, solver="inducing")),
        ("Regression or Latent", lambda: bnp.LogisticGP("y", bnp.Deep(), observed=Y)),
        ("Regression or Latent", lambda: bnp.LogisticGP("y", bnp.Deep(), observed=Y, given=X)),
    ],
)
def test_refusals(message, call):
    with pm.Model(), pytest.raises(ValueError, match=message):
        call()


def test_refusals_after_construction():
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(select="pattern"), X, observed=Y)
    with pytest.raises(ValueError, match="hidden layers"):
        bnp.laplace(model)
    with pytest.raises(ValueError, match="discrete"):
        bnp.empirical_bayes(model)
    with pytest.raises(ValueError, match="derivative"):
        bnp.predict(prior_of(bnp.Deep(), X), "f", X, derivative=1)


def test_no_two_saved_classes_share_a_name():
    def descendants(cls):
        return [one for child in cls.__subclasses__() for one in (child, *descendants(child))]

    ours = {one for one in descendants(Storable) if one.__module__.startswith("pymc_bnp")}
    assert len({one.__name__ for one in ours}) == len(ours)


def test_rates_among_the_data_see_a_flat_unit():
    process = placed(PLANE, width=1, bandwidth=[[0.5, 0.5], [2.0, 0.1]], knots=1)
    flat = process.evolve(hidden=np.array([[9.0]]))
    np.testing.assert_allclose(flat.rates_among(PLANE), [2.0, 0.1])
