"""Every standard PyMC call is right, or refused, for every piece and solver."""

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pieces import LONG, PIECES, SLOW
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data, freeze_model
from pymc.model.transform_values import _build_transform_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph.replace import clone_replace, vectorize_graph
from support import (
    PYTHON,
    assert_mean,
    assert_same_mean,
    central_differences,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    sample,
    settled,
)

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")


# Other samplers meet one piece in CI, and the rest in the long suite.
OTHER_SAMPLERS = ("test_pymc_nuts", "test_advi", "test_samples_with_every")
ROUTES = "copy", "pickle", "freeze", "frozen", "observe"


def pytest_generate_tests(metafunc):
    """Give every test every piece, in the suite that its cost allows."""
    name, is_sampled = metafunc.function.__name__, "idata" in metafunc.fixturenames

    def marks(key):
        yield pytest.mark.xdist_group(key)
        if key in LONG:
            yield pytest.mark.long
        elif name.startswith(OTHER_SAMPLERS):
            yield pytest.mark.slow if key == "latent-sqexp-basis" else pytest.mark.long
        elif key in SLOW or (is_sampled and key != "regression-sqexp-basis"):
            yield pytest.mark.slow

    pieces = [pytest.param(key, marks=[*marks(key)]) for key in PIECES]
    metafunc.parametrize("piece", pieces, indirect=True, scope="module")


@pytest.fixture(scope="module")
def piece(request):
    return PIECES[request.param]


@pytest.fixture(scope="module")
def model(piece):
    return piece.build()


@pytest.fixture(scope="module")
def idata(piece, model):
    return sample(model, nuts_sampler=piece.nuts_sampler)


@pytest.fixture(scope="module")
def few(idata):
    return idata.isel(draw=slice(0, None, 10))


def nearby(point, seed=0):
    return point + 0.5 * np.random.default_rng(seed).normal(size=len(point))


def coefficient_slice(model):
    sizes = {name: value.size for name, value in model.initial_point(0).items()}
    return np.concatenate([np.full(size, "_coef_" in name) for name, size in sizes.items()])


def assert_transported(model, piece):
    """Under a transport that fits, the density's slope in z is near that of a standard normal."""
    evaluate, start = logp_and_gradient(model)
    is_coefficient = coefficient_slice(model)
    z = is_coefficient * np.random.default_rng(0).normal(size=len(start))
    misfit = (evaluate(start + z)[1] + z)[is_coefficient]
    assert np.linalg.norm(misfit) < piece.most_misfit


def test_nutpie_samples_cleanly_in_few_steps(piece, model, idata):
    assert idata.posterior.attrs["inference_library"] == "nutpie"
    assert idata.sample_stats["n_steps"].mean() < piece.most_steps
    assert idata.sample_stats["diverging"].mean() < 0.005
    findings = settled(model, idata)[1]
    assert not [one for one in findings if not any(phrase in one for phrase in piece.deserved)]


def test_pymc_nuts_finds_the_same_posterior(piece, model, idata):
    other = sample(model, 400, tune=400, nuts_sampler="pymc")
    assert other.sample_stats["n_steps"].mean() < piece.most_steps + 5
    assert_same_mean(*(np.log(one.posterior[piece.hyperparameter]) for one in (other, idata)))
    assert_same_mean(*(piece.function(one) for one in (other, idata)))


def test_log_jacobian_matches_the_numerical_one(model):
    constrained = [one.ravel() for one in model.replace_rvs_by_values(model.free_RVs)]
    transform, start = on_flat_values(model, constrained)
    claimed, _ = on_flat_values(model, model.logp() - model.logp(jacobian=False))
    point = nearby(start)
    jacobian = central_differences(lambda at: np.concatenate(transform(at)), point)
    assert claimed(point) == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)


def test_density_is_that_of_the_untransformed_model(model):
    """The sampler's graph takes shortcuts. They must not change its value."""
    evaluate, start = logp_and_gradient(model)
    point = nearby(start)
    log_jacobian, _ = on_flat_values(model, model.logp() - model.logp(jacobian=False))
    values = draws_at(model, [point]).posterior
    plain = remove_value_transforms(model)
    terms = plain.compile_fn(plain.logp(sum=False), inputs=plain.value_vars, **PYTHON)
    expected = sum(
        t.sum() for t in terms({rv.name: values[rv.name].values[0, 0] for rv in model.free_RVs})
    )
    assert evaluate(point)[0] == pytest.approx(expected + log_jacobian(point), abs=1e-5)


def test_gradient_matches_finite_differences(model):
    evaluate, start = logp_and_gradient(model)
    point = nearby(start)
    numerical = central_differences(lambda at: evaluate(at)[0], point, step=1e-4)
    np.testing.assert_allclose(evaluate(point)[1], numerical, rtol=1e-4, atol=2e-3)


def test_transform_round_trip(model):
    """Through the graphs of PyMC's `unconstrain_values` and `constrain_values`."""
    point = nearby(on_flat_values(model, [])[1])
    posterior = draws_at(model, [point]).posterior
    forward, backward = (
        pytensor.function(*_build_transform_graph(model, direction), **PYTHON)
        for direction in (True, False)
    )
    unconstrained = forward(*(posterior[rv.name].values[0, 0] for rv in model.free_RVs))
    np.testing.assert_allclose(np.concatenate(unconstrained, axis=None), point, atol=1e-5)
    for rv, value in zip(model.free_RVs, backward(*unconstrained), strict=True):
        np.testing.assert_allclose(value, posterior[rv.name].values[0, 0], atol=1e-5)


