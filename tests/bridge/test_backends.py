"""Under JAX, the basis and exact solvers give numba's density and gradient. The rest say no."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from cells import Cell
from scipy.special import softmax
from scipy.stats import multivariate_normal
from support import X, Y, assert_mean, condition, logp_and_gradient, sample, sqexp

import pymc_bnp as bnp

QUICK_BUILD = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def assert_same_under_jax(model):
    """Compare with what `nuts_sampler="numpyro"` builds, which JAX itself differentiates."""
    # Importing these starts threads, so the other tests are collected without them.
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    reference, start = logp_and_gradient(model)
    point = start + 0.3 * np.random.default_rng(1).normal(size=len(start))
    shapes = [value.shape for value in model.initial_point(0).values()]
    parts = np.split(point, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
    values = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    logp = get_jaxified_logp(model)
    found, slopes = jax.jit(jax.value_and_grad(logp), compiler_options=QUICK_BUILD)(values)
    expected, gradient = reference(point)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5)
    slopes = np.concatenate([np.ravel(slope) for slope in slopes])
    np.testing.assert_allclose(slopes, gradient, atol=1e-4 * np.abs(gradient).max())


# Between them these hold every fused Op that has a plain definition, and every kind of transport.
SERVED = [
    Cell("Regression", "Matern()", "2 inputs", "exact"),
    Cell("Regression(by=)", "Series()", "1 input", "basis"),
    Cell("Latent", "RiemannLiouville()", "1 input", "exact"),
    Cell("Latent", "Stationary(density)", "Sphere", "basis"),
    Cell("LogisticGP", "FractionalBrownian()", "1 input", "basis"),
    pytest.param(
        Cell("LogisticGP(given=)", "SqExp(select='horseshoe')", "2 inputs", "auto"),
        marks=pytest.mark.long,
    ),
    Cell("SequenceModel", "Series()", "1 input", "inducing"),
    Cell("Latent", "Deep()", "1 input", "exact"),
]


@pytest.mark.slow
@pytest.mark.parametrize("cell", SERVED, ids=str)
def test_density_and_gradient_are_numbas(cell):
    assert_same_under_jax(cell.build())


@pytest.mark.slow
def test_data_containers_and_tempering():
    with pm.Model() as model:
        x, y = pm.Data("x", X), pm.Data("observed", Y)
        bnp.Regression("y", bnp.SqExp(ls=2), x, observed=y, sigma=0.2, rho=0.5)
        bnp.LogisticGP("z", bnp.Series(2, 1), observed=pm.Data("sample", Y), given=x, rho=0.5)
    assert_same_under_jax(model)


@pytest.mark.slow
def test_a_random_mean_by_row_under_the_exact_solver():
    with pm.Model() as model:
        mean = pm.Normal("slope") * X
        bnp.Regression("y", bnp.SqExp(), X, observed=Y, mean=mean, solver="exact")
    assert_same_under_jax(model)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["basis", pytest.param("exact", marks=pytest.mark.long)])
def test_numpyro_finds_the_posterior(solver):
    new, scales = np.array([2.2, 7.0]), np.geomspace(0.1, 100, 150)
    with pm.Model() as model:
        process = bnp.SqExp(ls=2, scale=pm.LogNormal.dist(0, 1))
        bnp.Regression("y", process, X, observed=Y, sigma=0.1, mean=0, solver=solver)
    idata = sample(model, 500, tune=200, nuts_sampler="numpyro", chains=1)

    kernels = [partial(sqexp, ls=2, scale=scale) for scale in scales]
    logs = [multivariate_normal(cov=one(X, X) + 0.01 * np.eye(40)).logpdf(Y) for one in kernels]
    weights = softmax(logs - np.log(scales) ** 2 / 2)
    assert_mean(np.log(idata.posterior["y_scale"]), weights @ np.log(scales))
    means = [condition(kernel, X, Y, 0.01, new)[0] for kernel in kernels]
    assert_mean(bnp.predict(idata, "y", new), weights @ means)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("piece", "solver"),
    [("Regression", "markov"), ("Regression", "inducing"), ("Latent", "vecchia")],
)
def test_solvers_that_loop_over_the_rows_say_so(piece, solver):
    model = Cell(piece, "Matern(1.5)", "1 input", solver).build()
    with pytest.raises(NotImplementedError, match=r"does not run under JAX.*solver='exact'"):
        sample(model, nuts_sampler="numpyro")


@pytest.mark.parametrize("process", ["Series(tails=3)", "SqExp(select='pattern')"])
def test_models_with_a_step_method_say_so(process):
    with pytest.raises(ValueError, match="not assigned to another step sampler"):
        sample(Cell("Regression", process, "1 input", "auto").build(), nuts_sampler="numpyro")