@pytest.mark.parametrize(
    "order", ["gradient first", pytest.param("batch first", marks=pytest.mark.long)]
)
def test_density_and_gradient_can_be_vectorised(model, order):
    """As Pathfinder does."""
    evaluate, start = logp_and_gradient(model)
    points, batch = np.array([nearby(start, seed) for seed in range(3)]), pt.dmatrix()
    logp = rewrite_pregrad(clone_replace(model.logp()))
    [logp], flat = join_nonshared_inputs(model.initial_point(0), [logp], model.value_vars)
    logps, slopes = vectorize_graph([logp, pt.grad(logp, flat)], {flat: batch})
    slopes = slopes if order == "gradient first" else pt.grad(logps.sum(), batch)
    found = pytensor.function([batch], [logps, slopes], **PYTHON)(points)
    for one, expected in zip(found, zip(*map(evaluate, points), strict=True), strict=True):
        np.testing.assert_allclose(one, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_log_likelihood_is_pointwise_and_serves_loo(piece, model, few):
    found = pm.compute_log_likelihood(
        few.copy(), var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    np.testing.assert_allclose(found.log_likelihood["y"], piece.log_likelihood(few), atol=1e-4)
    assert az.loo(found).n_data_points == len(piece.observed)


def test_posterior_predictive_follows_the_likelihood(piece, model, few):
    found = pm.sample_posterior_predictive(few, model, random_seed=0, progressbar=False)
    assert_mean((found.posterior_predictive["y"].values - piece.mean(few, piece.x))[..., ::5], 0)


def test_prior_predictive_ignores_the_response(piece):
    model = piece.build(fixed=True)
    prior = pm.sample_prior_predictive(400, model, random_seed=0, compile_kwargs=PYTHON)
    coefficients = prior.prior[f"{piece.name}_coef"].values
    assert_mean(coefficients[..., :6], 0)
    assert_mean(coefficients[..., :6] ** 2, 1)
    draws = prior.prior_predictive["y"].values[0]
    assert_mean(
        np.array(
            [[np.corrcoef(row.flat, piece.observed.flat)[0, 1] for row in draws if row.std()]]
        ),
        0,
    )


def test_set_data_predicts_at_new_inputs(piece, few):
    model, new = piece.build(), piece.new_x
    pm.set_data({"x": new}, model)
    found = pm.sample_posterior_predictive(
        few, model, predictions=True, random_seed=0, progressbar=False, compile_kwargs=PYTHON
    )
    assert_mean(found.predictions["y"].values - piece.mean(few, new), 0)


def test_set_data_and_sampling_again_refits(piece):
    model = piece.build()
    stale, start = logp_and_gradient(model)
    pm.set_data({"x": piece.x[::-1] if piece.has_inputs else 0.9 * piece.x}, model)
    assert_transported(model, piece)
    with pytest.raises(ValueError, match="changed after this function was compiled"):
        stale(start)


@pytest.mark.parametrize(
    "route", ["do", *(pytest.param(one, marks=pytest.mark.slow) for one in ROUTES)]
)
def test_derived_model_fits_its_own_transport(piece, model, route):
    model.logp()
    derived = {
        "copy": lambda: model.copy(),
        "pickle": lambda: cloudpickle.loads(cloudpickle.dumps(model)),
        "freeze": lambda: freeze_dims_and_data(model),
        "frozen": lambda: freeze_model(model),
        "do": lambda: pm.do(model, {piece.hyperparameter: 0.7}),
        "observe": lambda: pm.observe(model, {"y": np.roll(piece.observed, 3)}),
    }[route]()
    assert_transported(derived, piece)
    point = on_flat_values(derived, [])[1]
    assert np.isfinite(piece.function(draws_at(derived, [point]))).all()


def test_intervening_on_the_response_leaves_the_prior(piece):
    model = pm.do(piece.build(fixed=True), {"y": piece.observed})
    if piece.rho < 1:
        with pytest.raises(ValueError, match="no longer observed"):
            model.logp()
        return
    evaluate, start = logp_and_gradient(model)
    point, is_coefficient = nearby(start), coefficient_slice(model)
    np.testing.assert_allclose(
        evaluate(point)[1][is_coefficient], -point[is_coefficient], atol=1e-8
    )


def test_samples_with_every_hyperparameter_fixed(piece):
    idata = sample(piece.build(fixed=True), 15 * piece.most_steps, nuts_sampler=piece.nuts_sampler)
    assert piece.hyperparameter not in idata.posterior
    assert idata.sample_stats["n_steps"].mean() < piece.most_steps
    assert az.ess(piece.function(idata)).min() > 200


def test_smc_is_refused(model):
    with pytest.raises(NotImplementedError, match=r"Use pm\.sample"):
        pm.sample_smc(20, model=model, chains=1, progressbar=False, compile_kwargs=PYTHON)


def test_find_map_reaches_the_mode(piece):
    model = piece.build(fixed=True)
    found = pm.find_MAP(model=model, progressbar=False, compile_kwargs=PYTHON)
    plain = remove_value_transforms(model)
    slope = plain.compile_dlogp(**PYTHON)({rv.name: found[rv.name] for rv in plain.free_RVs})
    assert np.abs(slope).max() < 0.05


@pytest.mark.long
def test_advi_agrees_with_nuts(piece, model, idata):
    fitted = pm.fit(
        8000,
        model=model,
        random_seed=0,
        progressbar=False,
        obj_optimizer=pm.adam(learning_rate=3e-3),
    )
    found, expected = (piece.function(one).values for one in (fitted.sample(500), idata))
    np.testing.assert_array_less(
        np.abs(found.mean((0, 1)) - expected.mean((0, 1))), expected.std((0, 1))
    )


def test_model_prints(model):
    assert "y ~" in model.str_repr()
    assert model.eval_rv_shapes()
